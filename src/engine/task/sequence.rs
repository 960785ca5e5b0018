//! One growing output: its tokens, its processors and its text.

use std::sync::Arc;

use crate::engine::hashing::HashChain;
use crate::engine::images::{self, ImageTile};
use crate::engine::request::{Cause, Finish, Output, Prompt};
use crate::engine::scheduler::Progress;
use crate::sampling::{Distribution, Healing, History, MOST_HEALED_TOKENS, Pipeline, SamplingError, Verdict};
use crate::text::{OnLoop, Stop, TextRules, TokenId, Transcript};

/// A clone is a fork.
#[derive(Clone)]
pub struct Sequence {
    tokens: Vec<TokenId>,
    pub(super) pipeline: Pipeline,
    pub(super) transcript: Transcript,
    /// With the healed tokens that were chosen again.
    prompt_rows: usize,
    /// Leading rows that are embeddings, and whose tokens are placeholders.
    embedded_rows: usize,
    max_tokens: usize,
    /// Absent for a sequence that stays out of the prefix cache.
    chain: Option<HashChain>,
    /// The place of the sequence, or of the one it was forked from, in the task's last report.
    parent: usize,
    /// How many drafts were right since that report.
    kept_drafts: usize,
    /// How many drafts in a row were wrong.
    pub missed_drafts: usize,
    rewinds: usize,
    /// Whether it was rewound since its last report, which leaves the step's other rows of no use.
    was_rewound: bool,
}

impl Sequence {
    /// `chain` has hashed the prompt.
    pub fn new(
        prompt: &Prompt,
        chain: Option<HashChain>,
        mut pipeline: Pipeline,
        text: Arc<TextRules>,
    ) -> Self {
        let (prompt_rows, prompt_tokens) = (prompt.input.rows(), prompt.input.tokens());
        let embedded_rows = prompt_rows - prompt_tokens.len();
        pipeline.begin(&[prompt_tokens, &prompt.healed].concat());
        pipeline.heal(&text, &prompt.healed);
        Self {
            tokens: [&vec![0; embedded_rows], prompt_tokens].concat(),
            pipeline,
            transcript: Transcript::new(text),
            prompt_rows,
            embedded_rows,
            max_tokens: prompt.max_tokens,
            chain,
            parent: 0,
            kept_drafts: 0,
            missed_drafts: 0,
            rewinds: 0,
            was_rewound: false,
        }
    }

    pub fn tokens(&self) -> &[TokenId] {
        &self.tokens
    }

    pub fn generated(&self) -> usize {
        self.tokens.len() - self.prompt_rows
    }

    /// Numbers the next draw. A rewind needs new numbers, since the old ones are known to fall on what was withdrawn.
    pub fn draw_number(&self) -> usize {
        let unhealed = self.pipeline.healing().map_or(0, |healing| healing.tokens().len());
        self.generated() + ((self.rewinds * (MOST_HEALED_TOKENS + 1) + unhealed) << 32)
    }

    pub fn may_rewind(&self) -> bool {
        let rules = self.transcript.rules();
        self.pipeline.may_rewind || !rules.banned.is_empty() || rules.on_loop == OnLoop::Rewind
    }

    fn tokens_left(&self) -> usize {
        self.max_tokens - self.generated()
    }

    /// Why the output cannot go on, other than for a stop.
    pub fn finish(&mut self) -> Option<Finish> {
        let is_complete = self.max_tokens > 0 && self.pipeline.is_complete();
        is_complete
            .then_some(Finish::Stop(Stop::Natural))
            .or((self.tokens_left() == 0).then_some(Finish::Length))
    }

    /// Whether the next token is to be sampled from the row at `position`. A row is of no use after
    /// a wrong draft, or where forced tokens have already gone past it.
    pub fn continues_from(&mut self, position: usize, draft: Option<(usize, TokenId)>) -> bool {
        if self.was_rewound {
            return false;
        }
        if let Some((earlier_drafts, token)) = draft {
            if earlier_drafts > self.kept_drafts {
                return false;
            }
            if self.tokens.get(position) != Some(&token) {
                self.missed_drafts += 1;
                return false;
            }
            (self.kept_drafts, self.missed_drafts) = (self.kept_drafts + 1, 0);
        }
        position + 1 == self.tokens.len()
    }

    /// What has changed since the last report. From now on this is the task's sequence number `index`.
    pub fn progress(&mut self, index: usize, tiles: &[ImageTile]) -> Progress {
        let hashes = self.chain.as_mut().map(|chain| chain.extend(&self.tokens, images::hashes_at(tiles)));
        self.was_rewound = false;
        Progress {
            parent: std::mem::replace(&mut self.parent, index),
            known: self.tokens.len(),
            kept_drafts: std::mem::take(&mut self.kept_drafts),
            hashes: hashes.unwrap_or_default(),
        }
    }

    /// Runs the pipeline on the logits of the last token.
    pub fn process<'a>(&mut self, logits: &'a mut [f32]) -> Result<Distribution<'a>, SamplingError> {
        let history = History::new(&self.tokens[self.embedded_rows..], self.prompt_rows - self.embedded_rows);
        self.pipeline.process(logits, history)
    }

    /// What the banned phrases and the processors make of the output.
    pub fn review(&self) -> (Verdict, Cause) {
        let history = History::new(&self.tokens[self.embedded_rows..], self.prompt_rows - self.embedded_rows);
        let phrases = &self.transcript.phrases;
        let on_phrases = phrases.found().map_or(Verdict::Hold(phrases.undecided()), Verdict::Rewind);
        (on_phrases, Cause::BannedString).max((self.pipeline.review(history), Cause::Processor))
    }

    /// Appends `token`, or else the grammar's way out, where `token` would leave no room to finish. The output
    /// is empty if the token is one of the prompt's, which healing had taken off.
    pub fn accept(
        &mut self,
        mut token: TokenId,
        distribution: &Distribution,
    ) -> Result<Output, SamplingError> {
        if !self.pipeline.admits(token) {
            if self.pipeline.is_complete() {
                let (text, finish) = (self.transcript.finish(), Some(Finish::Stop(Stop::Natural)));
                return Ok(Output { text, finish, ..Output::default() });
            }
            token = self.process(&mut vec![0.0; distribution.width])?.pick(0.0);
        }
        let output = self.append(token)?;
        let scored = distribution.logprobs.as_ref().zip(output.token);
        Ok(Output { score: scored.map(|(logprobs, token)| logprobs.score(token)), ..output })
    }

    fn append(&mut self, token: TokenId) -> Result<Output, SamplingError> {
        self.tokens.push(token);
        if self.pipeline.restore(token) {
            self.prompt_rows += 1;
            return Ok(Output::default());
        }
        self.transcript.overlap = self.overlap();
        let may_end = self.pipeline.observe(token)?;
        let (mut text, stop) = self.transcript.push(token, may_end);
        let stops_loop = self.transcript.rules().on_loop == OnLoop::Stop && self.transcript.may_end_in_loop();
        let finish = stop.map(Finish::Stop).or_else(|| self.finish());
        let finish = finish.or(stops_loop.then_some(Finish::Stop(Stop::Loop)));
        if finish.is_some() {
            text += &self.transcript.finish();
        }
        Ok(Output { token: Some(token), text, finish, ..Output::default() })
    }

    fn overlap(&self) -> usize {
        self.pipeline.healing().map_or(0, Healing::overlap)
    }

    /// Appends those of `tokens` that it lacks. They were all accepted by a later copy of it.
    pub fn catch_up(&mut self, tokens: &[TokenId]) -> Result<(), SamplingError> {
        tokens[self.tokens.len()..].iter().try_for_each(|&token| self.append(token).map(drop))
    }

    /// Goes back to its first `len` tokens, by way of an `earlier` copy that has no more and has never reported.
    /// Returns the text of the others.
    pub fn rewind(&mut self, earlier: &Self, len: usize) -> Result<String, SamplingError> {
        let mut rewound = Self {
            kept_drafts: self.kept_drafts,
            rewinds: self.rewinds + 1,
            was_rewound: true,
            ..earlier.clone()
        };
        rewound.catch_up(&self.tokens[..len])?;
        rewound.transcript.overlap = rewound.overlap();
        let withdrawn = rewound.transcript.spell(&self.tokens[len..]);
        *self = rewound;
        Ok(withdrawn)
    }

    /// Appends the token that the grammar forces, if there is one. It needs no logits, since it is
    /// the only choice whatever they are, but it passes through the pipeline like any other.
    pub fn accept_forced(&mut self, row_width: usize) -> Result<Option<Output>, SamplingError> {
        if !self.pipeline.is_forced() {
            return Ok(None);
        }
        let mut blank = vec![0.0; row_width];
        let distribution = self.process(&mut blank)?;
        self.accept(distribution.pick(0.0), &distribution).map(Some)
    }
}

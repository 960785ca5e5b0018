//! What a task does with its logits: it scores the prompt, picks tokens, forks, and sends the output.

use std::sync::Arc;

use super::assignment::Assignment;
use super::rewinder::Rewinder;
use super::sequence::Sequence;
use super::state::{Mode, Task};
use crate::engine::failure::contained;
use crate::engine::request::{Event, Output, Search};
use crate::engine::scheduler::DECODE_GAP;
use crate::model::Best;
use crate::sampling::{Distribution, Logprobs, SamplingError, SeededRng, ban_padding};
use crate::text::TokenId;

/// A row of the batch that wants logits.
#[derive(Clone, Copy)]
pub struct WantedRow {
    pub sequence: usize,
    pub position: usize,
    /// If the row's input is a draft: how many drafts come before it, and its token.
    pub draft: Option<(usize, TokenId)>,
    /// As in the row's chunk of the plan.
    pub forks: usize,
}

impl Task {
    /// Whether using this row takes the grammar. A row that only scores the prompt does not.
    pub fn needs_mask(&self, row: WantedRow) -> bool {
        self.request().is_constrained && row.position + 1 >= self.assignment.prompt.input.rows()
    }

    /// Uses the logits of one row, or else its `best`, and returns the forks that it made. Rows must
    /// come in the order of the batch. A failure is this request's alone.
    pub fn take_logits(&mut self, row: WantedRow, logits: &mut [f32], best: Option<Best>) -> Vec<Self> {
        if self.is_over() {
            return Vec::new();
        }
        contained(|| Ok(self.use_row(row, logits, best)?)).unwrap_or_else(|failure| {
            self.outlet().fail(failure);
            Vec::new()
        })
    }

    fn use_row(
        &mut self,
        row: WantedRow,
        logits: &mut [f32],
        best: Option<Best>,
    ) -> Result<Vec<Self>, SamplingError> {
        if self.score_prompt(row.position, logits)? {
            return Ok(Vec::new());
        }
        if self.sequences.is_empty() {
            self.begin();
        }
        if self.has_ended || !self.sequences[row.sequence].continues_from(row.position, row.draft) {
            return Ok(Vec::new());
        }
        match &mut self.mode {
            Mode::Sample(_) => return self.sample(row, logits, best),
            Mode::Beams(search) => search.extend(row.sequence, &mut self.sequences[row.sequence], logits)?,
        }
        if row.sequence + 1 == self.sequences.len() {
            self.advance_beams()?;
        }
        Ok(Vec::new())
    }

    /// Scores the prompt's next token, and returns true, unless this row is the prompt's last or later.
    fn score_prompt(&mut self, position: usize, logits: &mut [f32]) -> Result<bool, SamplingError> {
        let Some(mut reading) = self.reading.take() else { return Ok(false) };
        let Assignment { request, number, prompt } = &*self.assignment;
        if let Some((alternatives, &next)) =
            request.prompt_logprobs.zip(prompt.input.tokens().get(position + 1))
        {
            ban_padding(logits, request.text.tokenizer.vocab_size());
            reading.scores.push(Logprobs::new(&*logits, alternatives)?.score(next));
            self.reading = Some(reading);
            return Ok(true);
        }
        let (admitted, cached_tokens) = reading.admission.expect("only admitted tasks get logits");
        request.outlet.send(Event::PromptRead {
            prompt: *number,
            admitted,
            cached_tokens,
            scores: reading.scores,
        });
        Ok(false)
    }

    /// Makes the first sequence. If it has nothing to generate, all the prompt's choices end here.
    fn begin(&mut self) {
        let Assignment { request, prompt, .. } = &*self.assignment;
        let mut sequence =
            Sequence::new(prompt, self.chain, request.copy_pipeline(), Arc::clone(&request.text));
        if let finish @ Some(_) = sequence.finish() {
            let output = Output { finish, ..Output::default() };
            (0..request.search.choices()).for_each(|choice| self.send(choice, output.clone()));
            self.has_ended = true;
        }
        self.rewinder = sequence.may_rewind().then(|| Box::new(Rewinder::new(&sequence)));
        self.sequences.push(sequence);
    }

    fn sample(
        &mut self,
        row: WantedRow,
        logits: &mut [f32],
        best: Option<Best>,
    ) -> Result<Vec<Self>, SamplingError> {
        let distribution = match best {
            Some(Best { token, logit }) => Distribution::of_best(token, logit)?,
            None => match self.sequences[0].process(logits) {
                Ok(distribution) => distribution,
                Err(error) => return self.back_out(error).map(|()| Vec::new()),
            },
        };
        // All choices draw their first token from this one row, and go on from the prompt's blocks.
        let mut forks = Vec::new();
        for offset in 1..=row.forks {
            let mut fork = self.sibling(offset, self.sequences.clone());
            fork.draw(&distribution).or_else(|error| fork.back_out(error))?;
            forks.push(fork);
        }
        self.draw(&distribution).or_else(|error| self.back_out(error))?;
        Ok(forks)
    }

    /// The task of a later choice of the same prompt.
    fn sibling(&self, offset: usize, sequences: Vec<Sequence>) -> Self {
        let (rank, search) = (self.rank.sibling(offset), self.assignment.request.search);
        let seed = if let Search::Sample { seed, .. } = search { seed } else { 0 };
        Self {
            rank,
            assignment: Arc::clone(&self.assignment),
            chain: self.chain,
            sequences,
            mode: Mode::Sample(SeededRng::of_choice(seed, rank.choice, search.choices())),
            rewinder: self.rewinder.clone(),
            reading: None,
            has_ended: false,
        }
    }

    /// Appends a token, and those that the grammar then forces, which will share one step.
    fn draw(&mut self, distribution: &Distribution) -> Result<(), SamplingError> {
        let Mode::Sample(rng) = self.mode else { return Ok(()) };
        let token = distribution.pick(rng.roll(self.sequences[0].draw_number()));
        let mut next = Some(self.sequences[0].accept(token, distribution)?);
        let mut appended = 0;
        while let Some(output) = next.take().filter(|it| it.token.is_some() || it.finish.is_some()) {
            appended += 1;
            let certain = match &mut self.rewinder {
                Some(rewinder) => rewinder.review(&mut self.sequences[0], output)?,
                None => Some(vec![output]),
            };
            let Some(certain) = certain else { break };
            for output in certain {
                self.has_ended = output.finish.is_some();
                self.send(0, output);
            }
            if !self.has_ended && self.assignment.request.appends_forced && appended < DECODE_GAP {
                next = self.sequences[0].accept_forced(distribution.width)?;
            }
        }
        Ok(())
    }

    /// A sequence that has no token to choose may still have a way back.
    fn back_out(&mut self, error: SamplingError) -> Result<(), SamplingError> {
        match (&mut self.rewinder, error) {
            (Some(rewinder), SamplingError::NoValidToken) => rewinder.back_out(&mut self.sequences[0]),
            (_, error) => Err(error),
        }
    }

    fn advance_beams(&mut self) -> Result<(), SamplingError> {
        let Mode::Beams(search) = &mut self.mode else { return Ok(()) };
        self.sequences = search.advance();
        let is_open_ended =
            matches!(self.assignment.request.search, Search::Beam { is_open_ended: true, .. });
        if !self.sequences.is_empty()
            && !search.is_decided((!is_open_ended).then_some(self.assignment.prompt.max_tokens))
        {
            return Ok(());
        }
        self.sequences.clear();
        self.has_ended = true;
        let results: Vec<Vec<_>> = search.results().map(Iterator::collect).collect();
        if results.is_empty() {
            return Err(SamplingError::NoValidToken);
        }
        for (choice, outputs) in results.into_iter().enumerate() {
            outputs.into_iter().for_each(|output| self.send(choice, output));
        }
        Ok(())
    }

    fn send(&self, choice: usize, output: Output) {
        self.outlet().send(Event::Output { choice: self.rank.choice + choice, output });
    }
}

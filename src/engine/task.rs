//! The unit of scheduling: one choice, or all the beams of one prompt.

use std::sync::Arc;
use std::time::Instant;

use super::beam::BeamSearch;
use super::blocks::BlockHash;
use super::pages::Pages;
use super::sequence::Sequence;
use super::{Event, Outlet, Output, Prompt, PromptInput, Search, Tile};
use crate::model::{Best, Input, Row, Span};
use crate::sampling::{Dice, Distribution, Logprobs, SamplingError, Scored};

/// A sequence with at most this many tokens to compute counts as decoding.
const DECODE_GAP: usize = 32;

/// Lower ranks are admitted first and preempted last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub priority: i64,
    pub arrival: u64,
    /// The number of the task's first choice within its request.
    pub choice: usize,
}

/// What the tasks of one prompt have in common.
pub struct Assignment {
    pub outlet: Arc<Outlet>,
    pub number: usize,
    pub prompt: Prompt,
    pub search: Search,
    pub prompt_logprobs: Option<usize>,
    pub appends_forced: bool,
}

pub struct Task {
    pub rank: Rank,
    assignment: Arc<Assignment>,
    /// One, or the live beams; none once the task is done.
    sequences: Vec<Sequence>,
    mode: Mode,
    /// Until the prompt has been read.
    reading: Option<Reading>,
    /// The prompt's other choices, just forked, for the scheduler to take.
    pub forks: Vec<Task>,
}

enum Mode {
    Sample(Dice),
    /// With the sequence to start again from.
    Beams(Box<(BeamSearch, Sequence)>),
}

#[derive(Default)]
struct Reading {
    /// When the task was first admitted, and the tokens that the cache then supplied.
    admission: Option<(Instant, usize)>,
    scores: Vec<Scored>,
}

impl Task {
    pub fn new(rank: Rank, assignment: Assignment, sequence: Sequence) -> Self {
        let mode = match assignment.search {
            Search::Sample { seed, .. } => Mode::Sample(dice(seed, 0)),
            Search::Beam { width, length_penalty, .. } => {
                Mode::Beams(Box::new((BeamSearch::new(width, length_penalty), sequence.clone())))
            }
        };
        let reading = Some(Reading::default());
        Self {
            rank,
            assignment: Arc::new(assignment),
            sequences: vec![sequence],
            mode,
            reading,
            forks: Vec::new(),
        }
    }

    pub fn outlet(&self) -> &Outlet {
        &self.assignment.outlet
    }

    pub fn is_over(&self) -> bool {
        self.sequences.is_empty() || self.outlet().is_over()
    }

    /// How many sequences the task may come to have.
    pub fn width(&self) -> usize {
        match &self.mode {
            Mode::Sample(_) => 1,
            Mode::Beams(beams) => beams.0.width,
        }
    }

    pub fn pages(&mut self) -> impl Iterator<Item = &mut Pages> {
        self.sequences.iter_mut().map(|sequence| &mut sequence.pages)
    }

    /// Only a lone sequence can lack one: beams fork once the prompt is read.
    pub fn awaited_tile(&self) -> Option<(BlockHash, &Tile)> {
        self.sequences.first()?.pages.awaited_tile()
    }

    pub fn is_decoding(&self) -> bool {
        self.sequences.iter().all(|sequence| sequence.generated() > 0 && sequence.pages.gap() <= DECODE_GAP)
            && self.awaited_tile().is_none()
    }

    /// How many tokens could usefully be drafted after the coming step's own.
    pub fn room_for_drafts(&self) -> usize {
        match (&self.mode, self.sequences.as_slice()) {
            (Mode::Sample(_), [sequence])
                if self.is_decoding() && sequence.pages.scheduled == sequence.pages.gap() =>
            {
                sequence.tokens_left() - 1
            }
            _ => 0,
        }
    }

    /// Scoring needs the logits of every row, so it cannot skip any.
    pub fn reads_cache(&self) -> bool {
        self.first_unscored().is_none()
    }

    fn first_unscored(&self) -> Option<usize> {
        self.assignment.prompt_logprobs.and(self.reading.as_ref()).map(|reading| reading.scores.len())
    }

    pub fn admitted(&mut self, cached_tokens: usize) {
        if let Some(reading) = &mut self.reading {
            reading.admission.get_or_insert_with(|| (Instant::now(), cached_tokens));
        }
    }

    /// Gives up all blocks. A search starts over, since its beams could not be recomputed one by
    /// one and still share their blocks; it has sent nothing yet, and will take the same course.
    pub fn evict(&mut self) {
        if let Mode::Beams(beams) = &mut self.mode {
            beams.0.restart();
            self.sequences = vec![beams.1.clone()];
        }
        self.pages().for_each(Pages::evict);
    }

    /// The scheduled rows, with the index of their sequence.
    pub fn spans(&self) -> impl Iterator<Item = (usize, Span<'_>)> {
        let scheduled =
            self.sequences.iter().enumerate().filter(|(_, sequence)| sequence.pages.scheduled > 0);
        scheduled.map(|(index, Sequence { pages, .. })| {
            let first_wanted = self.first_unscored().unwrap_or(pages.tokens.len() - 1);
            let row = |position: usize| {
                let input = match &self.assignment.prompt.input {
                    PromptInput::Embeddings { rows, values } if position < *rows => {
                        let width = values.len() / rows;
                        Input::Embedding(&values[position * width..][..width])
                    }
                    _ => pages.input(position),
                };
                Row { input, wants_logits: position >= first_wanted }
            };
            let drafts =
                pages.drafts.iter().map(|&draft| Row { input: Input::Token(draft), wants_logits: true });
            let rows = (pages.computed..pages.computed + pages.scheduled).map(row).chain(drafts).collect();
            (index, Span { start: pages.computed, rows, blocks: pages.blocks() })
        })
    }

    /// If a row's best token is all that the task needs of it: how many of the logits are tokens.
    pub fn plain_greedy(&self) -> Option<usize> {
        let is_sampling = matches!(self.mode, Mode::Sample(_)) && self.first_unscored().is_none();
        self.sequences.first()?.plain_greedy().filter(|_| is_sampling)
    }

    /// Uses the logits of one row that wanted them, or else its `best`. Rows come in the order of `spans`.
    pub fn take_logits(
        &mut self,
        sequence: usize,
        position: usize,
        logits: &mut [f32],
        best: Option<Best>,
    ) -> Result<(), SamplingError> {
        let assignment = Arc::clone(&self.assignment);
        if let Some(mut reading) = self.reading.take() {
            if let Some((alternatives, &next)) =
                assignment.prompt_logprobs.zip(assignment.prompt.input.tokens().get(position + 1))
            {
                reading.scores.push(Logprobs::new(&*logits, alternatives)?.score(next));
                self.reading = Some(reading);
                return Ok(());
            }
            let (admitted, cached_tokens) = reading.admission.expect("only admitted tasks get logits");
            self.outlet().send(Event::PromptRead {
                prompt: assignment.number,
                admitted,
                cached_tokens,
                scores: reading.scores,
            });
        }
        // A row is of no use after a wrong draft, or where forced tokens have already gone past it.
        let pages = &mut self.sequences[sequence].pages;
        if !pages.confirm(position) || position + 1 < pages.tokens.len() {
            return Ok(());
        }
        if self.sequences[sequence].generated() == 0 {
            self.sequences[sequence].begin();
            if let finish @ Some(_) = self.sequences[sequence].finish() {
                let output = Output { token: None, score: None, text: String::new(), finish };
                (0..assignment.search.choices()).for_each(|choice| self.send(choice, output.clone()));
                self.sequences.clear();
                return Ok(());
            }
        }
        match &mut self.mode {
            Mode::Sample(_) => self.sample(logits, best),
            Mode::Beams(beams) => {
                beams.0.extend(sequence, &mut self.sequences[sequence], logits)?;
                if sequence + 1 == self.sequences.len() { self.advance_beams() } else { Ok(()) }
            }
        }
    }

    fn sample(&mut self, logits: &mut [f32], best: Option<Best>) -> Result<(), SamplingError> {
        let distribution = match best {
            Some(Best { token, logit }) => Distribution::of_best(token, logit)?,
            None => self.sequences[0].process(logits)?,
        };
        // All choices draw their first token from this one row, and go on from the prompt's blocks.
        if let (0, Search::Sample { choices, seed }) = (self.sequences[0].generated(), self.assignment.search)
        {
            for choice in 1..choices {
                let mut fork = Self {
                    rank: Rank { choice: self.rank.choice + choice, ..self.rank },
                    assignment: Arc::clone(&self.assignment),
                    sequences: self.sequences.clone(),
                    mode: Mode::Sample(dice(seed, choice)),
                    reading: None,
                    forks: Vec::new(),
                };
                fork.draw(&distribution)?;
                self.forks.push(fork);
            }
        }
        self.draw(&distribution)
    }

    /// Appends a token, and those that the grammar then forces, which will share one step.
    fn draw(&mut self, distribution: &Distribution) -> Result<(), SamplingError> {
        let Mode::Sample(dice) = self.mode else { return Ok(()) };
        let token = distribution.pick(dice.roll(self.sequences[0].generated()));
        let mut next = Some(self.sequences[0].accept(token, distribution)?);
        while let Some(output) = next.take() {
            let has_finished = output.finish.is_some();
            self.send(0, output);
            if has_finished {
                self.sequences.clear();
            } else if self.assignment.appends_forced && self.sequences[0].pages.gap() < DECODE_GAP {
                next = self.sequences[0].accept_forced(distribution.width)?;
            }
        }
        Ok(())
    }

    fn advance_beams(&mut self) -> Result<(), SamplingError> {
        let Mode::Beams(beams) = &mut self.mode else { return Ok(()) };
        self.sequences = beams.0.advance();
        let is_open_ended = matches!(self.assignment.search, Search::Beam { is_open_ended: true, .. });
        if !self.sequences.is_empty()
            && !beams.0.is_decided((!is_open_ended).then_some(self.assignment.prompt.max_tokens))
        {
            return Ok(());
        }
        self.sequences.clear();
        let results: Vec<Vec<_>> = beams.0.results().map(Iterator::collect).collect();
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

fn dice(seed: Option<i64>, choice: usize) -> Dice {
    Dice::new(seed.map_or_else(rand::random, |seed| seed.wrapping_add(choice as i64).cast_unsigned()))
}

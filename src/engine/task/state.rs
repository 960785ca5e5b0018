//! What a task holds, and what it gives the scheduler and the model.

use std::sync::Arc;
use std::time::Instant;

use super::assignment::{Assignment, Shared};
use super::beam::BeamSearch;
use super::rewinder::Rewinder;
use super::sequence::Sequence;
use crate::engine::channel::Outlet;
use crate::engine::hashing::HashChain;
use crate::engine::images::{self, TileQueue};
use crate::engine::request::{Event, PromptInput, Search};
use crate::engine::scheduler::{Chunk, Kind, NewTask, Rank, Report, Tables};
use crate::model::{ModelInfo, Place, Row, Span};
use crate::sampling::{Scored, SeededRng};
use crate::text::TokenId;

pub struct Task {
    pub rank: Rank,
    pub(super) assignment: Arc<Assignment>,
    /// At the end of the prompt. Absent for a task that stays out of the prefix cache.
    pub(super) chain: Option<HashChain>,
    /// None until the prompt has been read; then one, or the live beams.
    pub(super) sequences: Vec<Sequence>,
    pub(super) mode: Mode,
    /// For a choice whose output may be withdrawn, once it has begun.
    pub(super) rewinder: Option<Box<Rewinder>>,
    /// Until the prompt has been read.
    pub(super) reading: Option<Reading>,
    pub(super) has_ended: bool,
}

pub(super) enum Mode {
    Sample(SeededRng),
    Beams(BeamSearch),
}

#[derive(Default)]
pub(super) struct Reading {
    /// When the task was first admitted, and the tokens that the cache then supplied.
    pub admission: Option<(Instant, usize)>,
    pub scores: Vec<Scored>,
}

impl Task {
    /// The task, and what the scheduler needs to know of it.
    pub fn new(rank: Rank, assignment: Assignment, info: &ModelInfo) -> (Self, NewTask) {
        let Assignment { request, prompt, .. } = &assignment;
        let (mode, kind) = match request.search {
            Search::Sample { seed, choices } => {
                (Mode::Sample(SeededRng::of_choice(seed, rank.choice, choices)), Kind::Sample { choices })
            }
            Search::Beam { width, length_penalty, .. } => {
                (Mode::Beams(BeamSearch::new(width, length_penalty)), Kind::Beams { width })
            }
        };
        let is_cached = info.reuses_prefixes && !matches!(prompt.input, PromptInput::Embeddings { .. });
        let mut chain = is_cached.then(|| HashChain::new(request.scope, info.block_tokens));
        let tiles = prompt.input.tiles();
        let hashes =
            chain.as_mut().map(|chain| chain.extend(prompt.input.tokens(), images::hashes_at(tiles)));
        let new = NewTask {
            rank,
            kind,
            prompt_len: prompt.input.rows(),
            max_tokens: prompt.healed.len() + prompt.max_tokens,
            hashes: hashes.unwrap_or_default(),
            likely_partings: prompt.likely_partings.clone(),
            missing_tiles: images::missing(tiles),
            scores_prompt: request.prompt_logprobs.is_some(),
            disk_stamp: None,
        };
        let (assignment, reading) = (Arc::new(assignment), Some(Reading::default()));
        (
            Self {
                rank,
                assignment,
                chain,
                sequences: Vec::new(),
                mode,
                rewinder: None,
                reading,
                has_ended: false,
            },
            new,
        )
    }

    pub fn request(&self) -> &Arc<Shared> {
        &self.assignment.request
    }

    pub fn outlet(&self) -> &Outlet {
        &self.assignment.request.outlet
    }

    pub fn is_over(&self) -> bool {
        self.has_ended || self.outlet().is_over()
    }

    /// Called each time that the task joins the batch. A beam search starts over.
    pub fn admitted(&mut self, cached_tokens: usize) {
        if let Some(reading) = &mut self.reading {
            reading.admission.get_or_insert_with(|| (Instant::now(), cached_tokens));
        }
        self.report_progress(cached_tokens);
        if let Mode::Beams(search) = &mut self.mode {
            search.restart();
            self.sequences.clear();
        }
    }

    /// Tells the request's reader how far the prompt has been read, unless that is over.
    pub fn report_progress(&self, read_tokens: usize) {
        if let Some((admitted, cached_tokens)) = self.reading.as_ref().and_then(|reading| reading.admission) {
            let prompt = self.assignment.number;
            self.outlet().send(Event::Progress { prompt, admitted, cached_tokens, read_tokens });
        }
    }

    /// The prompt and the output so far.
    pub fn tokens(&self, sequence: usize) -> &[TokenId] {
        self.sequences.get(sequence).map_or(self.assignment.prompt.input.tokens(), Sequence::tokens)
    }

    /// How many drafts in a row were wrong.
    pub fn missed_drafts(&self) -> usize {
        self.sequences.first().map_or(0, |sequence| sequence.missed_drafts)
    }

    /// The prompt's tiles, for a task that needs their rows from `position` on.
    pub fn tile_queue(&self, position: usize) -> TileQueue<'_> {
        let Assignment { request, prompt, .. } = &*self.assignment;
        TileQueue { task: self.rank, scope: request.scope, tiles: prompt.input.tiles(), position }
    }

    /// The chunk's known tokens, as the model takes them.
    pub fn span<'a>(&'a self, chunk: &'a Chunk) -> Span<'a> {
        let last = chunk.samples.then(|| chunk.positions.end - 1);
        let (first_wanted, tokens) = (self.first_unscored().or(last), self.tokens(chunk.sequence));
        let row = |position| Row {
            input: self.assignment.input(tokens, position),
            wants_logits: first_wanted.is_some_and(|first| position >= first),
        };
        let Tables { blocks, window_blocks, slot, snapshots } = &chunk.tables;
        Span {
            start: chunk.positions.start,
            rows: chunk.positions.clone().map(row).collect(),
            place: Place { blocks, window_blocks, slot: *slot, snapshots },
        }
    }

    fn first_unscored(&self) -> Option<usize> {
        self.assignment.request.prompt_logprobs.and(self.reading.as_ref()).map(|reading| reading.scores.len())
    }

    /// If a row's best token is all that the task needs of it: how many of the logits are tokens.
    pub fn plain_greedy(&self) -> Option<usize> {
        let is_sampling = matches!(self.mode, Mode::Sample(_)) && self.first_unscored().is_none();
        let Assignment { request, prompt, .. } = &*self.assignment;
        let at_first = request.plain_greedy.filter(|_| prompt.healed.is_empty());
        let plain = self.sequences.first().map_or(at_first, |sequence| sequence.pipeline.plain_greedy());
        plain.filter(|_| is_sampling)
    }

    /// Ends a step in which the task sampled. Returns the scheduler's report, and those of the task
    /// and its forks that go on.
    pub fn report(mut self, mut forks: Vec<Self>) -> (Report, Vec<Self>) {
        forks.retain(|fork| !fork.is_over());
        let tiles = self.assignment.prompt.input.tiles();
        let sequences = self.sequences.iter_mut().enumerate();
        let report = Report {
            task: self.rank,
            sequences: sequences.map(|(index, sequence)| sequence.progress(index, tiles)).collect(),
            forks: forks.iter_mut().map(|fork| (fork.rank, fork.sequences[0].progress(0, tiles))).collect(),
            has_ended: self.is_over(),
        };
        forks.extend((!report.has_ended).then_some(self));
        (report, forks)
    }
}

//! Runs the scheduler's plan on the model, and hands each task its logits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

use super::failure::{Failure, contained};
use super::images::{self, TileEncoder};
use super::masks::MaskThreads;
use super::scheduler::{Copies, Outcome, Plan, Rank, Report};
use super::speculation::{DraftRequest, Speculation};
use super::task::{Task, Tasks, WantedRow};
use crate::model::{Greedy, Input, Model, Row, Store, Workers};

pub struct Executor {
    pub model: Box<dyn Model>,
    workers: Arc<Workers>,
    encoder: TileEncoder,
    masks: MaskThreads<(Report, Vec<Task>)>,
    /// Reused from step to step.
    logits: Vec<f32>,
}

/// A task that is out of the engine's map while it takes its logits.
struct Sampling {
    task: Task,
    forks: Vec<Task>,
    /// Copies of the rows that need the grammar, for the mask threads.
    masked_rows: Vec<(WantedRow, Vec<f32>)>,
}

impl Executor {
    pub fn new(model: Box<dyn Model>, workers: Arc<Workers>) -> Self {
        let masks = MaskThreads::new(workers.threads());
        Self { model, workers, encoder: TileEncoder::default(), masks, logits: Vec::new() }
    }

    /// Tasks that end leave `tasks`, and forks join it. A failure is the model's, and may be any task's fault.
    pub fn execute(
        &mut self,
        plan: &Plan,
        tasks: &mut Tasks,
        speculation: &mut Speculation,
    ) -> (Outcome, Option<Failure>) {
        for admission in &plan.admissions {
            tasks.get_mut(admission.task).admitted(admission.cached_tokens);
        }
        let (start, mut sampling, mut outcome) = (Instant::now(), BTreeMap::new(), Outcome::default());
        let failure = contained(|| {
            let rows = self.forward(plan, tasks, speculation, &mut outcome)?;
            for chunk in plan.chunks.iter().filter(|chunk| !chunk.samples) {
                tasks.get(chunk.task).report_progress(chunk.positions.end);
            }
            for task in rows.iter().filter_map(|&(rank, _)| tasks.take(rank)) {
                sampling.insert(task.rank, Sampling { task, forks: Vec::new(), masked_rows: Vec::new() });
            }
            let logit_rows = self.model.info().logit_rows;
            for (slice, first) in rows.chunks(logit_rows).zip((0..).step_by(logit_rows)) {
                self.hand_out_logits(first, slice, &mut sampling)?;
                // A task whose rows go on in the next slice waits for those.
                let next = rows.get(first + slice.len()).map(|&(rank, _)| rank);
                for (rank, masked) in
                    sampling.extract_if(.., |&rank, task| !task.masked_rows.is_empty() && Some(rank) != next)
                {
                    self.send_to_mask_threads(masked, tasks);
                    outcome.awaiting_masks.push(rank);
                }
            }
            Ok(())
        })
        .err();

        outcome.has_failed = failure.is_some();
        for Sampling { task, forks, .. } in sampling.into_values() {
            let (report, going_on) = task.report(forks);
            outcome.reports.push(report);
            going_on.into_iter().for_each(|task| tasks.insert(task));
        }
        // Most masks are quick, and a short wait keeps their tasks in the next batch.
        self.masks.wait(start.elapsed() / 2);
        // After the batch, so that its tokens do not wait for this.
        self.encode_images(plan, tasks, &mut outcome);
        (outcome, failure)
    }

    /// Takes back the tasks that the mask threads are done with, and returns their reports.
    pub fn collect_masked(&mut self, tasks: &mut Tasks) -> Vec<Report> {
        let mut reports = Vec::new();
        for (report, going_on) in self.masks.collect(|request| tasks.has_request(request)) {
            tasks.mark_back(report.task);
            going_on.into_iter().for_each(|task| tasks.insert(task));
            reports.push(report);
        }
        reports
    }

    /// Divides the cores between the kernels and the masks that are late, until the next call.
    pub fn share_cores(&self, has_step: bool) {
        self.workers.leave_cores(self.masks.share_cores(has_step));
    }

    fn send_to_mask_threads(
        &mut self,
        Sampling { mut task, mut forks, masked_rows }: Sampling,
        tasks: &mut Tasks,
    ) {
        tasks.mark_away(&task);
        self.masks.run(task.rank.request(), Arc::clone(&task.outlet().wake), move || {
            for (row, mut logits) in masked_rows {
                forks.extend(task.take_logits(row, &mut logits, None));
            }
            task.report(forks)
        });
    }

    /// Copies blocks, drafts, and runs the batch. Returns the rows that want logits.
    fn forward(
        &mut self,
        plan: &Plan,
        tasks: &Tasks,
        speculation: &mut Speculation,
        outcome: &mut Outcome,
    ) -> Result<Vec<(Rank, WantedRow)>> {
        let Copies { blocks, window_blocks, states } = &plan.copies;
        for (store, copies) in
            [(Store::Full, blocks), (Store::Window, window_blocks), (Store::States, states)]
        {
            for &(from, to) in copies {
                self.model.copy(store, from, to)?;
                speculation.copy(store, from, to)?;
            }
        }
        if plan.chunks.is_empty() {
            return Ok(Vec::new());
        }
        let (mut batch, mut requests) = (Vec::new(), Vec::new());
        for chunk in &plan.chunks {
            let task = tasks.get(chunk.task);
            batch.push(task.span(chunk));
            let (tokens, missed) = (task.tokens(chunk.sequence), task.missed_drafts());
            requests.push(DraftRequest { tokens, missed, most: chunk.drafts });
        }
        let drafts = speculation.draft(&batch, &requests, self.model.info().vocab_size)?;

        outcome.drafts = drafts.iter().map(Vec::len).collect();

        let mut wanted = Vec::new();
        for ((chunk, span), drafts) in plan.chunks.iter().zip(&mut batch).zip(drafts) {
            // The last snapshots are the ways back from drafts, and fewer drafts need fewer of them.
            let unused = if span.place.snapshots.is_empty() { 0 } else { chunk.drafts - drafts.len() };
            span.place.snapshots = &span.place.snapshots[..span.place.snapshots.len() - unused];
            span.rows
                .extend(drafts.iter().map(|&token| Row { input: Input::Token(token), wants_logits: true }));
            for (_, position) in span.rows.iter().zip(span.start..).filter(|(row, _)| row.wants_logits) {
                let draft = position.checked_sub(chunk.positions.end).map(|index| (index, drafts[index]));
                wanted.push((
                    chunk.task,
                    WantedRow { sequence: chunk.sequence, position, draft, forks: chunk.forks },
                ));
            }
        }
        self.model.forward(&batch)?;
        Ok(wanted)
    }

    /// Tasks work in parallel, each on its own rows in order.
    fn hand_out_logits(
        &mut self,
        first: usize,
        rows: &[(Rank, WantedRow)],
        sampling: &mut BTreeMap<Rank, Sampling>,
    ) -> Result<()> {
        let vocab_size = self.model.info().vocab_size;
        self.logits.resize(self.logits.len().max(rows.len() * vocab_size), 0.0);
        let logits = &mut self.logits[..rows.len() * vocab_size];
        let plain = Vec::from_iter(rows.iter().map(|(rank, _)| sampling[rank].task.plain_greedy()));
        let is_greedy = Vec::from_iter(plain.iter().map(Option::is_some));
        let greedy = Greedy { rows: &is_greedy, tokens: plain.into_iter().flatten().next().unwrap_or(0) };
        let bests = self.model.logits_or_best(first, greedy, logits)?;

        let mut logits =
            logits.chunks_exact_mut(vocab_size).zip(bests.into_iter().chain(std::iter::repeat(None)));
        let mut by_task = rows.chunk_by(|a, b| a.0 == b.0).peekable();
        let shares = sampling.iter_mut().filter_map(|(rank, sampling)| {
            let rows = by_task.next_if(|rows| rows[0].0 == *rank)?;
            Some((sampling, Vec::from_iter(rows.iter().zip(&mut logits))))
        });
        self.workers.for_each(shares, |(Sampling { task, forks, masked_rows }, rows)| {
            for (&(_, row), (logits, best)) in rows {
                if task.needs_mask(row) {
                    masked_rows.push((row, logits.to_vec()));
                } else {
                    forks.extend(task.take_logits(row, logits, best));
                }
            }
        });
        Ok(())
    }

    fn encode_images(&mut self, plan: &Plan, tasks: &Tasks, outcome: &mut Outcome) {
        let Some(piece_work) = self.model.info().vision.as_ref().map(|vision| vision.piece_work) else {
            return;
        };
        // A task that scores its prompt may have ended in this step.
        let waiting = plan.images.tasks.iter().filter(|&&(rank, _)| tasks.outlet(rank).is_some());
        let mut queues = Vec::from_iter(waiting.map(|&(rank, from)| tasks.get(rank).tile_queue(from)));
        // At least one piece, so that an image always makes progress.
        for _ in 0..(plan.images.work / piece_work).max(1) {
            queues.retain(|queue| !tasks.get(queue.task).is_over());
            if let Err((rank, failure)) = self.encoder.run_piece(self.model.as_mut(), &queues) {
                failure.log();
                tasks.get(rank).outlet().fail(failure);
            }
        }
        outcome.missing_tiles =
            queues.iter().map(|queue| (queue.task, images::missing(queue.tiles))).collect();
    }
}

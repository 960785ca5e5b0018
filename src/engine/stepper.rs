//! One step of the engine: schedule, run the model, and hand each task its logits.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::encoder::Encoder;
use super::pages::Pages;
use super::scheduler::Scheduler;
use super::sequence::Sequence;
use super::task::{Assignment, Rank, Task};
use super::{Failure, Limits, Outlet, PromptInput, Request, Speculation, Stats};
use crate::model::{BlockId, Greedy, Model, ModelInfo, Workers};

/// The engine without its thread.
pub struct Stepper {
    pub(super) model: Box<dyn Model>,
    workers: Arc<Workers>,
    pub(super) scheduler: Scheduler,
    encoder: Encoder,
    /// Whether tokens that a grammar forces are appended without a step each.
    pub appends_forced: bool,
    pub speculation: Speculation,
    arrivals: u64,
    logits: Vec<f32>,
}

/// A row that wants logits.
#[derive(Clone, Copy)]
struct Wanted {
    task: usize,
    sequence: usize,
    position: usize,
}

impl Stepper {
    pub fn new(model: Box<dyn Model>, workers: Arc<Workers>, limits: Limits) -> Self {
        Self {
            scheduler: Scheduler::new(limits, model.info().clone()),
            encoder: Encoder::default(),
            model,
            workers,
            appends_forced: true,
            speculation: Speculation::default(),
            arrivals: 0,
            logits: Vec::new(),
        }
    }

    pub fn info(&self) -> &ModelInfo {
        self.model.info()
    }

    pub fn stats(&self) -> Stats {
        self.scheduler.stats()
    }

    pub fn submit(&mut self, request: Request, outlet: Outlet) {
        let outlet = Arc::new(outlet);
        // Copying the pipeline runs its processors' code.
        if let Err(failure) = contained(|| {
            self.enqueue(request, &outlet);
            Ok(())
        }) {
            outlet.fail(failure);
        }
    }

    fn enqueue(&mut self, request: Request, outlet: &Arc<Outlet>) {
        let Request { prompts, pipeline, text, search, prompt_logprobs, priority, cache_salt } = request;
        let info = self.model.info();
        self.arrivals += 1;
        for (number, prompt) in prompts.into_iter().enumerate() {
            let pages = |tokens| Pages::new(tokens, self.scheduler.pool.table(), info.block_tokens);
            let shared = |tokens: &[_]| match info.reuses_prefixes {
                true => pages(tokens.to_vec()).cached(cache_salt.as_deref()),
                false => pages(tokens.to_vec()),
            };
            let pages = match &prompt.input {
                PromptInput::Tokens(tokens) => shared(tokens),
                PromptInput::Pictured { tokens, tiles } => shared(tokens).with_tiles(Arc::clone(tiles)),
                PromptInput::Embeddings { rows, .. } => pages(vec![0; *rows]),
            };
            let sequence = Sequence::new(&prompt, pages, pipeline.clone(), Arc::clone(&text));
            let rank = Rank { priority, arrival: self.arrivals, choice: number * search.choices() };
            let assignment = Assignment {
                outlet: Arc::clone(outlet),
                number,
                prompt,
                search,
                prompt_logprobs,
                appends_forced: self.appends_forced,
            };
            self.scheduler.enqueue(Task::new(rank, assignment, sequence));
        }
    }

    pub fn fail_all(&mut self, failure: &Failure) {
        self.scheduler.take_all().iter().for_each(|task| task.outlet().fail(failure.clone()));
    }

    /// Returns false when there is nothing to do until a request arrives or a reader catches up.
    pub fn step(&mut self) -> bool {
        self.scheduler.remove_ended();
        let copies = self.scheduler.plan();
        if self.scheduler.running.is_empty() {
            return false;
        }
        let outcome = contained(|| Ok(self.compute(&copies)?));
        let is_alone = self.scheduler.running.len() == 1;
        let forks: Vec<_> = self.scheduler.running.iter_mut().flat_map(|task| task.forks.drain(..)).collect();
        if let (Err(failure), true) = (&outcome, is_alone) {
            failure.log();
            self.scheduler.running[0].outlet().fail(failure.clone());
        }
        self.scheduler.remove_ended();
        forks.into_iter().filter(|fork| !fork.is_over()).for_each(|fork| self.scheduler.add_fork(fork));
        if outcome.is_err() && !is_alone {
            self.retry_singly();
        }
        // After the batch, so that its tokens do not wait for this.
        self.encoder.run(self.model.as_mut(), &self.scheduler.running, self.scheduler.tower_work);
        true
    }

    /// The model cannot say whose row was at fault, so each task of a failed step goes through it
    /// again alone. Recomputing is what preemption does, and changes no output.
    fn retry_singly(&mut self) {
        let reach = |task: &mut Task| task.pages().map(|pages| pages.computed + pages.scheduled).max();
        let mut suspects = std::mem::take(&mut self.scheduler.running);
        let reaches: Vec<_> = suspects.iter_mut().map(reach).collect();
        suspects.iter_mut().for_each(Task::evict);
        let mut others = self.scheduler.take_all();
        for (suspect, failed_at) in suspects.into_iter().zip(reaches) {
            self.scheduler.enqueue(suspect);
            while self.step() && self.scheduler.running.iter_mut().any(|task| reach(task) < failed_at) {}
            others.extend(self.scheduler.take_all());
        }
        others.into_iter().for_each(|task| self.scheduler.enqueue(task));
    }

    fn compute(&mut self, copies: &[(BlockId, BlockId)]) -> anyhow::Result<()> {
        for &(from, to) in copies {
            self.model.copy_block(from, to)?;
        }
        if self.scheduler.running.iter_mut().flat_map(Task::pages).all(|pages| pages.scheduled == 0) {
            return Ok(());
        }
        self.speculation.draft(&mut self.scheduler, self.model.info(), copies)?;
        let (mut batch, mut wanted) = (Vec::new(), Vec::new());
        for (task, running) in self.scheduler.running.iter().enumerate() {
            for (sequence, span) in running.spans() {
                let positions = span.rows.iter().zip(span.start..).filter(|(row, _)| row.wants_logits);
                wanted.extend(positions.map(|(_, position)| Wanted { task, sequence, position }));
                batch.push(span);
            }
        }
        self.model.forward(&batch)?;
        self.scheduler.running.iter_mut().flat_map(Task::pages).for_each(Pages::commit);
        let logit_rows = self.model.info().logit_rows;
        for (slice, rows) in wanted.chunks(logit_rows).enumerate() {
            self.hand_out_logits(slice * logit_rows, rows)?;
        }
        Ok(())
    }

    /// Tasks work in parallel, each on its own rows in order. A task's failure is its request's alone.
    fn hand_out_logits(&mut self, first: usize, rows: &[Wanted]) -> anyhow::Result<()> {
        let vocab_size = self.model.info().vocab_size;
        self.logits.resize(self.logits.len().max(rows.len() * vocab_size), 0.0);
        let logits = &mut self.logits[..rows.len() * vocab_size];
        let plain = Vec::from_iter(rows.iter().map(|row| self.scheduler.running[row.task].plain_greedy()));
        let is_greedy = Vec::from_iter(plain.iter().map(Option::is_some));
        let greedy = Greedy { rows: &is_greedy, tokens: plain.into_iter().flatten().next().unwrap_or(0) };
        let bests = self.model.logits_or_best(first, greedy, logits)?;

        let mut logits =
            logits.chunks_exact_mut(vocab_size).zip(bests.into_iter().chain(std::iter::repeat(None)));
        let mut by_task = rows.chunk_by(|a, b| a.task == b.task).peekable();
        let shares = self.scheduler.running.iter_mut().enumerate().filter_map(|(index, task)| {
            let rows = by_task.next_if(|rows| rows[0].task == index)?;
            Some((task, rows.iter().zip(&mut logits).collect::<Vec<_>>()))
        });
        self.workers.for_each(shares, |(task, rows)| {
            for (row, (logits, best)) in rows {
                if !task.is_over()
                    && let Err(failure) =
                        contained(|| Ok(task.take_logits(row.sequence, row.position, logits, best)?))
                {
                    task.outlet().fail(failure);
                }
            }
        });
        Ok(())
    }
}

/// Turns a panic into a failure.
pub(super) fn contained<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure::Panic(message.unwrap_or("a panic").to_owned()))
    })
}

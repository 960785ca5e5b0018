//! One step of the engine: schedule a plan, execute it, and apply its outcome.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::channel::Outlet;
use super::disk::{DiskCache, DiskOptions, DiskStats, Models};
use super::executor::Executor;
use super::failure::Failure;
use super::hashing::Scope;
use super::request::Request;
use super::scheduler::{Config, Limits, NewTask, Pace, Plan, Rank, Scheduler, Stats};
use super::speculation::Speculation;
use super::task::{Assignment, Shared, Task, Tasks};
use crate::model::{Model, ModelInfo, Workers};

/// How long a process that ends waits for the disk to take what is left to save.
const LONGEST_FLUSH: Duration = Duration::from_secs(10);

/// The engine without its thread.
pub struct Stepper {
    pub(super) scheduler: Scheduler,
    pub(super) executor: Executor,
    /// The same tasks as the scheduler has.
    tasks: Tasks,
    /// Whether tokens that a grammar forces are appended without a step each.
    pub appends_forced: bool,
    speculation: Speculation,
    /// The model's, with the cache that a draft model has room for too.
    info: ModelInfo,
    limits: Limits,
    /// The size of a window block on its way to another server, once one was probed.
    pub(super) exported_window_bytes: usize,
    pub(super) scope: Scope,
    disk: Option<DiskCache>,
    arrivals: u64,
    /// The last to be dropped, since that tells its owner that the weights are gone.
    workers: Arc<Workers>,
}

impl Stepper {
    pub fn new(model: Box<dyn Model>, workers: Arc<Workers>, limits: Limits) -> Self {
        Self {
            scheduler: scheduler(model.info(), limits),
            info: model.info().clone(),
            limits,
            scope: Scope::new(&model.digest()),
            disk: None,
            executor: Executor::new(model, Arc::clone(&workers)),
            tasks: Tasks::default(),
            appends_forced: true,
            speculation: Speculation::default(),
            exported_window_bytes: 0,
            arrivals: 0,
            workers,
        }
    }

    /// Call it before the first request.
    pub fn speculate(&mut self, speculation: Speculation) {
        if let Speculation::DraftModel(draft) = &speculation {
            self.info.cache = self.info.cache.shared_with(&draft.info().cache);
            self.scheduler = scheduler(&self.info, self.limits);
        }
        self.speculation = speculation;
    }

    /// Call it after [`Self::speculate`], and before the first request. The `fingerprint` covers whatever
    /// decides a block's bytes beside its tokens and pixels.
    pub fn use_disk(&mut self, options: &DiskOptions, fingerprint: &[u8]) -> anyhow::Result<()> {
        let models = Models(&mut self.executor.model, self.speculation.model());
        let disk = DiskCache::open(options, models, &self.info, Scope::new(fingerprint))?;
        (self.scope, self.disk) = (disk.scope(), Some(disk));
        Ok(())
    }

    pub fn disk_stats(&self) -> Option<Arc<DiskStats>> {
        self.disk.as_ref().map(|disk| Arc::clone(disk.stats()))
    }

    /// Whether a step may have work for the disk cache soon, with nothing to announce it.
    pub fn awaits_disk(&self) -> bool {
        self.disk.as_ref().is_some_and(DiskCache::is_busy)
    }

    /// Blocks until the disk cache has all that was computed, or for [`LONGEST_FLUSH`].
    pub fn flush_disk(&mut self) {
        let start = Instant::now();
        self.serve_disk();
        while self.awaits_disk() && start.elapsed() < LONGEST_FLUSH {
            std::thread::sleep(Duration::from_millis(1));
            self.serve_disk();
        }
    }

    /// Moves blocks to and from the disk cache's threads. Between two steps, all cached blocks are whole.
    fn serve_disk(&mut self) {
        let Some(disk) = &mut self.disk else { return };
        let mut models = Models(&mut self.executor.model, self.speculation.model());
        disk.save(&mut self.scheduler, &models);
        disk.restore(&mut self.scheduler, &mut models);
    }

    fn begin_restores(&mut self, plan: &Plan) {
        for restore in plan.restores.iter().cloned() {
            let (task, wake) =
                (restore.task, self.tasks.outlet(restore.task).map(|outlet| Arc::clone(&outlet.wake)));
            if !self.disk.as_mut().zip(wake).is_some_and(|(disk, wake)| disk.begin_restore(restore, wake)) {
                self.scheduler.end_restore(task, 0);
            }
        }
    }

    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    pub fn stats(&self) -> Stats {
        self.scheduler.stats()
    }

    pub fn submit(&mut self, request: Request, outlet: Outlet) {
        let Request { prompts, pipeline, text, search, prompt_logprobs, priority, cache_salt } = request;
        let request = Arc::new(Shared {
            outlet,
            plain_greedy: pipeline.plain_greedy(),
            is_constrained: pipeline.is_constrained(),
            pipeline: Mutex::new(pipeline),
            text,
            search,
            prompt_logprobs,
            scope: self.scope.salted(cache_salt.as_deref()),
            appends_forced: self.appends_forced,
        });
        self.arrivals += 1;
        for (number, prompt) in prompts.into_iter().enumerate() {
            let rank = Rank { priority, arrival: self.arrivals, choice: number * search.choices() };
            let assignment = Assignment { request: Arc::clone(&request), number, prompt };
            let (task, new) = Task::new(rank, assignment, self.info());
            self.scheduler.add(NewTask { disk_stamp: self.disk.as_ref().map(DiskCache::stamp), ..new });
            self.tasks.insert(task);
        }
    }

    pub fn fail_all(&mut self, failure: &Failure) {
        self.tasks.fail_all(failure);
        self.remove_ended();
    }

    /// Returns false when there is nothing to do until a request arrives, a reader catches up or a mask is ready.
    pub fn step(&mut self) -> bool {
        self.step_for(None)
    }

    /// A step for all tasks, or for `only` one while the others wait.
    fn step_for(&mut self, only: Option<Rank>) -> bool {
        let reports = self.executor.collect_masked(&mut self.tasks);
        self.scheduler.record(reports);
        self.remove_ended();
        self.serve_disk();
        let pace = |rank| match only {
            Some(only) if only != rank => Pace::Stalled,
            _ => self.tasks.outlet(rank).map_or(Pace::Stalled, Outlet::pace),
        };
        let plan = self.scheduler.schedule(self.speculation.free_rows(&self.info), pace);
        self.executor.share_cores(!plan.is_empty());
        if plan.is_empty() {
            return false;
        }
        self.begin_restores(&plan);
        let lease = self.workers.lease();
        let (outcome, failure) = self.executor.execute(&plan, &mut self.tasks, &mut self.speculation);
        drop(lease);
        self.scheduler.apply(&plan, outcome);
        if let Some(failure) = failure {
            self.find_culprit(&plan, failure);
        }
        self.remove_ended();
        true
    }

    /// Drops the tasks of requests that have failed or been cancelled.
    fn remove_ended(&mut self) {
        for rank in self.tasks.remove_ended() {
            self.scheduler.remove(rank);
        }
    }

    /// The model cannot say whose row was at fault, so each task of a failed step goes through it
    /// again alone. Recomputing is what preemption does, and changes no output.
    fn find_culprit(&mut self, plan: &Plan, failure: Failure) {
        let suspects = BTreeMap::from_iter(plan.chunks.iter().map(|chunk| (chunk.task, chunk.positions.end)));
        for (&suspect, &failed_at) in &suspects {
            if suspects.len() > 1 {
                while self.step_for(Some(suspect))
                    && self.scheduler.computed(suspect).is_some_and(|computed| computed < failed_at)
                {
                }
            } else if let Some(outlet) = self.tasks.outlet(suspect) {
                failure.log();
                outlet.fail(failure.clone());
            }
        }
    }
}

fn scheduler(info: &ModelInfo, limits: Limits) -> Scheduler {
    let &ModelInfo { cache, block_tokens, attention_parity, work_beside_decodes, .. } = info;
    Scheduler::new(Config {
        limits,
        blocks: cache.full.count,
        block_tokens,
        window_blocks: cache.window.count,
        window_reach: cache.window_reach,
        slots: cache.states.count,
        checkpoint_interval: cache.checkpoint_interval(),
        attention_parity,
        work_beside_decodes,
    })
}

//! A retrieval model's thread, which runs the inputs of all requests in flat batches.
//!
//! The requests of the lowest priority number take turns to add one input each, so a small request
//! never waits for a large one to end.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use super::inputs::Encoded;
use crate::engine::{Failure, contained};
use crate::model::{Passage, PooledModel, Workers};

/// One input's row, and when its batch began.
pub type Outcome = Result<(Vec<f32>, Instant), Failure>;

enum Command {
    Submit { priority: i64, task: Task },
    Call(Box<dyn FnOnce(&Workers) + Send>),
    Halt,
    End,
}

/// What is left of a request.
struct Task {
    inputs: VecDeque<Encoded>,
    outlet: UnboundedSender<Outcome>,
}

/// Dropping it waits for the thread to end, and so for the weights to be freed.
pub struct Batcher {
    commands: mpsc::Sender<Command>,
    thread: Option<JoinHandle<()>>,
}

impl Batcher {
    pub fn start(model: Box<dyn PooledModel>, workers: Arc<Workers>) -> std::io::Result<Self> {
        let (commands, inbox) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("retrieval".to_owned())
            .spawn(move || run(model, &workers, &inbox))?;
        Ok(Self { commands, thread: Some(thread) })
    }

    /// The outcomes come in the order of the inputs, and end early if the model stops. Dropping the
    /// receiver cancels those that have not begun.
    pub fn submit(&self, inputs: Vec<Encoded>, priority: i64) -> UnboundedReceiver<Outcome> {
        let (outlet, outcomes) = unbounded_channel();
        let _ =
            self.commands.send(Command::Submit { priority, task: Task { inputs: inputs.into(), outlet } });
        outcomes
    }

    /// Runs `work` between two batches, with the workers to itself.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Workers) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let (sender, outcome) = oneshot::channel();
        let call = |workers: &Workers| {
            if !sender.is_closed() {
                let _ = sender.send(contained(|| Ok(work(workers))));
            }
        };
        let _ = self.commands.send(Command::Call(Box::new(call)));
        outcome.await.unwrap_or(Err(Failure::EngineStopped))
    }

    pub fn halt(&self) {
        let _ = self.commands.send(Command::Halt);
    }

    pub fn is_alive(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }
}

impl Drop for Batcher {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::End);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

#[derive(Default)]
struct Line {
    /// By priority, and then by turn.
    tasks: BTreeMap<(i64, u64), Task>,
    turns: u64,
}

impl Line {
    fn join(&mut self, priority: i64, task: Task) {
        self.turns += 1;
        self.tasks.insert((priority, self.turns), task);
    }

    /// Up to `budget` tokens, or else one longer input.
    fn next_batch(&mut self, budget: usize) -> (Vec<Encoded>, Vec<UnboundedSender<Outcome>>) {
        let (mut inputs, mut outlets, mut tokens) = (Vec::new(), Vec::new(), 0);
        while let Some(first) = self.tasks.first_entry() {
            let task = first.get();
            let Some(next) = task.inputs.front().filter(|_| !task.outlet.is_closed()) else {
                first.remove();
                continue;
            };
            tokens += next.tokens.len();
            if tokens > budget && !inputs.is_empty() {
                break;
            }
            let ((priority, _), mut task) = first.remove_entry();
            inputs.extend(task.inputs.pop_front());
            outlets.push(task.outlet.clone());
            if !task.inputs.is_empty() {
                self.join(priority, task);
            }
        }
        (inputs, outlets)
    }
}

fn run(mut model: Box<dyn PooledModel>, workers: &Workers, inbox: &mpsc::Receiver<Command>) {
    let (mut line, mut is_halted) = (Line::default(), false);
    loop {
        let first = line.tasks.is_empty().then(|| inbox.recv().unwrap_or(Command::End));
        // The lease may take a while, and what arrives meanwhile can still join this batch.
        let lease = workers.lease();
        for command in Vec::from_iter(first.into_iter().chain(inbox.try_iter())) {
            match command {
                Command::Submit { priority, task } => line.join(priority, task),
                Command::Call(call) => call(workers),
                Command::Halt => is_halted = true,
                Command::End => return,
            }
        }
        if is_halted {
            line.tasks.clear();
        }
        let (began, (inputs, outlets)) = (Instant::now(), line.next_batch(model.info().batch_tokens));
        let rows = match pool(model.as_mut(), &inputs) {
            Ok(rows) => Vec::from_iter(rows.into_iter().map(Ok)),
            Err(failure) if inputs.len() == 1 => vec![Err(failure)],
            // One request's fault must not fail the others.
            Err(_) => inputs.chunks(1).map(|input| Ok(pool(model.as_mut(), input)?.concat())).collect(),
        };
        drop(lease);
        for (outlet, row) in outlets.into_iter().zip(rows) {
            let _ = outlet.send(row.inspect_err(Failure::log).map(|row| (row, began)));
        }
    }
}

fn pool(model: &mut dyn PooledModel, inputs: &[Encoded]) -> Result<Vec<Vec<f32>>, Failure> {
    if inputs.is_empty() {
        return Ok(Vec::new());
    }
    let batch = inputs.iter().map(|Encoded { tokens, types, unpooled }| Passage {
        tokens,
        types,
        unpooled: *unpooled,
    });
    contained(|| Ok(model.pool(&Vec::from_iter(batch))?))
}

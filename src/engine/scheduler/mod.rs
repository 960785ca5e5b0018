//! Decides what each step computes.
//!
//! [`Scheduler::schedule`] returns a [`Plan`]. The caller runs it, and gives the [`Outcome`] to
//! [`Scheduler::apply`]. This is integer bookkeeping: the scheduler sees lengths, ranks, hashes and
//! block numbers, and imports nothing from outside this folder.

mod admission;
mod blocks;
mod budget;
mod config;
mod disk;
mod keys;
mod outcome;
mod paged;
mod plan;
mod planner;
mod pools;
mod prompts;
mod queues;
mod recurrent;
mod step;
mod task_state;
#[cfg(test)]
mod tests;
mod transfer;

pub use self::blocks::BlockHash;
pub use self::config::{Config, Limits};
pub use self::keys::{Key, Offer, PoolName};
pub use self::outcome::{Outcome, Progress, Report};
pub use self::plan::{Chunk, Copies, Plan, Rank, Restore, Tables};
pub use self::queues::{Scheduler, Stats};
pub use self::step::Pace;
pub use self::task_state::{DECODE_GAP, Kind, NewTask};

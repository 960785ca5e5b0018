//! Continuous batching: one thread owns every sequence, and others reach it through channels.
//!
//! A request comes in through the [`Engine`] handle, and becomes one `task` for each prompt. In each
//! step the [`Stepper`] asks the `scheduler` for a plan, and the `executor` runs that plan on the
//! model. Tasks sample from the logits, and send their events down the request's `channel`. Those
//! with a grammar do so on the threads of `masks`, and sit out the steps that they are late for.

mod channel;
mod disk;
mod executor;
mod failure;
mod handle;
mod hashing;
mod images;
mod masks;
mod probe;
mod request;
mod scheduler;
mod speculation;
mod stepper;
mod task;
mod transfer;

pub use self::channel::{Events, Outlet, channel};
pub use self::disk::{DiskOptions, DiskStats, EntryFormat};
pub use self::failure::{Failure, contained};
pub use self::handle::Engine;
pub use self::images::ImageTile;
pub use self::request::{Cause, Event, Finish, Output, Prompt, PromptInput, Request, Search, Withdrawal};
pub use self::scheduler::{Key, Limits, PoolName, Stats};
pub use self::speculation::Speculation;
pub use self::stepper::Stepper;
pub use self::task::most_beam_tokens;
pub use self::transfer::Prefix;

//! The set of models that a server offers, which share one memory budget.
//!
//! Each has a slot in the [`state`]. A request that finds its model absent waits in the slot, and starts a
//! [`keeper`]: a thread that waits for [`room`], loads the model, and unloads it again. A request holds one
//! model at most and waits while it holds none, so requests cannot wait for each other in a circle.

mod catalog;
mod exposition;
mod facts;
mod files;
mod keep_alive;
mod keeper;
mod options;
mod pull;
mod room;
mod served;
mod set;
mod start;
mod state;
mod tally;

pub use self::catalog::{Foreseen, Found, Listed, Need};
pub use self::facts::Facts;
pub use self::files::open_files;
pub use self::keep_alive::KeepAlive;
pub use self::options::{Offered, Opened, SetOptions};
pub use self::pull::{PullProgress, Pulling};
pub use self::served::Served;
pub use self::set::Models;
pub use self::state::Hold;

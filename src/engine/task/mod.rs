//! A task is one choice, or all the beams of one prompt: the tokens, the sampling and the output.
//!
//! The scheduler knows a task by its rank, and hears of its progress through reports.

mod assignment;
mod beam;
mod loops;
mod rewinder;
mod sampling;
mod sequence;
mod state;
mod table;

pub use self::assignment::{Assignment, Shared};
pub use self::beam::most_beam_tokens;
pub use self::sampling::WantedRow;
pub use self::state::Task;
pub use self::table::Tasks;

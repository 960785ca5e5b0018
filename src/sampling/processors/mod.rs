//! One file for each processor.

mod allowed_tokens;
mod bad_words;
mod bias;
mod counted;
mod dry;
mod keeps_bans;
mod min_length;
mod no_repeat_ngram;
mod repetition;
mod temperature;
mod thinking_budget;

pub use allowed_tokens::AllowedTokens;
pub use bad_words::BadWords;
pub use bias::Bias;
pub use counted::Counted;
pub use dry::{Dry, DrySettings};
pub use keeps_bans::KeepsBans;
pub use min_length::MinLength;
pub use no_repeat_ngram::NoRepeatNgram;
pub use repetition::Repetition;
pub use temperature::Temperature;
pub use thinking_budget::ThinkingBudget;

//! From a row of logits to a token: processors, filters, the draw, and logprobs.

mod arguments;
mod chain;
mod detour;
mod healing;
mod logprobs;
mod nucleus;
mod params;
mod pipeline;
mod processor;
mod processors;
mod registry;
mod sampler;
mod scan;
mod seed;
#[cfg(test)]
mod tests;

pub use arguments::{ProcessorArgs, ServedVocabulary};
pub use detour::Detour;
pub use healing::{Healing, MOST_HEALED_TOKENS};
pub use logprobs::{Logprobs, Scored};
pub use params::{Chain, Filters, NucleusDecay, Penalty, SamplingParams, Xtc};
pub use pipeline::{Distribution, Pipeline};
pub use processor::{Boxed, History, LogitsProcessor, Verdict};
pub use processors::{Dry, DrySettings, ThinkingBudget};
pub use registry::{Invocation, Registry};
pub use sampler::SeededRng;
pub use seed::random_seed;

/// Why no token could be chosen.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SamplingError {
    #[error("the request's constraints and bans together leave no token to choose")]
    NoValidToken,
    #[error("no way on was found: whatever the model may write here is withdrawn by {0}")]
    NoWayOn(&'static str),
    #[error("the logits are not finite: the model or its input overflowed")]
    NotFinite,
    #[error(transparent)]
    Grammar(#[from] crate::grammar::GrammarError),
}

/// The logit of a token that must not be chosen.
const BANNED: f32 = f32::NEG_INFINITY;

/// Still finite once divided by the lowest temperature.
const LARGEST_LOGIT: f32 = 1e30;

/// Logits past the tokenizer's vocabulary are padding, which is never chosen and has no probability.
pub fn ban_padding(logits: &mut [f32], vocab_size: usize) {
    logits.get_mut(vocab_size..).unwrap_or_default().fill(BANNED);
}

/// Changes a logit, unless it is banned. No penalty, however large, turns into a ban or a NaN.
fn adjust(logit: &mut f32, change: impl FnOnce(f64) -> f64) {
    if *logit != BANNED {
        *logit = (change(f64::from(*logit)) as f32).clamp(-LARGEST_LOGIT, LARGEST_LOGIT);
    }
}

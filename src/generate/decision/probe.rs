//! A logits processor that changes nothing, and notes the logprobs at the forks that a prompt leads to.

use std::collections::HashMap;
use std::sync::Arc;

use super::tree::Fork;
use crate::sampling::{History, LogitsProcessor, Logprobs};
use crate::text::TokenId;

#[derive(Clone)]
pub struct Probe {
    /// How many tokens all prompts begin with.
    pub shared: usize,
    /// By the rest of their prompt.
    pub forks: Arc<HashMap<Vec<TokenId>, Vec<Arc<Fork>>>>,
}

impl LogitsProcessor for Probe {
    fn apply(&mut self, logits: &mut [f32], history: History) {
        let forks = history.tokens().get(self.shared..).and_then(|rest| self.forks.get(rest));
        // Logits that are not finite fail the request as its token is chosen.
        let (Some(forks), Ok(logprobs)) = (forks, Logprobs::new(&*logits, 0)) else { return };
        for fork in forks {
            fork.logprobs.get_or_init(|| fork.tokens.iter().map(|&token| logprobs.of(token)).collect());
        }
    }
}

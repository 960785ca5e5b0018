//! What a sequence has learned from its rewinds, for its next token.

use super::{BANNED, scan};
use crate::text::TokenId;

#[derive(Clone, Default)]
pub struct Detour {
    /// These began something that was withdrawn. They are taken only if nothing else is allowed.
    pub avoided: Vec<TokenId>,
    /// There is no way on after these.
    pub banned: Vec<TokenId>,
    /// A loop keeps coming back to these. Each loses `penalty` from its logit.
    pub penalized: Vec<TokenId>,
    pub penalty: f32,
}

impl Detour {
    pub(super) fn is_empty(&self) -> bool {
        self.avoided.is_empty() && self.banned.is_empty() && self.penalized.is_empty()
    }

    pub(super) fn lower(&self, logits: &mut [f32]) {
        self.penalized.iter().for_each(|&token| logits[token as usize] -= self.penalty);
        self.banned.iter().for_each(|&token| logits[token as usize] = BANNED);
    }

    pub(super) fn avoid(&self, logits: &mut [f32]) {
        let ban = |&token: &TokenId| std::mem::replace(&mut logits[token as usize], BANNED);
        let before = Vec::from_iter(self.avoided.iter().map(ban));
        if !before.is_empty() && scan::highest(logits) == BANNED {
            self.avoided.iter().zip(before).for_each(|(&token, logit)| logits[token as usize] = logit);
        }
    }
}

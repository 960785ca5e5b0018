//! A set of tokens.

use llguidance::toktrie::SimpleVob;

use crate::text::TokenId;

#[derive(Clone, Debug, PartialEq)]
pub struct TokenMask(pub(super) SimpleVob);

impl TokenMask {
    /// Token `id` is bit `id % 32` of word `id / 32`. Ids past the last word are not in the set.
    pub fn words(&self) -> &[u32] {
        self.0.as_slice()
    }

    pub fn contains(&self, token: TokenId) -> bool {
        (token as usize) < self.0.len() && self.0.is_allowed(token)
    }

    pub fn iter(&self) -> impl Iterator<Item = TokenId> {
        self.0.iter()
    }

    pub(crate) fn set(&mut self, token: TokenId, allowed: bool) {
        if (token as usize) < self.0.len() {
            self.0.set(token as usize, allowed);
        }
    }

    pub(super) fn union(mut self, other: &Self) -> Self {
        self.0.or(&other.0);
        self
    }
}

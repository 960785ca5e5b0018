use std::sync::Arc;

use crate::sampling::{History, LogitsProcessor};
use crate::text::TokenId;

/// Adds a fixed amount to some logits.
#[derive(Clone)]
pub struct Bias(pub Arc<[(TokenId, f32)]>);

impl LogitsProcessor for Bias {
    fn apply(&mut self, logits: &mut [f32], _: History) {
        self.0.iter().for_each(|&(token, bias)| logits[token as usize] += bias);
    }
}

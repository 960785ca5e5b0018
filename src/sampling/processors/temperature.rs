use crate::sampling::{History, LogitsProcessor, scan};

#[derive(Clone)]
pub struct Temperature(pub f32);

impl LogitsProcessor for Temperature {
    fn apply(&mut self, logits: &mut [f32], _: History) {
        scan::divide(logits, self.0);
    }
}

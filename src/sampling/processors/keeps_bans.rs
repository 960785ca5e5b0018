use crate::sampling::processor::Boxed;
use crate::sampling::{BANNED, History, LARGEST_LOGIT, LogitsProcessor, Verdict};
use crate::text::TokenId;

/// Runs registered processors so that none can lift a ban, or leave a logit that is not a number.
#[derive(Clone)]
pub struct KeepsBans(pub Vec<Boxed>);

impl LogitsProcessor for KeepsBans {
    fn begin(&mut self, prompt: &[TokenId]) {
        self.0.iter_mut().for_each(|processor| processor.begin(prompt));
    }

    fn apply(&mut self, logits: &mut [f32], history: History) {
        for processor in &mut self.0 {
            let before = logits.to_vec();
            processor.apply(logits, history);
            for (logit, before) in logits.iter_mut().zip(before) {
                let is_allowed = before > BANNED && *logit > BANNED;
                *logit = if is_allowed { logit.clamp(-LARGEST_LOGIT, LARGEST_LOGIT) } else { BANNED };
            }
        }
    }

    fn observe(&mut self, token: TokenId) {
        self.0.iter_mut().for_each(|processor| processor.observe(token));
    }

    fn review(&self, history: History) -> Verdict {
        self.0.iter().map(|processor| processor.review(history)).max().unwrap_or_default()
    }
}

//! The log-probabilities that a reply reports.

use std::borrow::Cow;

use super::{BANNED, SamplingError, scan};
use crate::text::TokenId;

/// JSON has no infinity.
const FLOOR: f32 = -9999.0;

/// One token's logprob, with the likeliest tokens of its position.
#[derive(Clone, Debug, PartialEq)]
pub struct Scored {
    pub logprob: f32,
    /// From 1.
    pub rank: usize,
    /// Best first.
    pub top: Vec<(TokenId, f32)>,
}

/// The log-softmax of a row.
pub struct Logprobs<'a> {
    logits: Cow<'a, [f32]>,
    highest: f32,
    log_total: f32,
    top: Vec<(TokenId, f32)>,
}

impl<'a> Logprobs<'a> {
    pub fn new(logits: impl Into<Cow<'a, [f32]>>, alternatives: usize) -> Result<Self, SamplingError> {
        let logits = logits.into();
        let highest = finite_highest(&logits)?;
        let log_total = libm::logf(scan::sum_of_exponentials(&logits, highest));
        let top = if alternatives == 0 { Vec::new() } else { scan::best(&logits, alternatives) };
        Ok(Self { logits, highest, log_total, top })
    }

    pub fn of(&self, token: TokenId) -> f32 {
        (self.logits[token as usize] - self.highest - self.log_total).max(FLOOR)
    }

    /// The first of the alternatives.
    pub fn best(&self) -> Option<(TokenId, f32)> {
        self.top.first().map(|&(token, _)| (token, self.of(token)))
    }

    pub fn score(&self, token: TokenId) -> Scored {
        let listed = self.top.iter().position(|&(other, _)| other == token);
        let betters = listed.unwrap_or_else(|| {
            scan::count_above(&self.logits, self.logits[token as usize]).max(self.top.len())
        });
        let top = self.top.iter().map(|&(token, _)| (token, self.of(token))).collect();
        Scored { logprob: self.of(token), rank: betters + 1, top }
    }
}

pub fn finite_highest(logits: &[f32]) -> Result<f32, SamplingError> {
    match scan::highest(logits) {
        BANNED => Err(SamplingError::NoValidToken),
        f32::INFINITY => Err(SamplingError::NotFinite),
        highest => Ok(highest),
    }
}

//! Checks the samplers that come from llama.cpp. Each is off at the values at which it is off there.

use super::context::Preparation;
use crate::generate::controls::SamplingControls;
use crate::generate::error::{Result, number, require, within};
use crate::sampling::{Boxed, Chain, Dry, DrySettings, ServedVocabulary, Xtc};

const MAX_BREAKERS: usize = 64;
const MAX_BREAKER_BYTES: usize = 64;

impl SamplingControls {
    pub(super) fn chain(&self) -> Result<Option<Chain>> {
        let top_n_sigma = number("top_n_sigma", self.top_n_sigma, -1.0, ..)?;
        let typical_p = number("typical_p", self.typical_p, 1.0, 0.0..)?;
        let probability = number("xtc_probability", self.xtc_probability, 0.0, ..=1.0)?;
        let threshold = number("xtc_threshold", self.xtc_threshold, 0.1, 0.0..=1.0)?;
        let chain = Chain {
            top_n_sigma: (top_n_sigma > 0.0).then_some(top_n_sigma),
            typical_p: (typical_p < 1.0).then_some(typical_p),
            xtc: (probability > 0.0 && threshold <= 0.5).then_some(Xtc { probability, threshold }),
        };
        Ok((chain != Chain::default()).then_some(chain))
    }

    pub(super) fn has_dry(&self) -> bool {
        self.dry_multiplier.is_some_and(|multiplier| multiplier != 0.0) && self.dry_penalty_last_n != Some(0)
    }

    pub(super) fn dry(&self, preparation: &mut Preparation) -> Result<Option<Boxed>> {
        let usual = DrySettings::default();
        let multiplier = number("dry_multiplier", self.dry_multiplier, 0.0, ..)?;
        let mut base = number("dry_base", self.dry_base, usual.base.into(), ..)?;
        let allowed_length = self.dry_allowed_length.unwrap_or(usual.allowed_length as i64);
        let allowed_length =
            within("dry_allowed_length", allowed_length, 0..=Dry::LONGEST_MATCH as i64)? as usize;
        let window = within("dry_penalty_last_n", self.dry_penalty_last_n.unwrap_or(-1), -1..)?;
        let breakers = self.dry_sequence_breakers.as_ref().unwrap_or(&usual.breakers);
        require!(
            breakers.len() <= MAX_BREAKERS
                && breakers.iter().all(|breaker| breaker.len() <= MAX_BREAKER_BYTES),
            "dry_sequence_breakers",
            "takes at most {MAX_BREAKERS} strings, of at most {MAX_BREAKER_BYTES} bytes each"
        );
        if !self.has_dry() {
            return Ok(None);
        }
        // llama.cpp's server takes the default for such a base.
        if base < 1.0 {
            preparation.ignore("dry_base");
            base = usual.base;
        }
        let breakers = breakers.iter().filter(|breaker| !breaker.is_empty()).cloned().collect();
        let window = window.try_into().unwrap_or(usual.window);
        let model = preparation.model;
        let vocabulary =
            ServedVocabulary { tokenizer: &model.tokenizer, size: model.vocab_size(), eos: &model.eos };
        Ok(Some(Boxed::new(Dry::with(
            DrySettings { multiplier, base, allowed_length, window, breakers },
            vocabulary,
        ))))
    }
}

use std::collections::HashMap;
use std::sync::Arc;

use crate::sampling::{History, LogitsProcessor, ProcessorArgs, ServedVocabulary, adjust};
use crate::text::{self, TokenId, Tokenizer};

const MAX_BREAKERS: usize = 32;

/// "Don't repeat yourself": penalises a token that would extend a repeat, the more the longer it is.
#[derive(Clone)]
pub struct Dry {
    settings: Arc<DrySettings>,
    /// For each token, whether a repeat may not run across it.
    is_breaker: Arc<[bool]>,
    /// Present if a breaker also counts where it is spread over several tokens.
    tokenizer: Option<Arc<Tokenizer>>,
}

pub struct DrySettings {
    pub multiplier: f32,
    pub base: f32,
    pub allowed_length: usize,
    /// How many of the latest tokens are searched.
    pub window: usize,
    /// None is empty.
    pub breakers: Vec<String>,
}

impl Default for DrySettings {
    fn default() -> Self {
        let breakers = ["\n", ":", "\"", "*"].map(str::to_owned).into();
        Self { multiplier: 0.8, base: 1.75, allowed_length: 2, window: usize::MAX, breakers }
    }
}

impl Dry {
    /// Longer repeats count as this long, which bounds the work for each earlier token.
    pub const LONGEST_MATCH: usize = 64;

    /// As the registered processor.
    pub fn new(args: &mut ProcessorArgs) -> Result<Self, String> {
        let usual = DrySettings::default();
        let multiplier = args.optional("multiplier")?.unwrap_or(usual.multiplier);
        let base = args.optional("base")?.unwrap_or(usual.base);
        let allowed_length = args.optional("allowed_length")?.unwrap_or(usual.allowed_length);
        let breakers = args.optional("sequence_breakers")?.unwrap_or(usual.breakers);
        if !(0.0..=1e3).contains(&multiplier) || !(1.0..=1e3).contains(&base) {
            return Err("`multiplier` must be from 0 to 1000, and `base` from 1 to 1000".to_owned());
        }
        if !(1..=Self::LONGEST_MATCH).contains(&allowed_length) {
            return Err(format!("`allowed_length` must be from 1 to {}", Self::LONGEST_MATCH));
        }
        if breakers.len() > MAX_BREAKERS || breakers.iter().any(String::is_empty) {
            return Err(format!(
                "`sequence_breakers` takes at most {MAX_BREAKERS} strings, none of them empty"
            ));
        }
        let settings = DrySettings { multiplier, base, allowed_length, breakers, ..usual };
        Ok(Self { tokenizer: None, ..Self::with(settings, args.vocabulary) })
    }

    /// As the `dry_*` fields.
    pub fn with(settings: DrySettings, ServedVocabulary { tokenizer, size, .. }: ServedVocabulary) -> Self {
        let has_breaker =
            |token| settings.breakers.iter().any(|it| text::contains(tokenizer.bytes(token), it));
        let is_breaker = tokenizer.ids().take(size).map(has_breaker).collect();
        Self { settings: Arc::new(settings), is_breaker, tokenizer: Some(Arc::clone(tokenizer)) }
    }

    fn breaks(&self, token: TokenId) -> bool {
        self.is_breaker.get(token as usize).copied().unwrap_or(false)
    }

    /// The latest tokens, back to a breaker.
    fn ending<'a>(&self, tokens: &'a [TokenId]) -> &'a [TokenId] {
        let unbroken =
            tokens.iter().rev().take(Self::LONGEST_MATCH).take_while(|&&token| !self.breaks(token));
        let mut start = tokens.len() - unbroken.count();
        if let Some(tokenizer) = &self.tokenizer {
            let breakers = &self.settings.breakers;
            let reach = breakers.iter().map(String::len).max().unwrap_or(0);
            let mut text = Vec::new();
            for (index, &token) in tokens.iter().enumerate().skip(start.saturating_sub(reach)) {
                let known = text.len();
                text.extend_from_slice(tokenizer.bytes(token));
                if breakers.iter().any(|it| text::contains(&text[(known + 1).saturating_sub(it.len())..], it))
                {
                    start = start.max(index + 1);
                }
            }
        }
        &tokens[start..]
    }
}

impl LogitsProcessor for Dry {
    fn apply(&mut self, logits: &mut [f32], history: History) {
        let DrySettings { multiplier, base, allowed_length, window, .. } = *self.settings;
        let tokens = &history.tokens()[history.tokens().len().saturating_sub(window)..];
        let ending = self.ending(tokens);
        let mut longest = HashMap::<TokenId, usize>::new();
        for (position, &next) in tokens.iter().enumerate().skip(1) {
            let length = tokens[..position]
                .iter()
                .rev()
                .zip(ending.iter().rev())
                .take_while(|(earlier, latest)| earlier == latest)
                .count();
            if length >= allowed_length && !self.breaks(next) {
                let longest = longest.entry(next).or_default();
                *longest = length.max(*longest);
            }
        }
        for (token, length) in longest {
            let penalty =
                f64::from(multiplier) * libm::pow(f64::from(base), (length - allowed_length) as f64);
            adjust(&mut logits[token as usize], |logit| logit - penalty);
        }
    }
}

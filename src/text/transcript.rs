//! Turns one choice's tokens into text, finds where it ends, and watches it for banned phrases and loops.

use std::sync::Arc;

use super::{
    Channels, OnLoop, PhraseMatcher, Phrases, Repeats, StopMatcher, StopStrings, TokenId, Tokenizer,
    Utf8Decoder, contains, first_marker,
};

/// A request's rules for which tokens show in the text and what ends it.
pub struct TextRules {
    pub tokenizer: Arc<Tokenizer>,
    pub skip_special_tokens: bool,
    /// Special tokens that show all the same, because the text will be parsed for them.
    pub markers: Vec<TokenId>,
    pub eos: Vec<TokenId>,
    pub ignore_eos: bool,
    pub stop_tokens: Vec<TokenId>,
    pub stop_strings: StopStrings,
    pub include_stop: bool,
    /// Their markers and headers are not searched for stop strings, since the client never sees them.
    pub channels: Option<&'static Channels>,
    pub banned: Phrases,
    pub on_loop: OnLoop,
    /// A loop does not end a text that has fewer tokens.
    pub min_tokens: usize,
}

/// What ended a text.
#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    /// An EOS token, or the end of a grammar.
    Natural,
    Token(TokenId),
    String(String),
    Loop,
}

impl TextRules {
    /// No stops but EOS, and special tokens left out.
    pub fn new(tokenizer: Arc<Tokenizer>, eos: Vec<TokenId>) -> Self {
        Self {
            tokenizer,
            skip_special_tokens: true,
            markers: Vec::new(),
            eos,
            ignore_eos: false,
            stop_tokens: Vec::new(),
            stop_strings: StopStrings::default(),
            include_stop: false,
            channels: None,
            banned: Phrases::default(),
            on_loop: OnLoop::Continue,
            min_tokens: 0,
        }
    }

    /// What the token adds to the text.
    pub fn bytes(&self, token: TokenId) -> &[u8] {
        let is_hidden =
            self.skip_special_tokens && self.tokenizer.is_special(token) && !self.markers.contains(&token);
        if is_hidden { &[] } else { self.tokenizer.bytes(token) }
    }

    /// Every token that ends the text by itself.
    pub fn ending_tokens(&self) -> Vec<TokenId> {
        let spelled = self.tokenizer.ids().filter(|&token| self.spelled_stop(token).is_some());
        let eos = self.eos.iter().filter(|_| !self.ignore_eos);
        eos.chain(&self.stop_tokens).copied().chain(spelled).collect()
    }

    fn spelled_stop(&self, token: TokenId) -> Option<&str> {
        let spelling = self.tokenizer.is_special(token).then(|| self.tokenizer.bytes(token))?;
        self.stop_strings.iter().find(|stop| stop.as_bytes() == spelling)
    }

    /// The stop that this token is, and the text that `include_stop` keeps of it.
    fn stop_at(&self, token: TokenId) -> Option<(Stop, &[u8])> {
        if let Some(stop) = self.spelled_stop(token) {
            Some((Stop::String(stop.to_owned()), stop.as_bytes()))
        } else if !self.ignore_eos && self.eos.contains(&token) {
            Some((Stop::Natural, self.bytes(token)))
        } else {
            self.stop_tokens.contains(&token).then(|| (Stop::Token(token), self.bytes(token)))
        }
    }
}

#[derive(Clone)]
pub struct Transcript {
    rules: Arc<TextRules>,
    matcher: StopMatcher,
    /// Bytes that may be the start of a stop string.
    held: Vec<u8>,
    decoder: Utf8Decoder,
    in_header: bool,
    /// How many of the next token's bytes the prompt has already, under token healing.
    pub overlap: usize,
    pub phrases: PhraseMatcher,
    /// Absent if loops are left alone.
    pub repeats: Option<Repeats>,
}

impl Transcript {
    pub fn new(rules: Arc<TextRules>) -> Self {
        Self {
            matcher: rules.stop_strings.matcher(),
            phrases: rules.banned.matcher(),
            repeats: (rules.on_loop != OnLoop::Continue).then(Repeats::default),
            overlap: 0,
            rules,
            held: Vec::new(),
            decoder: Utf8Decoder::default(),
            in_header: false,
        }
    }

    pub fn rules(&self) -> &TextRules {
        &self.rules
    }

    /// The text that is now certain, and the stop if the token ends the text.
    /// Unless the text `may_end` here, an ending token counts as text.
    pub fn push(&mut self, token: TokenId, may_end: bool) -> (String, Option<Stop>) {
        let rules = Arc::clone(&self.rules);
        let ending = rules.stop_at(token).filter(|_| may_end);
        let bytes = match &ending {
            Some((_, bytes)) if rules.include_stop => bytes,
            Some(_) => &[][..],
            None => &rules.bytes(token)[std::mem::take(&mut self.overlap)..],
        };
        let is_channel_marker =
            |channels: &&Channels| channels.markers.iter().any(|it| it.as_bytes() == bytes);
        let header = rules.channels.filter(|channels| self.in_header || is_channel_marker(channels));
        let words = if header.is_some() || rules.markers.contains(&token) { &[] } else { bytes };
        self.phrases.push(words);
        if let Some(repeats) = &mut self.repeats {
            // The answer may well say again what the reasoning did.
            let closer = first_marker(rules.tokenizer.reasoning_markers[1]);
            repeats.push(token, words, rules.tokenizer.bytes(token) == closer.as_bytes());
        }

        if let Some((stop, _)) = ending {
            self.held.extend_from_slice(bytes);
            return (self.finish(), Some(stop));
        }
        if let Some(channels) = header {
            self.in_header = !channels.text_starts.iter().any(|start| contains(bytes, start));
            self.matcher = self.rules.stop_strings.matcher();
            self.held.extend_from_slice(bytes);
            return (self.decoder.push(&std::mem::take(&mut self.held)), None);
        }
        if let Some((stop, read)) = self.matcher.push(bytes) {
            let stop = stop.to_owned();
            self.held.extend_from_slice(&bytes[..read]);
            if !self.rules.include_stop {
                self.held.truncate(self.held.len() - stop.len());
            }
            return (self.finish(), Some(Stop::String(stop)));
        }
        self.held.extend_from_slice(bytes);
        let certain = self.held.drain(..self.held.len() - self.matcher.undecided());
        (self.decoder.push(certain.as_slice()), None)
    }

    /// Whether the text has run into a loop, and is long enough to end for that.
    pub fn may_end_in_loop(&self) -> bool {
        self.repeats.as_ref().is_some_and(|it| it.is_loop() && it.tokens() >= self.rules.min_tokens)
    }

    /// The text of these tokens, were they to come next.
    pub fn spell(&self, tokens: &[TokenId]) -> String {
        let bytes = tokens.iter().flat_map(|&token| self.rules.bytes(token)).skip(self.overlap);
        String::from_utf8_lossy(&Vec::from_iter(bytes.copied())).into_owned()
    }

    /// Whatever was held back.
    pub fn finish(&mut self) -> String {
        self.phrases.finish();
        self.decoder.push(&std::mem::take(&mut self.held)) + &self.decoder.finish()
    }
}

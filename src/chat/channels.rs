//! Splits a reply that is written in channels into reasoning, answer and call, however the text arrives.
//!
//! A reply without tools or a constraint has no mask, so this takes any text, and gives out no marker.

use super::reasoning::Split;
use crate::grammar::Reasoning;
use crate::text::{Channels, Headers};

#[derive(Clone)]
pub struct ChannelSplitter {
    channels: &'static Channels,
    state: State,
    /// A header so far, or text that may yet turn out to be a marker.
    held: String,
    has_answered: bool,
    /// Whether an answer is given out exactly as it matched its constraint.
    is_exact: bool,
    /// Whether a message for a tool is a call. If no tool is on offer, it counts as reasoning.
    pub reads_calls: bool,
    /// SentencePiece starts a text with a space that is not part of it.
    pub drops_first_space: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Start,
    Header,
    Reasoning,
    /// Whitespace after reasoning, which is not part of the answer.
    Gap,
    Answer,
    /// These two last to the end of the reply, and a marker's spelling in them is data.
    ExactAnswer,
    Call,
}

impl ChannelSplitter {
    pub fn new(reasoning: Reasoning, channels: &'static Channels, is_exact: bool) -> Self {
        let state = match reasoning {
            Reasoning::Open => State::Reasoning,
            Reasoning::Optional => State::Start,
            Reasoning::Off if is_exact => State::ExactAnswer,
            Reasoning::Off => State::Answer,
        };
        let held = String::new();
        Self {
            channels,
            state,
            held,
            has_answered: false,
            is_exact,
            reads_calls: false,
            drops_first_space: false,
        }
    }

    pub fn is_in_reasoning(&self) -> bool {
        self.state == State::Reasoning
    }

    pub fn push(&mut self, text: &str) -> Split {
        let text = std::mem::take(&mut self.held) + text;
        let (mut text, mut split) = (text.as_str(), Split::default());
        while let Some(next) = self.step(&mut text, &mut split) {
            self.state = next;
        }
        self.held = text.to_owned();
        split
    }

    /// What was held back. In a reply that was `cut_short`, more than a lone `<` is taken for a marker.
    pub fn finish(&mut self, cut_short: bool) -> Split {
        let held = std::mem::take(&mut self.held);
        let is_marker = self.markers().any(|marker| held.starts_with(marker)) || cut_short && held.len() > 1;
        match self.state {
            State::Start if !cut_short => Split { rest: held, ..Split::default() },
            State::Reasoning if !is_marker => Split { reasoning: held, ..Split::default() },
            State::Answer if !is_marker => Split { rest: held, ..Split::default() },
            _ => Split::default(),
        }
    }

    /// Reads as far as this state goes. Returns the next one, unless more text is needed first.
    fn step(&mut self, text: &mut &str, split: &mut Split) -> Option<State> {
        let channels = self.channels;
        match (self.state, &channels.headers) {
            (State::Start, Some(headers)) => {
                let starts = || channels.openers.iter().chain([&headers.recipient]);
                if starts().any(|start| text.starts_with(start)) {
                    return Some(State::Header);
                }
                starts().all(|start| !start.starts_with(*text)).then_some(State::Answer)
            }
            (State::Start, None) => (!text.is_empty()).then(|| {
                *text = text.strip_prefix(' ').filter(|_| self.drops_first_space).unwrap_or(text);
                State::Answer
            }),
            (State::Header, headers) => self.read_header(headers.as_ref()?, text, split),
            (State::Gap, _) => {
                *text = text.trim_ascii_start();
                (!text.is_empty()).then_some(State::Answer)
            }
            (State::Reasoning | State::Answer, _) => self.read_words(text, split),
            (State::ExactAnswer, _) => {
                split.rest += std::mem::take(text);
                None
            }
            (State::Call, _) => {
                split.call += std::mem::take(text);
                None
            }
        }
    }

    fn read_header(&self, headers: &Headers, text: &mut &str, split: &mut Split) -> Option<State> {
        let (header, body) = text.split_once(headers.end)?;
        let is_for_tool = header
            .split(headers.recipient)
            .skip(1)
            .any(|name| name.split([' ', '<']).next() != Some(headers.own_name));
        if is_for_tool && self.reads_calls {
            *text = text.strip_prefix(headers.role).unwrap_or(text);
            return Some(State::Call);
        }
        *text = body;
        let channel = &header[header.rfind(headers.channel).unwrap_or(0)..];
        if is_for_tool || channel.starts_with(self.channels.thought[0].trim_end_matches(headers.end)) {
            return Some(State::Reasoning);
        }
        // Each message for the user is a paragraph.
        split.rest += if self.has_answered { "\n\n" } else { "" };
        Some(if self.is_exact { State::ExactAnswer } else { State::Answer })
    }

    fn read_words(&mut self, text: &mut &str, split: &mut Split) -> Option<State> {
        let (len, marker) = self.next_marker(text);
        let (words, is_reasoning) = (&text[..len], self.state == State::Reasoning);
        *(if is_reasoning { &mut split.reasoning } else { &mut split.rest }) += words;
        self.has_answered |= !is_reasoning && !words.is_empty();
        *text = &text[len..];
        let (marker, channels) = (marker?, self.channels);
        if channels.openers.contains(&marker) && channels.has_headers() {
            return Some(State::Header);
        }
        *text = &text[marker.len()..];
        Some(match marker {
            _ if channels.openers.contains(&marker) => State::Reasoning,
            _ if marker == channels.closer && is_reasoning => State::Gap,
            _ => self.state,
        })
    }

    /// The length of the text that is sure to be words, and the longest marker after them, once that is known.
    fn next_marker(&self, text: &str) -> (usize, Option<&'static str>) {
        for (start, _) in text.match_indices('<') {
            let rest = &text[start..];
            if self.markers().any(|marker| marker.len() > rest.len() && marker.starts_with(rest)) {
                return (start, None);
            }
            let found = self.markers().filter(|marker| rest.starts_with(marker)).max_by_key(|it| it.len());
            if found.is_some() {
                return (start, found);
            }
        }
        (text.len(), None)
    }

    fn markers(&self) -> impl Iterator<Item = &'static str> + use<> {
        let Channels { markers, endings, openers, .. } = self.channels;
        markers.iter().chain(*endings).chain(*openers).copied()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]
        #[test]
        fn any_text_gives_no_marker_and_the_same_parts_however_it_arrives(
            is_harmony: bool,
            picks in prop::collection::vec(any::<prop::sample::Index>(), 0..14),
            cut_short: bool,
        ) {
            let channels = if is_harmony { Channels::HARMONY } else { Channels::GEMMA_4 };
            let words = ["analysis", "final", "thought", "assistant", " to=", "\n", " ", "<", "雨"];
            let pieces = [channels.markers, channels.endings, &channels.thought, &words].concat();
            let text = String::from_iter(picks.iter().map(|pick| *pick.get(&pieces)));
            let read = |texts: Vec<&str>| {
                let mut splitter = ChannelSplitter::new(Reasoning::Optional, channels, false);
                let mut splits = Vec::from_iter(texts.into_iter().map(|text| splitter.push(text)));
                splits.push(splitter.finish(cut_short));
                splits.into_iter().map(|it| (it.reasoning, it.rest)).unzip::<_, _, String, String>()
            };
            let (reasoning, rest) = read(vec![&text]);
            prop_assert!(!reasoning.contains('|') && !rest.contains('|'), "{reasoning:?} {rest:?}");
            prop_assert_eq!(read(text.split_inclusive(|_| true).collect()), (reasoning, rest));
        }
    }
}

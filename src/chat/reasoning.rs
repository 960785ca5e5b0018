//! Splits a reply into its leading reasoning and the rest, however the text arrives.

use crate::grammar::Reasoning;
use crate::text::{REASONING_MARKERS, first_marker, partial_marker_len};

/// The openers and closers that models put around their reasoning.
const KNOWN_MARKERS: [[&str; 2]; 5] = [
    REASONING_MARKERS,
    ["[THINK]", "[/THINK]"],
    ["<seed:think>", "</seed:think>"],
    ["<|START_THINKING|>", "<|END_THINKING|>"],
    ["<|inner_prefix|>", "<|inner_suffix|>"],
];

/// The pair that a chat template uses. Some only look for the closer, to drop what comes before it.
pub fn markers_in(template_source: &str) -> Option<[&'static str; 2]> {
    KNOWN_MARKERS.into_iter().find(|[_, closer]| template_source.contains(closer))
}

#[derive(Debug, Default, PartialEq)]
pub struct Split {
    pub reasoning: String,
    pub rest: String,
    /// A call that is a message of its own.
    pub call: String,
}

#[derive(Clone)]
pub struct ReasoningSplitter {
    markers: [&'static str; 2],
    state: State,
    /// Text that may yet turn out to be a marker.
    held: String,
    /// SentencePiece starts a text with a space that is not part of it.
    pub drops_first_space: bool,
    /// Whether the answer is given out exactly as it matched its constraint.
    pub is_exact: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Start,
    Reasoning,
    /// Templates set the answer off with whitespace, which is not part of it.
    Gap,
    Rest,
}

impl ReasoningSplitter {
    pub fn new(reasoning: Reasoning, markers: [&'static str; 2]) -> Self {
        let state = match reasoning {
            Reasoning::Open => State::Reasoning,
            Reasoning::Optional => State::Start,
            Reasoning::Off => State::Rest,
        };
        Self { markers, state, held: String::new(), drops_first_space: false, is_exact: false }
    }

    pub fn is_in_reasoning(&self) -> bool {
        self.state == State::Reasoning
    }

    pub fn push(&mut self, text: &str) -> Split {
        let [opener, closer] = self.markers;
        let text = std::mem::take(&mut self.held) + text;
        let (mut text, mut split) = (text.as_str(), Split::default());
        if self.state == State::Start {
            if let Some(rest) = text.strip_prefix(opener) {
                (self.state, text) = (State::Reasoning, rest);
            } else if !opener.starts_with(text) {
                self.state = State::Rest;
                text = text.strip_prefix(' ').filter(|_| self.drops_first_space).unwrap_or(text);
            }
        }
        if self.state == State::Reasoning {
            let reasoning;
            if let Some(parts) = text.split_once(closer) {
                (self.state, (reasoning, text)) = (State::Gap, parts);
            } else {
                (reasoning, text) = text.split_at(text.len() - partial_marker_len(text, closer));
            }
            split.reasoning = reasoning.to_owned();
        }
        if self.state == State::Gap {
            text = text.trim_ascii_start();
            // After a tool's result, SmolLM3 often closes its reasoning twice.
            while let Some(rest) = text.strip_prefix(closer).filter(|_| !self.is_exact) {
                text = rest.trim_ascii_start();
            }
            let is_undecided = text.is_empty() || !self.is_exact && closer.starts_with(text);
            self.state = if is_undecided { State::Gap } else { State::Rest };
        }
        *(if self.state == State::Rest { &mut split.rest } else { &mut self.held }) = text.to_owned();
        split
    }

    /// What was held back. Where a stop string cut the text, `stop` is that string: the start of a
    /// marker that it went on with is dropped.
    pub fn finish(&mut self, stop: Option<&str>) -> Split {
        let [opener, closer] = self.markers;
        let held = std::mem::take(&mut self.held);
        let rest_of_marker = &(if self.state == State::Start { opener } else { closer })[held.len()..];
        let is_cut =
            stop.is_some_and(|stop| stop.starts_with(rest_of_marker) || rest_of_marker.starts_with(stop));
        if is_cut || held.starts_with(first_marker(opener)) {
            Split::default()
        } else if self.state == State::Reasoning {
            Split { reasoning: held, ..Split::default() }
        } else {
            Split { rest: held, ..Split::default() }
        }
    }
}

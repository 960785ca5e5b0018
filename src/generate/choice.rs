//! Splits one choice's text into reasoning, text and tool calls, as it arrives.

use super::event::{Delta, Finish, Withdrawn};
use crate::chat::tools::{CallParser, Piece, ToolFormat};
use crate::chat::{ChannelSplitter, ReasoningSplitter, Split};
use crate::engine::{self, Output, Withdrawal};
use crate::text::Stop;

/// Takes the reasoning out of a reply.
#[derive(Clone)]
pub enum Splitter {
    Leading(ReasoningSplitter),
    Channels(ChannelSplitter),
}

/// It reads the text in the way that the request's guide constrains it. Each choice takes a clone.
#[derive(Clone)]
pub struct ChoiceReader {
    reasoning: Splitter,
    calls: Option<(CallParser, &'static ToolFormat)>,
    calls_opened: usize,
    calls_closed: usize,
    pub tokens: usize,
    pub reasoning_tokens: usize,
    pub reports_withdrawn: bool,
    /// How many were given out of the answer, and of the reasoning.
    characters: [usize; 2],
}

impl ChoiceReader {
    pub fn new(reasoning: Splitter, calls: Option<(CallParser, &'static ToolFormat)>) -> Self {
        Self {
            reasoning,
            calls,
            calls_opened: 0,
            calls_closed: 0,
            tokens: 0,
            reasoning_tokens: 0,
            reports_withdrawn: false,
            characters: [0; 2],
        }
    }

    pub fn read(&mut self, Output { withdrawn, token, score, text, finish }: Output) -> Vec<Delta> {
        let withdrawn = withdrawn.into_iter().filter(|_| self.reports_withdrawn);
        let mut deltas = Vec::from_iter(withdrawn.map(|withdrawal| self.place(withdrawal)));
        deltas.extend(token.map(|id| Delta::Token { id, score }));
        self.tokens += usize::from(token.is_some());
        let split = match &mut self.reasoning {
            Splitter::Leading(splitter) => splitter.push(&text),
            Splitter::Channels(splitter) => splitter.push(&text),
        };
        self.add_split(split, &mut deltas);
        if let Some(finish) = finish {
            self.finish(finish, &mut deltas);
        }
        for delta in &deltas {
            if let Delta::Text(text) | Delta::Reasoning(text) = delta {
                self.characters[usize::from(matches!(delta, Delta::Reasoning(_)))] += text.chars().count();
            }
        }
        deltas
    }

    fn place(&self, Withdrawal { text, cause }: Withdrawal) -> Delta {
        let is_reasoning = match &self.reasoning {
            Splitter::Leading(splitter) => splitter.is_in_reasoning(),
            Splitter::Channels(splitter) => splitter.is_in_reasoning(),
        };
        let offset = self.characters[usize::from(is_reasoning)];
        Delta::Withdrawn(Withdrawn { text, reason: cause, is_reasoning, offset })
    }

    /// Gives out the text that was held back because it might have been the start of a marker.
    fn finish(&mut self, finish: engine::Finish, deltas: &mut Vec<Delta>) {
        let stop_string = match &finish {
            engine::Finish::Stop(Stop::String(stop)) => Some(stop.as_str()),
            _ => None,
        };
        let is_cut_short = stop_string.is_some()
            || matches!(finish, engine::Finish::Length | engine::Finish::Stop(Stop::Loop));
        let split = match &mut self.reasoning {
            Splitter::Leading(splitter) => splitter.finish(stop_string),
            Splitter::Channels(splitter) => splitter.finish(is_cut_short),
        };
        self.add_split(split, deltas);
        let held = self.calls.as_mut().map(|(parser, _)| parser.finish(is_cut_short));
        self.add_pieces(held.unwrap_or_default(), deltas);

        let has_called = self.calls_closed > 0 && self.calls_closed == self.calls_opened;
        deltas.push(Delta::Finish(match finish {
            engine::Finish::Stop(stop) if has_called => Finish::Calls(stop),
            engine::Finish::Stop(stop) => Finish::Stop(stop),
            engine::Finish::Length => Finish::Length,
        }));
    }

    fn add_split(&mut self, Split { reasoning, rest, call }: Split, deltas: &mut Vec<Delta>) {
        if !reasoning.is_empty() {
            self.reasoning_tokens = self.tokens;
            deltas.push(Delta::Reasoning(reasoning));
        }
        let has_calls_in_text = self.calls.as_ref().is_some_and(|(_, format)| !format.has_own_message());
        let (text, to_parse) = if has_calls_in_text { (String::new(), rest) } else { (rest, call) };
        deltas.extend((!text.is_empty()).then_some(Delta::Text(text)));
        let pieces = self.calls.as_mut().map(|(parser, _)| parser.push(&to_parse));
        self.add_pieces(pieces.unwrap_or_default(), deltas);
    }

    fn add_pieces(&mut self, pieces: Vec<Piece>, deltas: &mut Vec<Delta>) {
        let Some((_, format)) = &self.calls else { return };
        for piece in pieces {
            match piece {
                Piece::Content(text) => deltas.push(Delta::Text(text)),
                Piece::CallStart { name } => {
                    self.calls_opened += 1;
                    deltas.push(Delta::CallStart { id: format.call_id(&mut rand::rng()), name });
                }
                Piece::Arguments(arguments) => deltas.push(Delta::CallArguments(arguments)),
                Piece::CallEnd => self.calls_closed += 1,
            }
        }
    }
}

//! What a stream gives.

use crate::generate::{self, Delta, Usage};

/// Something new in a reply. `choice` counts from 0, and is always 0 unless `output.n` is above 1.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Event {
    /// A generated token. It comes before the text that it makes certain, which may be none.
    #[non_exhaustive]
    Token { choice: usize, token: Token },
    /// More of the model's reasoning.
    #[non_exhaustive]
    Reasoning { choice: usize, text: String },
    /// More of the answer.
    #[non_exhaustive]
    Text { choice: usize, text: String },
    /// The start of a call to the tool `name`.
    #[non_exhaustive]
    CallStart { choice: usize, id: String, name: String },
    /// More of the latest call's arguments, as JSON text.
    #[non_exhaustive]
    CallArguments { choice: usize, text: String },
    /// The last event of a choice.
    #[non_exhaustive]
    Finish { choice: usize, finish: Finish },
    /// The totals, as the last event of a request that did not fail.
    Usage(Usage),
}

/// A generated token.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Token {
    /// Its id in the vocabulary.
    pub id: u32,
    /// Present if the request asked for logprobs.
    pub logprob: Option<f32>,
    /// The likeliest tokens of its position, best first, each with its logprob.
    pub alternatives: Vec<(u32, f32)>,
}

/// Why a choice ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model ended its text, or wrote a stop string or a stop token.
    #[default]
    Stop,
    /// It stopped after making calls, all of them complete.
    ToolCalls,
    /// It reached `output.max_tokens`, or the end of the context.
    Length,
}

impl Event {
    /// Absent for the events that only a server needs.
    pub(crate) fn from_core(event: &generate::Event) -> Option<Self> {
        let (choice, delta) = match event {
            generate::Event::Choice { index, delta } => (*index, delta),
            generate::Event::Progress(_) | generate::Event::Offer(_) => return None,
            generate::Event::Usage(usage) => return Some(Self::Usage(*usage)),
        };
        Some(match delta {
            Delta::Start(_) | Delta::Withdrawn(_) => return None,
            Delta::Token { id, score } => {
                let (logprob, alternatives) =
                    score.as_ref().map(|score| (score.logprob, score.top.clone())).unzip();
                let token = Token { id: *id, logprob, alternatives: alternatives.unwrap_or_default() };
                Self::Token { choice, token }
            }
            Delta::Reasoning(text) => Self::Reasoning { choice, text: text.clone() },
            Delta::Text(text) => Self::Text { choice, text: text.clone() },
            Delta::CallStart { id, name } => Self::CallStart { choice, id: id.clone(), name: name.clone() },
            Delta::CallArguments(text) => Self::CallArguments { choice, text: text.clone() },
            Delta::Finish(finish) => {
                let finish = match finish {
                    generate::Finish::Stop(_) => Finish::Stop,
                    generate::Finish::Calls(_) => Finish::ToolCalls,
                    generate::Finish::Length => Finish::Length,
                };
                Self::Finish { choice, finish }
            }
        })
    }
}

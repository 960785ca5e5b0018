//! A whole reply, gathered from its events.

use super::event::{Event, Finish, Token};
use super::message::{Message, ToolCall};
use crate::generate::Usage;

/// The whole answer to a request.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reply {
    /// One, unless `output.n` asked for more.
    pub choices: Vec<Choice>,
    /// The token counts.
    pub usage: Usage,
    /// The parts of the request that had no effect.
    pub ignored: Vec<String>,
    /// The seed that gives this reply again, also if the request had none.
    pub seed: i64,
}

/// One of a reply's answers.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Choice {
    /// The answer, without reasoning and calls.
    pub text: String,
    /// What the model thought before it answered.
    pub reasoning: String,
    /// The calls that it made, in order.
    pub calls: Vec<ToolCall>,
    /// Every token that it generated.
    pub tokens: Vec<Token>,
    /// Why it ended.
    pub finish: Finish,
}

impl Reply {
    /// The text of the first choice.
    pub fn text(&self) -> &str {
        self.choices.first().map_or("", |choice| &choice.text)
    }

    pub(crate) fn add(&mut self, event: Event) {
        match event {
            Event::Token { choice, token } => self.choice(choice).tokens.push(token),
            Event::Reasoning { choice, text } => self.choice(choice).reasoning += &text,
            Event::Text { choice, text } => self.choice(choice).text += &text,
            Event::CallStart { choice, id, name } => {
                self.choice(choice).calls.push(ToolCall { id, name, arguments: String::new() });
            }
            Event::CallArguments { choice, text } => {
                if let Some(call) = self.choice(choice).calls.last_mut() {
                    call.arguments += &text;
                }
            }
            Event::Finish { choice, finish } => self.choice(choice).finish = finish,
            Event::Usage(usage) => self.usage = usage,
        }
    }

    fn choice(&mut self, index: usize) -> &mut Choice {
        self.choices.resize_with(self.choices.len().max(index + 1), Choice::default);
        &mut self.choices[index]
    }
}

/// The model's turn, to go on with the conversation.
impl From<Choice> for Message {
    fn from(Choice { text, reasoning, calls, .. }: Choice) -> Self {
        let mut message = Self::assistant(text);
        (message.reasoning, message.calls) = (Some(reasoning).filter(|text| !text.is_empty()), calls);
        message
    }
}

//! What a program asks of a model.

use std::fmt;

use serde_json::{Map, Value};

use super::error::Error;
use super::message::{Message, Tool};
use crate::chat::{Conversation, tools};
use crate::generate::{self, Chat, FieldNames, Input, OutputControls, SamplingControls, Text, random_id};
use crate::grammar::{self, JsonOptions};
use crate::sampling::{Boxed, Invocation, LogitsProcessor};

/// A model with no turns may never stop.
pub(crate) const DEFAULT_TEXT_TOKENS: usize = 256;

/// A prompt, and how to answer it. Start from [`Request::chat`] or [`Request::text`], and set its fields.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    pub(crate) prompt: Prompt,
    /// How each token is chosen.
    pub sampling: SamplingControls,
    /// How many choices are written, and where they end.
    pub output: OutputControls,
    /// The form that the answer must have.
    pub constraint: Option<Constraint>,
    /// Steers the constraint or a call to its close within `output.max_tokens`.
    pub finish_in_budget: bool,
    /// The functions that the model may call, in a chat.
    pub tools: Vec<Tool>,
    /// Whether it must call one.
    pub tool_choice: ToolChoice,
    /// Further variables for the chat template, such as `enable_thinking`.
    pub template_variables: Map<String, Value>,
    /// Gives each token's logprob, with this many alternatives; 20 at most.
    pub logprobs: Option<usize>,
    pub(crate) processors: Vec<Boxed>,
}

#[derive(Clone, Debug)]
pub(crate) enum Prompt {
    Text(String),
    Chat(Vec<Message>),
}

/// What the whole answer must be.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Constraint {
    /// JSON that fits this JSON Schema.
    JsonSchema(Value),
    /// A match of this regex.
    Regex(String),
    /// One of these.
    Choice(Vec<String>),
    /// A text that fits this Lark or GBNF grammar.
    Grammar(String),
}

/// Whether the model calls a tool.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It sees the tools, and answers in text.
    None,
    /// It must call at least one.
    Required,
    /// It must call the one with this name.
    Named(String),
}

impl Request {
    /// Answers a conversation. Without `output.max_tokens`, the answer may run to the end of the context.
    pub fn chat(messages: impl IntoIterator<Item = Message>) -> Self {
        Self::new(Prompt::Chat(messages.into_iter().collect()))
    }

    /// Continues a text, with no chat template. Without `output.max_tokens`, it writes at most 256 tokens.
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Prompt::Text(text.into()))
    }

    /// Runs a processor of your own on the logits of each token. Each choice gets a clone of it.
    pub fn add_processor(&mut self, processor: impl LogitsProcessor) {
        self.processors.push(Boxed::new(processor));
    }

    /// Runs a built-in processor, such as `dry` or `no_repeat_ngram`, with these arguments.
    pub fn add_builtin_processor<'a>(
        &mut self,
        name: &str,
        arguments: impl IntoIterator<Item = (&'a str, Value)>,
    ) {
        let kwargs = arguments.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        let invocation = Invocation { name: name.to_owned(), args: Vec::new(), kwargs };
        self.sampling.logits_processors.get_or_insert_default().push(invocation);
    }

    fn new(prompt: Prompt) -> Self {
        Self {
            prompt,
            sampling: SamplingControls::default(),
            output: OutputControls::default(),
            constraint: None,
            finish_in_budget: false,
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            template_variables: Map::new(),
            logprobs: None,
            processors: Vec::new(),
        }
    }

    pub(crate) fn into_core(self) -> Result<(generate::Request, FieldNames), Error> {
        // No `..` here: a field that is declared and not used must not compile quietly.
        let Self {
            prompt,
            sampling,
            output,
            constraint,
            finish_in_budget,
            tools,
            tool_choice,
            template_variables,
            logprobs,
            processors,
        } = self;
        let (name, input, default_tokens) = match prompt {
            Prompt::Chat(messages) => {
                ("messages", Input::Chat(chat(messages, tools, tool_choice, template_variables)?), None)
            }
            Prompt::Text(text) => {
                let for_chats = [
                    ("tools", !tools.is_empty()),
                    ("tool_choice", tool_choice != ToolChoice::Auto),
                    ("template_variables", !template_variables.is_empty()),
                ];
                if let Some((name, _)) = for_chats.into_iter().find(|&(_, is_set)| is_set) {
                    return Err(Error::invalid(name, "needs a chat; start from `Request::chat`"));
                }
                (
                    "prompt",
                    Input::Text(Text { texts: vec![text], ..Text::default() }),
                    Some(DEFAULT_TEXT_TOKENS),
                )
            }
        };
        let request = generate::Request {
            sampling,
            output,
            processors,
            constraint: constraint.map(Constraint::into_core),
            finish_in_budget,
            default_tokens,
            logprobs: logprobs.map(|count| count.try_into().unwrap_or(i64::MAX)),
            ..generate::Request::new(random_id(), input)
        };
        Ok((request, FieldNames::new(name)))
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, output: &mut fmt::Formatter) -> fmt::Result {
        output.debug_struct("Request").field("prompt", &self.prompt).finish_non_exhaustive()
    }
}

fn chat(
    messages: Vec<Message>,
    tools: Vec<Tool>,
    choice: ToolChoice,
    variables: Map<String, Value>,
) -> Result<Chat, Error> {
    let mut images = Vec::new();
    let messages = messages.into_iter().map(|message| message.into_core(&mut images)).collect();
    let functions = tools.into_iter().map(Tool::into_core).collect::<Result<_, _>>();
    Ok(Chat {
        images,
        functions: functions.map_err(|error| Error::invalid("tools", error))?,
        tool_choice: match choice {
            ToolChoice::Auto => Some(tools::ToolChoice::Auto),
            ToolChoice::None => None,
            ToolChoice::Required => Some(tools::ToolChoice::Required),
            ToolChoice::Named(name) => Some(tools::ToolChoice::Named(name)),
        },
        ..Chat::new(Conversation { messages, variables, ..Conversation::default() })
    })
}

impl Constraint {
    fn into_core(self) -> grammar::Constraint {
        match self {
            Self::JsonSchema(schema) => {
                grammar::Constraint::JsonSchema { schema, options: JsonOptions::default() }
            }
            Self::Regex(regex) => grammar::Constraint::Regex(regex),
            Self::Choice(choices) => grammar::Constraint::Choice(choices),
            Self::Grammar(grammar) => grammar::Constraint::Grammar(grammar),
        }
    }
}

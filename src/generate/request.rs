//! What a client asks for, in no dialect's terms. Nothing here has been checked against a model yet.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::controls::{OutputControls, SamplingControls};
use super::images::Image;
use super::models::KeepAlive;
use super::transfer::Transfer;
use crate::chat::tools::{Tool, ToolChoice};
use crate::chat::{Conversation, Ending};
use crate::grammar::Constraint;
use crate::sampling::{Boxed, random_seed};

pub struct Request {
    /// Names the request in the log.
    pub id: String,
    pub input: Input,
    pub sampling: SamplingControls,
    pub output: OutputControls,
    /// For when `output` has none. It is drawn early, since a stream may begin before it is prepared.
    pub spare_seed: i64,
    /// A Rust program's own processors. They run after those that `sampling` names.
    pub processors: Vec<Boxed>,
    pub constraint: Option<Constraint>,
    /// Steers the constraint or a tool call to its close within `max_tokens`.
    pub finish_in_budget: bool,
    /// Without `max_tokens`, how far the output may go beyond `min_tokens`. With neither, it may run to
    /// the end of the context.
    pub default_tokens: Option<usize>,
    /// Whether `max_tokens` may be 0 with no echo, which only reads the prompt into the cache.
    pub may_only_read: bool,
    /// Scores each generated token, with this many alternatives.
    pub logprobs: Option<i64>,
    /// Scores each prompt token, with this many alternatives; -1 is all of them.
    pub prompt_logprobs: Option<i64>,
    /// Whether the reply will list the prompts' tokens, which is limited.
    pub lists_prompts: bool,
    /// Whether the text that a rewind takes back is reported.
    pub reports_withdrawn: bool,
    /// Whether events are passed on as they come. Otherwise their scores count against the queue's memory.
    pub is_streamed: bool,
    /// Whether a stream keeps its scores to send them again at its end, so that they count all the same.
    pub repeats_scores: bool,
    /// Lower is admitted first and preempted last.
    pub priority: i64,
    pub cache_salt: Option<String>,
    pub transfer: Option<Transfer>,
    /// How long its model is to stay loaded afterwards, in place of the server's choice.
    pub keep_alive: Option<KeepAlive>,
}

impl Request {
    /// The one that its reply reports.
    pub fn seed(&self) -> i64 {
        self.output.seed.filter(|&seed| seed != -1).unwrap_or(self.spare_seed)
    }

    /// With every control at its default.
    pub fn new(id: String, input: Input) -> Self {
        Self {
            id,
            input,
            sampling: SamplingControls::default(),
            output: OutputControls::default(),
            spare_seed: random_seed(),
            processors: Vec::new(),
            constraint: None,
            finish_in_budget: false,
            default_tokens: None,
            may_only_read: false,
            logprobs: None,
            prompt_logprobs: None,
            lists_prompts: false,
            reports_withdrawn: false,
            is_streamed: false,
            repeats_scores: false,
            priority: 0,
            cache_salt: None,
            transfer: None,
            keep_alive: None,
        }
    }
}

pub enum Input {
    Text(Text),
    Chat(Chat),
}

/// Prompts to continue, with no chat template. They are numbered in the order of these fields.
#[derive(Default)]
pub struct Text {
    /// Files that `torch.save` wrote, each with one tensor.
    pub embeddings: Vec<Vec<u8>>,
    pub texts: Vec<String>,
    pub token_ids: Vec<Vec<i64>>,
    /// The text after the gap to fill.
    pub suffix: Option<String>,
    /// Lets the tokenizer add its start token. True by default.
    pub add_special_tokens: Option<bool>,
    /// Whether the reply repeats the prompt. It is then scored like the output, which may be empty.
    pub echo: bool,
    /// See [`Prompt::likely_partings`](crate::engine::Prompt::likely_partings).
    pub likely_partings: Vec<usize>,
}

impl Text {
    pub fn prompts(&self) -> usize {
        self.embeddings.len() + self.texts.len() + self.token_ids.len()
    }
}

pub struct Chat {
    pub conversation: Conversation,
    /// One for each image part of the conversation, in order.
    pub images: Vec<Image>,
    /// Lets the tokenizer add its start token. By default that is left to the template.
    pub add_special_tokens: Option<bool>,
    pub functions: Vec<Function>,
    /// `None` shows the functions to the model, but allows no call.
    pub tool_choice: Option<ToolChoice>,
    /// The names of the only functions that may be called. The model is still shown them all.
    pub allowed_tools: Option<Vec<String>>,
    pub parallel_calls: bool,
    /// Whether a model with no chat template may continue a lone message as a plain text.
    pub may_be_text: bool,
}

impl Chat {
    pub fn new(conversation: Conversation) -> Self {
        Self {
            conversation,
            images: Vec::new(),
            add_special_tokens: None,
            functions: Vec::new(),
            tool_choice: Some(ToolChoice::Auto),
            allowed_tools: None,
            parallel_calls: true,
            may_be_text: false,
        }
    }

    pub(super) fn as_text(&self) -> Option<Text> {
        let [message] = &self.conversation.messages[..] else { return None };
        (self.may_be_text && self.images.is_empty()).then(|| Text {
            texts: vec![message.content.text("")],
            add_special_tokens: self.add_special_tokens,
            ..Text::default()
        })
    }

    /// Stops the prompt inside the last message.
    pub fn continue_last_message(&mut self) {
        self.conversation.ending = Ending::Continue;
    }
}

/// A function that the model may call.
pub struct Function {
    pub(super) tool: Tool,
    /// In the shape that chat templates read.
    pub(super) description: Value,
    /// False keeps it from the template, for a function that a message describes, as long as another is listed.
    pub is_listed: bool,
}

impl Function {
    /// `members` are its `name`, `description`, `parameters` and `strict`, and any others that the
    /// template should see.
    pub fn new(members: Map<String, Value>) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Known {
            name: String,
            parameters: Option<Value>,
            strict: Option<Value>,
        }
        let Known { name, parameters, strict } = Known::deserialize(&members)?;
        // Wrappers in other languages also write a flag as a number or a string.
        let strict = match strict.map(|flag| flag.to_string().trim_matches('"').to_lowercase()).as_deref() {
            None | Some("false" | "0" | "") => false,
            Some("true" | "1") => true,
            Some(_) => return Err(serde::de::Error::custom("`strict` must be true or false")),
        };
        let tool = Tool { name, parameters, strict, input: None };
        Ok(Self { tool, description: json!({"type": "function", "function": members}), is_listed: true })
    }

    /// A tool that takes raw text, which the model writes as the one argument [`Tool::INPUT`].
    pub fn with_raw_input(name: String, description: String, constraint: Option<Constraint>) -> Self {
        let about = match &constraint {
            Some(Constraint::Grammar(source)) => format!("The raw text, in this Lark grammar:\n{source}"),
            Some(Constraint::Regex(pattern)) => format!("The raw text, which must match {pattern}"),
            _ => "The raw text".to_owned(),
        };
        let properties = json!({Tool::INPUT: {"type": "string", "description": about}});
        let mut parameters = json!({"type": "object", "properties": properties, "required": [Tool::INPUT]});
        let function = json!({"name": name, "description": description, "parameters": parameters});
        parameters["additionalProperties"] = false.into();
        let tool = Tool { name, parameters: Some(parameters), strict: true, input: constraint };
        Self { tool, description: json!({"type": "function", "function": function}), is_listed: true }
    }

    pub fn name(&self) -> &str {
        &self.tool.name
    }

    /// As a template would be shown it.
    pub fn description(&self) -> &Value {
        &self.description
    }

    /// Shows the template further keys, beside the function.
    pub fn beside(mut self, others: Map<String, Value>) -> Self {
        others.into_iter().for_each(|(key, value)| self.description[key] = value);
        self
    }
}

/// For a request whose caller gave it no id.
pub fn random_id() -> String {
    format!("{:032x}", rand::random::<u128>())
}

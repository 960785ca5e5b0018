//! How a caller spells the fields of a request, so that an error can name one in the caller's terms.

use super::error::Field;

/// No header names more ignored fields than this.
pub const MAX_IGNORED_NAMES: usize = 32;

#[derive(Clone)]
pub struct FieldNames {
    pub input: &'static str,
    pub constraint: &'static str,
    pub max_tokens: &'static str,
    pub min_tokens: &'static str,
    pub logprobs: &'static str,
    /// For each message, unless the messages are simply the items of the input.
    pub places: Vec<Place>,
    /// The paths of the fields that the rest would get wrong.
    pub exceptions: Vec<(Field, String)>,
}

/// Where a caller wrote a message.
#[derive(Clone)]
pub struct Place {
    pub path: String,
    /// The key of its parts.
    pub parts: &'static str,
}

impl FieldNames {
    pub fn new(input: &'static str) -> Self {
        Self {
            input,
            constraint: "constraint",
            max_tokens: "max_tokens",
            min_tokens: "min_tokens",
            logprobs: "logprobs",
            places: Vec::new(),
            exceptions: Vec::new(),
        }
    }

    /// Such as `top_p` or `messages[2].content[0]`.
    pub fn path(&self, field: &Field) -> String {
        if let Some((_, path)) = self.exceptions.iter().find(|(exception, _)| exception == field) {
            return path.clone();
        }
        match field {
            Field::Input => self.input.to_owned(),
            Field::Item(index) => format!("{}[{index}]", self.input),
            Field::Message(message) => self.place(*message).path,
            Field::Part { message, part } => {
                let Place { path, parts } = self.place(*message);
                format!("{path}.{parts}[{part}]")
            }
            Field::Constraint => self.constraint.to_owned(),
            Field::MaxTokens => self.max_tokens.to_owned(),
            Field::MinTokens => self.min_tokens.to_owned(),
            Field::Logprobs => self.logprobs.to_owned(),
            Field::Named(name) => name.to_string(),
        }
    }

    fn place(&self, message: usize) -> Place {
        let item = || Place { path: format!("{}[{message}]", self.input), parts: "content" };
        self.places.get(message).cloned().unwrap_or_else(item)
    }
}

/// The top-level field of a path.
pub fn top_field(path: &str) -> &str {
    path.split(['.', '[']).next().unwrap_or_default()
}

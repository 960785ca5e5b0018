//! A tool as a request describes it, and what can be wrong with one.

use serde_json::Value;

use crate::grammar::{Constraint, GrammarError};

#[derive(Clone, Debug)]
pub struct Tool {
    pub name: String,
    /// A JSON Schema. Without one, the arguments are `{}`.
    pub parameters: Option<Value>,
    /// Whether a keyword that cannot be enforced is an error. Otherwise it is dropped.
    pub strict: bool,
    /// For a tool whose only parameter is the string [`Tool::INPUT`]: what that must be.
    pub input: Option<Constraint>,
}

impl Tool {
    /// Models know only functions, so a tool that takes raw text is a function with this one parameter.
    pub const INPUT: &str = "input";
    /// In `{"input": "`, as the parser gives the arguments of every syntax.
    pub const QUOTES_BEFORE_INPUT: usize = 3;
}

#[derive(Clone, Debug, PartialEq)]
pub enum ToolChoice {
    Auto,
    Required,
    Named(String),
}

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("`tool_choice` names {0:?}, which is not among the tools")]
    UnknownChoice(String),
    #[error("the tool name {0:?} is empty, or has a control character or one of `{1}`")]
    Name(String, String),
    #[error("in the parameters of the tool {name:?}: {cause}")]
    Parameters { name: String, cause: GrammarError },
    #[error("in the grammar of the tool {name:?}: {cause}")]
    Input { name: String, cause: GrammarError },
    #[error("at most {0} tools may have a grammar")]
    TooManyGrammars(usize),
    #[error(transparent)]
    Grammar(#[from] GrammarError),
}

//! Tool calls: the formats that models write them in, the guide that keeps them valid, and the parser
//! that takes them out of a reply.

mod arguments;
mod format;
mod grammar;
mod limit;
mod parser;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

pub use format::ToolFormat;
pub use parser::{CallParser, Piece};

use crate::grammar::{Compiler, Constraint, Either, GrammarError, Guide, GuideOptions, Matcher};
use format::NOT_IN_NAMES;
use grammar::CallGrammar;
use limit::CallLimit;
use parser::Opening;

/// The most calls in one reply.
const MAX_CALLS: usize = 32;

#[derive(Clone, Debug)]
pub struct Tool {
    pub name: String,
    /// A JSON Schema. Without one, the arguments are `{}`.
    pub parameters: Option<Value>,
    /// Whether a keyword that cannot be enforced is an error. Otherwise it is dropped.
    pub strict: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ToolChoice {
    Auto,
    Required,
    Named(String),
}

/// What a request says about tools.
pub struct ToolRequest<'a> {
    pub format: &'static ToolFormat,
    pub tools: &'a [Tool],
    pub choice: ToolChoice,
    pub parallel: bool,
    /// What a reply without calls must be.
    pub constraint: Option<&'a Constraint>,
}

/// A guide and the parser that agrees with it. Each sequence takes a clone of both.
pub struct ToolUse {
    pub guide: Guide,
    pub parser: CallParser,
    /// The keywords that were dropped from tools that are not strict.
    pub dropped: BTreeSet<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("`tool_choice` names {0:?}, which is not among the tools")]
    UnknownChoice(String),
    #[error("the tool name {0:?} is empty, or has a control character or one of {NOT_IN_NAMES}")]
    Name(String),
    #[error("in the parameters of the tool {name:?}: {cause}")]
    Parameters { name: String, cause: GrammarError },
    #[error(transparent)]
    Grammar(#[from] GrammarError),
}

impl ToolRequest<'_> {
    pub fn compile(&self, compiler: &Compiler, options: &GuideOptions) -> Result<ToolUse, ToolError> {
        let format = self.format;
        let mut calls = CallGrammar::new(format, compiler);
        match &self.choice {
            ToolChoice::Named(name) => {
                let tool = self.tools.iter().find(|tool| tool.name == *name);
                calls.add(tool.ok_or_else(|| ToolError::UnknownChoice(name.clone()))?)?;
            }
            _ => self.tools.iter().try_for_each(|tool| calls.add(tool))?,
        }
        let is_auto = self.choice == ToolChoice::Auto;
        let after_text = is_auto && self.constraint.is_none() && format.may_follow_text;
        let opening = if after_text { Opening::Anywhere } else { Opening::AtStart };
        let (grammar, parameters, dropped) = calls.finish(opening);
        let parser = CallParser::new(format, opening, Arc::new(parameters));

        let mut reply = compiler.matcher(&grammar, options)?;
        if is_auto && !after_text {
            let content =
                self.constraint.map_or_else(|| Ok(grammar::prose(format)), |it| it.grammar(compiler))?;
            let content = compiler.matcher(&content, options)?;
            reply = Box::new(Either::new(format.openers, reply, content, compiler.tokenizer()));
        }
        let is_single =
            !self.parallel || !format.has_parallel_calls || matches!(self.choice, ToolChoice::Named(_));
        let max_calls = if is_single { 1 } else { MAX_CALLS };
        let reply: Box<dyn Matcher> =
            Box::new(CallLimit::new(reply, parser.clone(), max_calls, compiler.tokenizer()));
        Ok(ToolUse { guide: compiler.guide_for(reply, options)?, parser, dropped })
    }
}

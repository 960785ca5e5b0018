//! Compiles what a request says about tools.

use std::sync::Arc;

use super::arguments::KeyOrder;
use super::grammar::{self, CallGrammar};
use super::inputs::InputGuard;
use super::limit::CallLimit;
use super::parser::Opening;
use super::{CallParser, Tool, ToolChoice, ToolError, ToolFormat};
use crate::grammar::{
    Compiler, Constraint, Either, GrammarError, Guide, GuideOptions, LastMessage, Matcher, StringGrammar,
};

/// The most calls in one reply.
const MAX_CALLS: usize = 32;
/// The most tools with a grammar of their own. Each is compiled apart, and should stay in the cache.
const MAX_GRAMMARS: usize = 24;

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
}

impl ToolRequest<'_> {
    pub fn compile(&self, compiler: &Compiler, options: &GuideOptions) -> Result<ToolUse, ToolError> {
        let format = self.format;
        let is_auto = self.choice == ToolChoice::Auto;
        let after_text = is_auto && self.constraint.is_none() && format.may_follow_text;
        let opening = if after_text { Opening::Anywhere } else { Opening::AtStart };
        // Taken apart for its keys, a schema may prove too large, or have a part that no value fits.
        let (mut reply, parser) = match self.calls(KeyOrder::Any, opening, compiler, options) {
            Err(ToolError::Grammar(cause) | ToolError::Parameters { cause, .. })
                if matches!(cause, GrammarError::Invalid(_) | GrammarError::TooLarge(_)) =>
            {
                self.calls(KeyOrder::Listed, opening, compiler, options)?
            }
            outcome => outcome?,
        };
        let content = || match self.constraint {
            Some(constraint) => compiler.matcher_for(constraint, options),
            None => compiler.matcher(&grammar::prose(format), options),
        };
        let is_single =
            !self.parallel || !format.has_parallel_calls || matches!(self.choice, ToolChoice::Named(_));
        let limited = |reply| -> Box<dyn Matcher> {
            let max_calls = if is_single { 1 } else { MAX_CALLS };
            Box::new(CallLimit::new(reply, parser.clone(), max_calls, compiler.tokenizer()))
        };
        if let Some(channels) = format.channels().filter(|_| format.has_own_message()) {
            let last = LastMessage {
                call: Some(limited(reply)),
                answer: is_auto.then(content).transpose()?,
                may_follow_text: is_auto && self.constraint.is_none(),
            };
            return Ok(ToolUse { guide: compiler.guide_for_messages(channels, last, options)?, parser });
        }
        if is_auto && !after_text {
            let either = Either::new(format.openers, reply, content()?, compiler.tokenizer());
            reply = Box::new(if self.constraint.is_some() { either.with_answers() } else { either });
        }
        Ok(ToolUse { guide: compiler.guide_for(limited(reply), options)?, parser })
    }

    fn calls(
        &self,
        order: KeyOrder,
        opening: Opening,
        compiler: &Compiler,
        options: &GuideOptions,
    ) -> Result<(Box<dyn Matcher>, CallParser), ToolError> {
        let mut calls = CallGrammar::new(self.format, order, compiler.context(options));
        let tools = match &self.choice {
            ToolChoice::Named(name) => {
                let tool = self.tools.iter().find(|tool| tool.name == *name);
                std::slice::from_ref(tool.ok_or_else(|| ToolError::UnknownChoice(name.clone()))?)
            }
            _ => self.tools,
        };
        tools.iter().try_for_each(|tool| calls.add(tool))?;
        let (grammar, parameters) = calls.finish(opening);
        let mut matcher = compiler.matcher(&grammar, options)?;
        let parser = CallParser::new(self.format, opening, Arc::new(parameters));
        let inputs = input_grammars(tools, compiler, options)?;
        if !inputs.is_empty() {
            let syntax = self.format.syntax;
            matcher =
                Box::new(InputGuard::new(matcher, parser.clone(), syntax, inputs, compiler.tokenizer()));
        }
        Ok((matcher, parser))
    }
}

fn input_grammars(
    tools: &[Tool],
    compiler: &Compiler,
    options: &GuideOptions,
) -> Result<Vec<(String, StringGrammar)>, ToolError> {
    let inputs = Vec::from_iter(tools.iter().filter_map(|tool| Some((&tool.name, tool.input.as_ref()?))));
    if inputs.len() > MAX_GRAMMARS {
        return Err(ToolError::TooManyGrammars(MAX_GRAMMARS));
    }
    let compile = |(name, input): (&String, _)| match compiler.string_grammar(input, options) {
        Ok(grammar) => Ok((name.clone(), grammar)),
        Err(cause @ (GrammarError::Cancelled | GrammarError::NotCompiled)) => Err(cause.into()),
        Err(cause) => Err(ToolError::Input { name: name.clone(), cause }),
    };
    inputs.into_iter().map(compile).collect()
}

/// A guide for a model that sees tools and may not call them.
pub fn forbid_calls(
    format: &ToolFormat,
    tools: &[Tool],
    compiler: &Compiler,
    options: &GuideOptions,
) -> Result<Guide, GrammarError> {
    compiler.guide_for(compiler.matcher(&grammar::prose_only(format, tools), options)?, options)
}

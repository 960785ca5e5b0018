//! Compiles a request's constraint and tools into a guide, and keeps its text rules in step with that.

use super::compiling::source_bytes;
use super::context::Preparation;
use super::tools::{Callable, Calls};
use crate::chat::tools::{ToolChoice, ToolError, ToolRequest, forbid_calls};
use crate::chat::{ChannelSplitter, ReasoningSplitter, Thinking};
use crate::generate::choice::{ChoiceReader, Splitter};
use crate::generate::error::{Error, Field, Result, require};
use crate::grammar::{Constraint, GrammarError, Guide, GuideOptions, Reasoning};
use crate::text::{StopStrings, TextRules};

/// The form that a reply must have.
pub struct Form {
    pub constraint: Option<Constraint>,
    pub tools: Calls,
    pub thinking: Thinking,
    /// The tokens within which the constraint or a call must be complete.
    pub budget: Option<usize>,
}

impl Preparation<'_> {
    /// The guide, if the form needs one, and the reader that agrees with it.
    pub(super) fn compile(
        &mut self,
        form: Form,
        text: &mut TextRules,
    ) -> Result<(Option<Guide>, ChoiceReader)> {
        let Form { constraint, tools, thinking, budget } = form;
        let (tools, forbidden) = match tools {
            Calls::Unexpected => (None, None),
            Calls::Forbidden(format, tools) => (None, Some((format, tools))),
            Calls::Allowed(tools) => (Some(tools), None),
        };
        let (compiler, tokenizer) = (&self.model.compiler, &self.model.tokenizer);
        require!(
            budget.is_none() || constraint.is_some() || tools.is_some(),
            "finish_in_budget",
            "needs a constraint, or tools to call"
        );
        let forces_call = tools.as_ref().is_some_and(|tools| tools.choice != ToolChoice::Auto);
        let reasoning = match thinking {
            Thinking::Open => Reasoning::Open,
            Thinking::Over | Thinking::Raw => Reasoning::Off,
            // A model that is not made to reason must not escape its constraint that way.
            Thinking::Unexpected if constraint.is_some() || forces_call => Reasoning::Off,
            Thinking::Expected | Thinking::Unexpected => Reasoning::Optional,
        };
        if reasoning != Reasoning::Off {
            text.markers
                .extend(tokenizer.reasoning_markers.into_iter().filter_map(|marker| tokenizer.id_of(marker)));
        }
        if let Some(constraint) = &constraint {
            text.markers
                .extend(constraint.markers(tokenizer).iter().filter_map(|marker| tokenizer.id_of(marker)));
        }
        if let Some(Callable { format, .. }) = &tools {
            self.make_way_for(format.markers(), format.turn_ending().as_slice(), text);
        }
        text.channels = tokenizer.channels.filter(|_| !matches!(thinking, Thinking::Raw));
        if let Some(channels) = text.channels {
            self.make_way_for(channels.markers, channels.endings, text);
        }
        // Under a constraint the text is exactly what matched it.
        let drops_first_space = constraint.is_none() && tokenizer.strips_leading_space();
        let is_guided = constraint.is_some() || tools.is_some() || forbidden.is_some();
        // Where an answer has no header, a guide allows only leading reasoning.
        let splitter = match text.channels.filter(|channels| channels.has_headers() || !is_guided) {
            Some(channels) => {
                let mut splitter =
                    ChannelSplitter::new(reasoning, channels, constraint.is_some() && !forces_call);
                splitter.reads_calls = tools.is_some();
                splitter.drops_first_space = drops_first_space;
                Splitter::Channels(splitter)
            }
            None => {
                let mut splitter = ReasoningSplitter::new(reasoning, tokenizer.reasoning_markers);
                splitter.drops_first_space = drops_first_space;
                splitter.is_exact = constraint.is_some();
                Splitter::Leading(splitter)
            }
        };

        let options =
            GuideOptions { reasoning, endings: text.ending_tokens(), budget, ..GuideOptions::default() };
        let size = || source_bytes(constraint.as_ref(), tools.as_ref());
        let Some(&Callable { format, ref tools, ref choice, parallel }) = tools.as_ref() else {
            let compile = |options: &_| {
                let guide = match &constraint {
                    Some(constraint) => Some(compiler.guide(constraint, options)),
                    None => forbidden
                        .as_ref()
                        .map(|(format, tools)| forbid_calls(format, tools, compiler, options)),
                };
                guide.transpose().map_err(|error| refusal(Field::Constraint, error))
            };
            let bytes = |guide: &Option<Guide>| guide.as_ref().map_or(0, Guide::bytes);
            let guide = self.cached_or_compiled(options, size, compile, bytes)?;
            guide.iter().flat_map(Guide::ignored).for_each(|keyword| self.ignore(keyword));
            return Ok((guide, ChoiceReader::new(splitter, None)));
        };
        let request =
            ToolRequest { format, tools, choice: choice.clone(), parallel, constraint: constraint.as_ref() };
        let compile = |options: &_| {
            request.compile(compiler, options).map_err(|error| match error {
                ToolError::UnknownChoice(_) => Error::invalid("tool_choice", error),
                ToolError::Grammar(error) if constraint.is_some() && !forces_call => {
                    refusal(Field::Constraint, error)
                }
                ToolError::Grammar(error) => refusal("tools".into(), error),
                _ => Error::invalid("tools", error),
            })
        };
        let calls = self.cached_or_compiled(options, size, compile, |calls| calls.guide.bytes())?;
        calls.guide.ignored().into_iter().for_each(|keyword| self.ignore(keyword));
        if constraint.is_some() && forces_call {
            self.ignore(Field::Constraint);
        }
        Ok((Some(calls.guide), ChoiceReader::new(splitter, Some((calls.parser, format)))))
    }

    /// Markers must reach their parser, and none may end the reply: that would lose the answer or later calls.
    fn make_way_for(&mut self, spellings: &[&str], endings: &[&str], text: &mut TextRules) {
        let markers = Vec::from_iter(spellings.iter().filter_map(|marker| text.tokenizer.id_of(marker)));
        if text.stop_tokens.extract_if(.., |token| markers.contains(token)).count() > 0 {
            self.ignore("stop_token_ids");
        }
        let (dropped, kept): (Vec<_>, Vec<_>) =
            text.stop_strings.iter().partition(|stop| spellings.contains(stop));
        if !dropped.is_empty() {
            self.ignore("stop");
            text.stop_strings = StopStrings::new(kept.into_iter().map(str::to_owned));
        }
        text.eos.retain(|token| !markers.contains(token));
        text.eos.extend(endings.iter().filter_map(|ending| text.tokenizer.id_of(ending)));
        text.markers.extend(markers);
    }
}

fn refusal(field: Field, error: GrammarError) -> Error {
    match error {
        GrammarError::OverBudget(_) => Error::invalid("finish_in_budget", error),
        _ => Error::invalid(field, error),
    }
}

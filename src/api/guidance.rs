//! Compiles a request's constraint and tools, and keeps its text rules in step with them.

use super::Service;
use super::body::Body;
use super::constraints::{self, Constraints};
use super::error::{ApiError, Result, require};
use super::tools::Offer;
use crate::chat::tools::{CallParser, ToolChoice, ToolError, ToolFormat, ToolRequest};
use crate::chat::{ReasoningSplitter, Thinking};
use crate::grammar::{GrammarError, Guide, GuideOptions, Reasoning};
use crate::text::{REASONING_MARKERS, StopStrings, TextRules};

/// What reads a chat reply's text the way that its guide does.
#[derive(Clone)]
pub struct Readers {
    pub reasoning: ReasoningSplitter,
    pub calls: Option<(CallParser, &'static ToolFormat)>,
}

/// `max_tokens` is the least that any prompt of the request has.
pub fn compile(
    service: &Service,
    body: &mut Body,
    thinking: Thinking,
    offer: Option<Offer>,
    text: &mut TextRules,
    max_tokens: usize,
) -> Result<(Option<Guide>, Readers)> {
    let Constraints { constraint, finish_in_budget } = constraints::read(body)?;
    require!(
        !finish_in_budget || constraint.is_some() || offer.is_some(),
        "finish_in_budget",
        "needs a constraint, or tools to call"
    );
    let forces_call = offer.as_ref().is_some_and(|offer| offer.choice != ToolChoice::Auto);
    let reasoning = match thinking {
        Thinking::Open => Reasoning::Open,
        Thinking::Over => Reasoning::Off,
        // A model that is not made to reason must not escape its constraint that way.
        Thinking::Unexpected if constraint.is_some() || forces_call => Reasoning::Off,
        Thinking::Expected | Thinking::Unexpected => Reasoning::Optional,
    };
    let id_of = |marker: &str| service.tokenizer.id_of(marker);
    if reasoning != Reasoning::Off {
        text.markers.extend(REASONING_MARKERS.into_iter().filter_map(id_of));
    }
    if let Some((_, constraint)) = &constraint {
        text.markers.extend(constraint.markers(&service.tokenizer).iter().filter_map(|marker| id_of(marker)));
    }
    if let Some(offer) = &offer {
        make_way_for_calls(offer.format, text, body);
    }

    let options = || GuideOptions {
        reasoning,
        endings: text.ending_tokens(),
        budget: finish_in_budget.then_some(max_tokens),
    };
    let refuse = |param, error: GrammarError| {
        ApiError::invalid(
            if matches!(error, GrammarError::OverBudget(_)) { "finish_in_budget" } else { param },
            error,
        )
    };
    let mut readers = Readers { reasoning: ReasoningSplitter::new(reasoning), calls: None };
    // Under a constraint the text is exactly what matched it.
    readers.reasoning.drops_first_space = constraint.is_none() && service.tokenizer.strips_leading_space();
    let guide = match (offer, constraint) {
        (None, None) => None,
        (None, Some((param, constraint))) => {
            Some(service.compiler.guide(&constraint, &options()).map_err(|error| refuse(param, error))?)
        }
        (Some(Offer { format, tools, choice, parallel }), constraint) => {
            let (param, constraint) = constraint.unzip();
            let request =
                ToolRequest { format, tools: &tools, choice, parallel, constraint: constraint.as_ref() };
            let calls = request.compile(&service.compiler, &options()).map_err(|error| match error {
                ToolError::UnknownChoice(_) => ApiError::invalid("tool_choice", error),
                ToolError::Grammar(error) => refuse(param.filter(|_| !forces_call).unwrap_or("tools"), error),
                _ => ApiError::invalid("tools", error),
            })?;
            let unused = param.filter(|_| forces_call).map(str::to_owned);
            calls.dropped.into_iter().chain(unused).for_each(|name| body.ignore(name));
            readers.calls = Some((calls.parser, format));
            Some(calls.guide)
        }
    };
    Ok((guide, readers))
}

/// A call's markers must reach the parser, and none may end the reply: that would lose the later calls.
fn make_way_for_calls(format: &ToolFormat, text: &mut TextRules, body: &mut Body) {
    let markers: Vec<_> = format.markers().iter().filter_map(|marker| text.tokenizer.id_of(marker)).collect();
    if text.stop_tokens.extract_if(.., |token| markers.contains(token)).count() > 0 {
        body.ignore("stop_token_ids");
    }
    let (dropped, kept): (Vec<_>, Vec<_>) =
        text.stop_strings.iter().partition(|stop| format.markers().contains(stop));
    if !dropped.is_empty() {
        body.ignore("stop");
        text.stop_strings = StopStrings::new(kept.into_iter().map(str::to_owned));
    }
    text.eos.retain(|token| !markers.contains(token));
    text.eos.extend(format.turn_ending().and_then(|ending| text.tokenizer.id_of(ending)));
    text.markers.extend(markers);
}

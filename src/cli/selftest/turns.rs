//! A short chat, and a short tool loop.
//!
//! A small model may answer wrongly with nothing broken, so a poor answer is inconclusive. What fails is
//! what no model can cause: a template that refuses or drops a message, or a forced call that cannot be read.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::report::{Finding, Verdict};
use crate::generate::{self, Delta, ReadPrompt, block_on};
use crate::library::{Choice, Event, Finish, Message, Model, Reply, Request, Tool, ToolChoice};

/// The most tokens of reasoning in a turn, and the most that may follow.
const THINKING_TOKENS: usize = 320;
const ANSWER_TOKENS: usize = 192;
const EXCERPT_CHARS: usize = 100;

const TOOL: &str = "get_weather";
/// No model would guess it, and no template has it.
const TEMPERATURE: &str = "23.7";

pub struct Exchange {
    pub prompt: Arc<ReadPrompt>,
    choice: Choice,
}

/// Runs a request greedily. `adjust` sets what only the core's requests have.
pub fn exchange(
    model: &Model,
    mut request: Request,
    adjust: impl FnOnce(&mut generate::Request),
) -> Result<Exchange> {
    request.sampling.temperature = Some(0.0);
    let (mut request, names) = request.into_core()?;
    adjust(&mut request);
    let ((_, mut stream), mut prompt, mut reply) = (model.submit(request, names)?, None, Reply::default());
    while let Some(events) = block_on(stream.recv_core()).transpose()? {
        for event in events {
            Event::from_core(&event).into_iter().for_each(|event| reply.add(event));
            if let generate::Event::Choice { delta: Delta::Start(read), .. } = event {
                prompt = Some(read);
            }
        }
    }
    let (prompt, choice) = prompt.zip(reply.choices.pop()).context("the request gave no reply")?;
    Ok(Exchange { prompt, choice })
}

/// The model's turn. `needed` is what its prompt must hold, and a name for that.
fn turn(model: &Model, mut request: Request, (needed, what): (&str, &str)) -> Result<Choice> {
    request.sampling.thinking_budget = Some(THINKING_TOKENS as i64);
    let most = (THINKING_TOKENS + ANSWER_TOKENS).min(model.loaded().context_len() / 2);
    request.output.max_tokens = Some(most as i64);
    let Exchange { prompt, choice } = exchange(model, request, |_| ())?;
    ensure!(model.detokenize(&prompt.tokens)?.contains(needed), "the chat template leaves out {what}");
    Ok(choice)
}

/// Passes a reply that has `expected` in it, and that ends.
fn judge(choice: &Choice, expected: &str) -> Finding {
    let has_ended = choice.finish == Finish::Stop;
    let verdict =
        if has_ended && choice.text.contains(expected) { Verdict::Passed } else { Verdict::Inconclusive };
    (verdict, describe(choice))
}

fn describe(choice: &Choice) -> String {
    let thought = if choice.reasoning.is_empty() { "" } else { "thinks and " };
    let deed = match choice.calls.first() {
        Some(call) => format!("calls {}({})", call.name, excerpt(&call.arguments).replace('\n', " ")),
        None => format!("answers {:?}", excerpt(&choice.text)),
    };
    let ending = match choice.finish {
        Finish::Length => format!(", with no end in {} tokens", choice.tokens.len()),
        _ => String::new(),
    };
    format!("{thought}{deed}{ending}")
}

fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

pub fn check_chat(model: &Model) -> Result<Finding> {
    let question = "What is the capital of France? Answer in one sentence.";
    Ok(judge(
        &turn(model, Request::chat([Message::user(question)]), (question, "the user's message"))?,
        "Paris",
    ))
}

pub fn check_tools(model: &Model) -> Result<Finding> {
    let question = Message::user("What is the temperature in Zürich right now?");
    let asking = with_tool(vec![question.clone()]);
    let mut calling = turn(model, asking.clone(), (TOOL, "the tools"))?;
    let mut story = describe(&calling);
    let calls_unasked = calling.finish == Finish::ToolCalls;
    if !calls_unasked {
        let forced = Request { tool_choice: ToolChoice::Required, finish_in_budget: true, ..asking };
        calling = turn(model, forced, (TOOL, "the tools"))?;
        story += &format!("; when made to, {}", describe(&calling));
    }
    ensure!(!calling.calls.is_empty(), "no call could be read: the model {story}");
    let (mut results, mut names_city) = (Vec::new(), false);
    for call in &calling.calls {
        let arguments = serde_json::from_str(&call.arguments).ok().filter(Value::is_object);
        let arguments =
            arguments.with_context(|| format!("the arguments are not a JSON object: the model {story}"))?;
        names_city |= arguments["city"].as_str().is_some_and(|city| city.contains("rich"));
        results.push(Message::tool_result(&call.id, format!(r#"{{"celsius": {TEMPERATURE}}}"#)));
    }
    let answering = with_tool([vec![question, calling.into()], results].concat());
    let (verdict, answer) = judge(&turn(model, answering, (TEMPERATURE, "the tool's result"))?, TEMPERATURE);
    let verdict = if calls_unasked && names_city { verdict } else { Verdict::Inconclusive };
    Ok((verdict, format!("{story}; given the result, {answer}")))
}

fn with_tool(messages: Vec<Message>) -> Request {
    let city = json!({"type": "string", "description": "The name of the city"});
    let parameters = json!({"type": "object", "properties": {"city": city}, "required": ["city"]});
    let tool = Tool::new(TOOL, "Get the current weather in a city", parameters);
    Request { tools: vec![tool], ..Request::chat(messages) }
}

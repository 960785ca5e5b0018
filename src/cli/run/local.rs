//! Answers from a model in this process.

use std::io::{self, Write};

use anyhow::{Result, anyhow};

use super::options::{Question, RunOptions, Said};
use super::output::{Answer, Printer};
use crate::dialects::openai::{ReportFields, chat, completions};
use crate::library::{Error, Event, Finish, Message, Model, Prompt, Reply, Request};

pub async fn answer(model: &Model, options: &RunOptions, question: Question<'_>) -> Result<Answer> {
    let prompt = match question {
        Question::Text(text) => Prompt::Text(text.to_owned()),
        Question::Chat(turns) => Prompt::Chat(turns.into_iter().map(message).collect()),
    };
    let request = Request { prompt, ..options.request.clone() };
    let printed = match options.report {
        Some(report) => print_json(model, options, request, report).await,
        None => print_text(model, options, request).await,
    };
    let reply = printed.map_err(|error| in_flags(options, error))?;
    Ok(Answer {
        text: reply.text().to_owned(),
        seed: Some(reply.seed),
        tokens: reply.usage.completion_tokens,
        is_cut_short: reply.choices.iter().any(|choice| choice.finish == Finish::Length),
    })
}

fn message(said: Said) -> Message {
    match said {
        Said::System(text) => Message::system(text),
        Said::User(text, images) => images.iter().cloned().fold(Message::user(text), Message::with_image),
        Said::Assistant(text) => Message::assistant(text),
    }
}

async fn print_text(model: &Model, options: &RunOptions, request: Request) -> Result<Reply> {
    let (mut stream, mut reply, mut printer) = (model.stream(request)?, Reply::default(), Printer::default());
    stream.ignored().iter().for_each(|field| options.warn_of_ignored(field));
    while let Some(event) = stream.recv().await.transpose()? {
        match &event {
            Event::Reasoning { choice, text } => printer.add(*choice, text, "")?,
            Event::Text { choice, text } => printer.add(*choice, "", text)?,
            Event::Finish { choice, .. } => printer.add(*choice, "", "")?,
            _ => {}
        }
        reply.add(event);
    }
    printer.finish()?;
    Ok(Reply { seed: stream.seed(), ..reply })
}

async fn print_json(
    model: &Model,
    options: &RunOptions,
    request: Request,
    report: ReportFields,
) -> Result<Reply> {
    let (mut request, names) = request.into_core()?;
    let delivery = report.apply(&mut request);
    let (id_prefix, writer): (_, fn(_, _) -> _) = match options.is_raw {
        true => (completions::ID_PREFIX, completions::writer),
        false => (chat::ID_PREFIX, chat::writer),
    };
    request.id.insert_str(0, id_prefix);
    let (header, mut stream) = model.submit(request, names)?;
    stream.ignored().iter().for_each(|field| options.warn_of_ignored(field));
    let (mut writer, mut reply) = (writer(header, delivery), Reply::default());
    while let Some(events) = stream.recv_core().await.transpose()? {
        events.iter().filter_map(Event::from_core).for_each(|event| reply.add(event));
        writer.push(events);
    }
    write!(io::stdout(), "{}", writer.whole())?;
    Ok(Reply { seed: stream.seed(), ..reply })
}

fn in_flags(options: &RunOptions, error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<Error>().and_then(|error| Some((error.field()?, error.problem()))) {
        Some((field, problem)) => anyhow!("{}: {problem}", options.flag(field)),
        None => error,
    }
}

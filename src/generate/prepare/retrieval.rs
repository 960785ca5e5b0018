//! Checks a retrieval request, tokenizes its inputs and starts it.

use std::sync::Arc;

use super::limits::check_text_size;
use crate::generate::blocking::block_on;
use crate::generate::error::{Error, Field, Result, require, within};
use crate::generate::models::Served;
use crate::generate::queue::Ticket;
use crate::generate::retrieval::{
    Embed, Encoded, Encoder, Finishing, Job, Passage, Pending, Purpose, Recipe, Rerank, RetrievalModel,
    RetrievalRequest, Truncation, qwen,
};
use crate::generate::server::Server;
use crate::model::Workers;

/// The text that the workers tokenize at a time, which takes them no longer than a batch does.
const ROUND_BYTES: usize = 64 << 10;
/// Less is tokenized sooner than the workers could be had.
const SHARED_BYTES: usize = 8 << 10;
/// What one number of a result takes, with its text in the reply.
const NUMBER_BYTES: usize = 18;

/// Checks the number and the size of the inputs.
pub fn check_retrieval_limits(server: &Server, job: &Job) -> Result<()> {
    let sizes: Vec<_> = match job {
        Job::Embed(embed) => embed.inputs.iter().map(text_bytes).collect(),
        Job::Rerank(Rerank { query, documents, instruction, .. }) => {
            check_text_size(server, "query".into(), query.len())?;
            check_text_size(server, "instruction".into(), instruction.as_ref().map_or(0, String::len))?;
            documents.iter().map(String::len).collect()
        }
    };
    let (count, most) = (sizes.len(), server.limits.choices);
    require!(count > 0, Field::Input, "is required, with at least one item");
    require!(count <= most, Field::Input, "has {count} items, and the limit is {most} (--max-choices)");
    sizes
        .into_iter()
        .enumerate()
        .try_for_each(|(index, bytes)| check_text_size(server, Field::Item(index), bytes))
}

/// Blocks while it tokenizes. No input is computed unless all of them pass.
pub fn retrieve(
    server: &Server,
    model: &Served,
    mut ticket: Ticket,
    RetrievalRequest { id, job, truncation, priority }: RetrievalRequest,
) -> Result<Pending> {
    let model = model.retrieving(job.task())?;
    check_retrieval_limits(server, &job)?;
    let mut encoder = Encoder {
        recipe: Arc::clone(&model.recipe),
        vocab_size: model.info.vocab_size,
        limit: limit(model, truncation)?,
        truncation,
        prompt: model.recipe.default_prompt.clone().unwrap_or_default(),
        unpooled: 0,
        query: None,
        document_tokens: None,
    };
    let mut ignored = Vec::new();
    let (inputs, finishing) = match job {
        Job::Embed(embed) => embedding(model, embed, &mut encoder, &mut ignored)?,
        Job::Rerank(rerank) => reranking(rerank, &mut encoder, &mut ignored)?,
    };
    ticket.hold(inputs.len() * finishing.width * NUMBER_BYTES)?;

    let encoded = encode_all(model, &mut ticket, encoder, inputs)?;
    Ok(Pending::start(model, ticket, &id, encoded, priority, finishing, ignored))
}

fn limit(model: &RetrievalModel, truncation: Option<Truncation>) -> Result<usize> {
    let allowed = model.recipe.frame.own_tokens() + 1..=model.context_len();
    let asked = truncation.and_then(|truncation| truncation.tokens);
    asked.map_or(Ok(model.context_len()), |tokens| within("truncate_prompt_tokens", tokens, allowed))
}

fn embedding(
    model: &RetrievalModel,
    Embed { inputs, prompt_name, purpose, dimensions, normalize }: Embed,
    encoder: &mut Encoder,
    ignored: &mut Vec<Field>,
) -> Result<(Vec<Passage>, Finishing)> {
    let (recipe, width) = (&model.recipe, model.dimensions() as i64);
    let has_texts = inputs.iter().all(|input| matches!(input, Passage::Text(_)));
    if let Some(name) = &prompt_name {
        require!(has_texts, "prompt_name", "cannot be used with token ids");
        require!(purpose.is_none(), "prompt_name", "cannot be used with `input_type`");
        encoder.prompt = named_prompt(recipe, name)?.to_owned();
    }
    if let Some(purpose) = purpose {
        let names: &[_] = match purpose {
            Purpose::Query => &["query"],
            Purpose::Document => &["document", "passage", "corpus"],
        };
        match names.iter().find_map(|&name| recipe.prompts.get(name)).filter(|_| has_texts) {
            Some(prompt) => encoder.prompt.clone_from(prompt),
            None => ignored.push("input_type".into()),
        }
    }
    if recipe.skips_prompt && has_texts && !encoder.prompt.is_empty() {
        encoder.unpooled =
            recipe.frame.opening_tokens() + encoder.excerpt(&Field::Input, &encoder.prompt)?.len;
    }
    let width = within("dimensions", dimensions.unwrap_or(width), 1..=width)? as usize;
    Ok((inputs, Finishing { width, normalizes: normalize.unwrap_or(recipe.normalizes), has_sigmoid: false }))
}

fn named_prompt<'a>(recipe: &'a Recipe, name: &str) -> Result<&'a str> {
    let known = || Vec::from_iter(recipe.prompts.keys().map(|name| format!("{name:?}"))).join(", ");
    require!(!recipe.prompts.is_empty(), "prompt_name", "this model has no prompts");
    let unknown =
        || Error::invalid("prompt_name", format!("this model has the prompts {}, not {name:?}", known()));
    recipe.prompts.get(name).map(String::as_str).ok_or_else(unknown)
}

fn reranking(
    Rerank { query, documents, instruction, document_tokens, wants_logits }: Rerank,
    encoder: &mut Encoder,
    ignored: &mut Vec<Field>,
) -> Result<(Vec<Passage>, Finishing)> {
    let recipe = Arc::clone(&encoder.recipe);
    let text = if recipe.is_instructed {
        qwen::query(instruction.as_deref().or(recipe.default_prompt.as_deref()), &query)
    } else {
        ignored.extend(instruction.map(|_| "instruction".into()));
        encoder.prompt.clone() + &query
    };
    (encoder.query, encoder.document_tokens) =
        (Some(encoder.excerpt(&"query".into(), &text)?), document_tokens);
    let finishing =
        Finishing { width: 1, normalizes: false, has_sigmoid: recipe.has_sigmoid && !wants_logits };
    Ok((documents.into_iter().map(Passage::Text).collect(), finishing))
}

/// Ends the ticket's turn. Much text goes to the workers, a round at a time: another thread would leave
/// them idle, or else take a core from under them.
fn encode_all(
    model: &RetrievalModel,
    ticket: &mut Ticket,
    encoder: Encoder,
    inputs: Vec<Passage>,
) -> Result<Vec<Encoded>> {
    let is_much = inputs.iter().map(text_bytes).sum::<usize>() > SHARED_BYTES;
    let (encoder, mut inputs, mut encoded) =
        (Arc::new(encoder), inputs.into_iter().enumerate().peekable(), Vec::new());
    while let Some(first) = inputs.next() {
        let (mut bytes, mut round) = (text_bytes(&first.1), vec![first]);
        while let Some(next) = inputs.next_if(|(_, input)| bytes + text_bytes(input) <= ROUND_BYTES) {
            bytes += text_bytes(&next.1);
            round.push(next);
        }
        let round = if is_much {
            // A batch may take long, and other requests need the turn meanwhile.
            ticket.end_turn();
            let encoder = Arc::clone(&encoder);
            let call = model.batcher.call(move |workers| encode_on(workers, &encoder, &round));
            block_on(ticket.abandonment.interrupts(call))?
                .map_err(|failure| Error { was_started: false, ..failure.into() })??
        } else {
            round.iter().map(|(index, input)| encoder.encode(*index, input)).collect::<Result<_>>()?
        };
        ticket
            .hold(round.iter().map(|input| size_of_val(&*input.tokens) + size_of_val(&*input.types)).sum())?;
        encoded.extend(round);
    }
    ticket.end_turn();
    Ok(encoded)
}

fn encode_on(workers: &Workers, encoder: &Encoder, inputs: &[(usize, Passage)]) -> Result<Vec<Encoded>> {
    let mut results = Vec::from_iter(inputs.iter().map(|_| None));
    workers.for_each(inputs.iter().zip(&mut results), |((index, input), result)| {
        *result = Some(encoder.encode(*index, input));
    });
    results.into_iter().flatten().collect()
}

fn text_bytes(input: &Passage) -> usize {
    if let Passage::Text(text) = input { text.len() } else { 0 }
}

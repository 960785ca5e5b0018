//! `POST /v1/rerank`, in the shape that Jina, Cohere and vLLM share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::embeddings::InputUsage;
use crate::dialects::body::Body;
use crate::dialects::error::{ApiError, Result, require};
use crate::dialects::retrieving::{self, Overlong, Retrieval};
use crate::dialects::route::to_json;
use crate::generate::{FieldNames, Job, Rerank, Retrieved};

const REFUSED: [(&str, &str, &str); 2] = [
    ("rank_fields", r#"["text"]"#, "only a document's `text` is read"),
    ("max_chunks_per_doc", "1", "split long documents yourself, or set `truncate`"),
];

#[derive(Deserialize, JsonSchema)]
pub struct RerankFields {
    /// What the documents are scored against.
    query: Option<String>,
    /// Texts, or objects with a text.
    documents: Option<Vec<Value>>,
    /// Returns only this many of the best; 0, the default, is all.
    top_n: Option<usize>,
    /// Another name of top_n.
    top_k: Option<usize>,
    /// Repeats each document in its result; true by default.
    return_documents: Option<bool>,
    /// Cuts each document to this many tokens.
    max_tokens_per_doc: Option<usize>,
    /// What makes a document relevant, for Qwen3-Reranker.
    instruction: Option<String>,
    /// Gives the model's logits, without its activation.
    raw_scores: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub struct Ranking {
    id: String,
    model: String,
    /// The best first.
    results: Vec<Ranked>,
    usage: InputUsage,
    system_fingerprint: String,
}

#[derive(Serialize, JsonSchema)]
struct Ranked {
    /// Its place in the request.
    index: usize,
    relevance_score: f32,
    /// The object that was sent, or one with the text that was.
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<Map<String, Value>>,
}

pub fn read(body: &mut Body) -> Result<Retrieval> {
    let RerankFields {
        query,
        documents,
        top_n,
        top_k,
        return_documents,
        max_tokens_per_doc,
        instruction,
        raw_scores,
    } = body.read()?;
    body.refuse(&REFUSED)?;
    let query = query.ok_or_else(|| ApiError::invalid("query", "is required"))?;
    let agrees = top_n.zip(top_k).is_none_or(|(a, b)| a == b);
    require!(agrees, "top_k", "differs from `top_n`, of which it is another name");
    require!(max_tokens_per_doc != Some(0), "max_tokens_per_doc", "must be at least 1");
    let documents = documents.unwrap_or_default().into_iter().enumerate().map(document);
    let (texts, mut objects): (Vec<_>, Vec<_>) = documents.collect::<Result<_>>()?;
    if return_documents == Some(false) {
        objects = Vec::new();
    }
    let job = Job::Rerank(Rerank {
        query,
        documents: texts,
        instruction,
        document_tokens: max_tokens_per_doc,
        wants_logits: raw_scores == Some(true),
    });
    let request = retrieving::request(body, "rerank-", job, Overlong::Refused)?;
    let (id, most) = (request.id.clone(), top_n.or(top_k).filter(|&most| most > 0).unwrap_or(usize::MAX));
    let reply = Box::new(move |retrieved| to_json(&reply(id, objects, most, retrieved)));
    Ok(Retrieval { request, names: FieldNames::new("documents"), keep_alive: None, reply })
}

/// Its text, and the object that a reply repeats.
fn document((index, given): (usize, Value)) -> Result<(String, Map<String, Value>)> {
    let object = match given {
        Value::Object(object) => object,
        text => Map::from_iter([("text".to_owned(), text)]),
    };
    let problem = "must be a string, or an object whose `text` is one";
    let text = object.get("text").and_then(Value::as_str).map(str::to_owned);
    Ok((text.ok_or_else(|| ApiError::invalid(&format!("documents[{index}]"), problem))?, object))
}

fn reply(id: String, documents: Vec<Map<String, Value>>, most: usize, retrieved: Retrieved) -> Ranking {
    let Retrieved { model, fingerprint, outputs, tokens, .. } = retrieved;
    let mut documents = documents.into_iter();
    let ranked = |(index, relevance_score)| Ranked { index, relevance_score, document: documents.next() };
    let mut results = Vec::from_iter(outputs.into_iter().flatten().enumerate().map(ranked));
    // The sort is stable, so equal scores keep the request's order.
    results.sort_by(|a, b| b.relevance_score.total_cmp(&a.relevance_score));
    results.truncate(most);
    Ranking { id, model, results, usage: InputUsage::of(tokens), system_fingerprint: fingerprint }
}

//! The prompts that Qwen3-Embedding and Qwen3-Reranker were trained with. Not every copy of those
//! models has them in its files.

use anyhow::{Context, Result};

use crate::model::{Folder, Pooling};
use crate::text::{Frame, PassageTokenizer, Slot};

pub const MODEL_TYPE: &str = "qwen3";
const INSTRUCTION: &str = "Given a web search query, retrieve relevant passages that answer the query";
/// Before the query, before the document, and after it.
const RERANKER_FRAME: [&str; 3] = [
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct \
     provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n",
    "<Document>:",
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
];

pub fn query_prompt() -> String {
    format!("Instruct: {INSTRUCTION}\nQuery:")
}

/// The reranker has a chat model's `config.json`, so only its name or its template tells them apart.
pub fn is_reranker(folder: &Folder, source: &str) -> Result<bool> {
    let template = folder.text("chat_template.jinja")?.unwrap_or_default();
    Ok(source.to_lowercase().contains("qwen3-reranker") || template.contains("<Instruct>:"))
}

pub fn yes_or_no(tokenizer: &PassageTokenizer) -> Result<Pooling> {
    let id = |word| tokenizer.id_of(word).with_context(|| format!("its tokenizer has no token {word:?}"));
    Ok(Pooling::YesNo { yes: id("yes")?, no: id("no")? })
}

pub fn frame(tokenizer: &PassageTokenizer) -> Result<Frame> {
    let parts = RERANKER_FRAME
        .map(|text| anyhow::Ok(Vec::from_iter(tokenizer.encode(text)?.into_iter().map(Slot::Token))));
    let slots = parts.into_iter().collect::<Result<Vec<_>>>()?.join(&Slot::Text);
    Ok(Frame(slots.into_iter().map(|slot| (slot, 0)).collect()))
}

/// This and [`document`] end where the tokenizer splits anyway, so the parts' tokens are those of the whole.
pub fn query(instruction: Option<&str>, query: &str) -> String {
    format!("<Instruct>: {}\n<Query>: {query}\n", instruction.unwrap_or(INSTRUCTION))
}

pub fn document(text: &str) -> String {
    format!(" {text}")
}

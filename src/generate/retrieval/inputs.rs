//! Turns one input into the tokens that the model reads, within its length limit.

use std::sync::Arc;

use super::qwen;
use super::recipe::Recipe;
use super::request::{Passage, Truncation};
use crate::generate::error::{Error, Field, Result, require};
use crate::text::{Excerpt, TokenId};

pub struct Encoded {
    pub tokens: Vec<TokenId>,
    /// Empty if all are 0.
    pub types: Vec<u32>,
    /// How many leading tokens the pooling leaves out.
    pub unpooled: usize,
}

/// What the inputs of one request have in common.
pub struct Encoder {
    pub recipe: Arc<Recipe>,
    pub vocab_size: usize,
    /// With the frame's tokens, and more than those.
    pub limit: usize,
    pub truncation: Option<Truncation>,
    /// Goes before each text to embed.
    pub prompt: String,
    pub unpooled: usize,
    /// Goes before each document to rerank.
    pub query: Option<Excerpt>,
    pub document_tokens: Option<usize>,
}

impl Encoder {
    pub fn encode(&self, index: usize, input: &Passage) -> Result<Encoded> {
        let field = Field::Item(index);
        let (tokens, mut types) = match (input, &self.query) {
            (Passage::Tokens(ids), _) => {
                self.check_len(&field, ids.len(), true)?;
                (
                    checked_ids(&field, self.kept(ids, self.limit).iter().copied(), self.vocab_size)?,
                    Vec::new(),
                )
            }
            (Passage::Text(text), None) => self.single(&field, text)?,
            (Passage::Text(text), Some(query)) => self.pair(&field, query, text)?,
        };
        require!(!tokens.is_empty(), field, "must not be empty");
        // A tokenizer may have tokens that the model has no embedding for.
        let tokens = checked_ids(&field, tokens.into_iter().map(i64::from), self.vocab_size)?;
        if types.iter().all(|&kind| kind == 0) {
            types = Vec::new();
        }
        Ok(Encoded { unpooled: self.unpooled.min(tokens.len() - 1), tokens, types })
    }

    pub fn excerpt(&self, field: &Field, text: &str) -> Result<Excerpt> {
        let excerpt = self.recipe.tokenizer.excerpt(text, self.limit, self.keeps_end());
        excerpt.map_err(|error| Error::invalid(field.clone(), error))
    }

    fn single(&self, field: &Field, text: &str) -> Result<(Vec<TokenId>, Vec<u32>)> {
        let (frame, whole) = (&self.recipe.frame, self.excerpt(field, &[&self.prompt, text].concat())?);
        self.check_len(field, frame.own_tokens() + whole.len, whole.len == whole.tokens.len())?;
        let room = self.limit - frame.own_tokens();
        if whole.len <= room || !self.keeps_end() {
            return Ok(frame.around(&[self.kept(&whole.tokens, room)]));
        }
        // The cut must not take the prompt with it.
        let mut tokens = self.excerpt(field, self.prompt.trim_end())?.tokens;
        tokens.truncate(room - 1);
        tokens.extend(self.kept(&whole.tokens, room - tokens.len()));
        Ok(frame.around(&[&tokens]))
    }

    fn pair(&self, field: &Field, query: &Excerpt, text: &str) -> Result<(Vec<TokenId>, Vec<u32>)> {
        let document = match self.recipe.is_instructed {
            true => self.excerpt(field, &qwen::document(text))?,
            false => self.excerpt(field, text)?,
        };
        let (frame, len) = (&self.recipe.frame, document.len.min(self.document_tokens.unwrap_or(usize::MAX)));
        let is_exact = query.len == query.tokens.len() && len <= document.tokens.len();
        self.check_len(field, frame.own_tokens() + query.len + len, is_exact)?;
        let [first, second] = shares([query.len, len], self.limit - frame.own_tokens());
        Ok(frame.around(&[self.kept(&query.tokens, first), self.kept(&document.tokens, second)]))
    }

    fn check_len(&self, field: &Field, len: usize, is_exact: bool) -> Result<()> {
        if len <= self.limit || self.truncation.is_some() {
            return Ok(());
        }
        let (about, limit) = (if is_exact { "" } else { "about " }, self.limit);
        let beside = if self.query.is_some() { " with the query" } else { "" };
        // LiteLLM and other clients know the error by OpenAI's words for the limit.
        let problem = format!(
            "has {about}{len} tokens{beside}, and this model's maximum context length is {limit} tokens; shorten it, or set `truncate` to true"
        );
        Err(Error::too_long(field.clone(), problem))
    }

    fn keeps_end(&self) -> bool {
        self.truncation.is_some_and(|truncation| truncation.keeps_end)
    }

    fn kept<'t, T>(&self, tokens: &'t [T], most: usize) -> &'t [T] {
        let len = most.min(tokens.len());
        if self.keeps_end() { &tokens[tokens.len() - len..] } else { &tokens[..len] }
    }
}

pub fn checked_ids(field: &Field, ids: impl Iterator<Item = i64>, vocab_size: usize) -> Result<Vec<TokenId>> {
    let check = |id| {
        let is_known = (0..vocab_size as i64).contains(&id);
        require!(is_known, field.clone(), "token id {id} is outside the vocabulary of {vocab_size}");
        Ok(id as TokenId)
    };
    ids.map(check).collect()
}

/// How much of each text of a pair fits the room. The longer one is cut first, as in Transformers.
fn shares([first, second]: [usize; 2], room: usize) -> [usize; 2] {
    let shorter = first.min(second).min(room / 2);
    let longer = first.max(second).min(room - shorter);
    if first > second { [longer, shorter] } else { [shorter, longer] }
}

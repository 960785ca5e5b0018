//! What every step of preparing a request has at hand, and the tokenizing that they share.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::limits::check_text_size;
use crate::generate::error::{Error, Field, Result};
use crate::generate::loaded::LoadedModel;
use crate::generate::queue::Ticket;
use crate::generate::server::Server;
use crate::generate::turns::LONG_TEXT_BYTES;
use crate::text::{TokenId, Tokenizer};

const SLICE_BYTES: usize = 16 << 10;

pub struct Preparation<'a> {
    pub server: &'a Server,
    pub model: &'a LoadedModel,
    pub ticket: &'a mut Ticket,
    /// The longest prompt that the request can use. Absent if it truncates, or only counts tokens.
    pub most_tokens: Option<usize>,
    pub ignored: Vec<Field>,
}

impl<'a> Preparation<'a> {
    pub fn new(server: &'a Server, model: &'a LoadedModel, ticket: &'a mut Ticket) -> Self {
        Self { server, model, ticket, most_tokens: None, ignored: Vec::new() }
    }

    /// Notes a part of the request that has no effect.
    pub fn ignore(&mut self, field: impl Into<Field>) {
        self.ignored.push(field.into());
    }

    /// Runs `encode` on a text of the request, within the limits on size and memory.
    pub fn tokenize(
        &self,
        field: Field,
        text: &str,
        encode: impl FnOnce(&Tokenizer, &str) -> anyhow::Result<Vec<TokenId>>,
    ) -> Result<Vec<TokenId>> {
        check_text_size(self.server, field.clone(), text.len())?;
        let _turn = one_at_a_time(text);
        self.ticket.abandonment.check()?;
        let tokens =
            encode(&self.model.tokenizer, text).map_err(|error| Error::invalid(field.clone(), error))?;
        // A tokenizer may have tokens that the model has no embedding for.
        self.model.token_ids(field, tokens)
    }

    /// A raw prompt, in which the spelling of a special token is that token.
    pub fn tokenize_raw(&self, text: &str, add_special_tokens: bool) -> Result<Vec<TokenId>> {
        self.tokenize(Field::Input, text, |tokenizer, text| tokenizer.encode(text, add_special_tokens))
    }

    /// A template's output, in which the messages' text is guarded from becoming special tokens.
    pub fn tokenize_rendered(&self, text: &str, add_special_tokens: bool) -> Result<Vec<TokenId>> {
        self.tokenize(Field::Input, text, |tokenizer, text| {
            tokenizer.encode_guarded(text, add_special_tokens)
        })
    }

    /// Refuses a prompt that is far too long for the model, having tokenized only enough to know it.
    pub fn refuse_early(&self, text: &str) -> Result<()> {
        check_text_size(self.server, Field::Input, text.len())?;
        let Some(most) = self.most_tokens.filter(|_| text.len() > LONG_TEXT_BYTES) else { return Ok(()) };
        let (mut rest, mut count) = (text, 0);
        // Slices tokenize differently only at their cuts, which the factor covers many times over.
        while count <= 2 * most && !rest.is_empty() {
            let slice;
            (slice, rest) = rest.split_at(rest.floor_char_boundary(SLICE_BYTES));
            count += self.model.tokenizer.encode_guarded(slice, false).map_or(0, |tokens| tokens.len());
        }
        if rest.is_empty() {
            return Ok(());
        }
        let estimate = count * text.len() / (text.len() - rest.len());
        Err(Error::overflow(format_args!("about {estimate}"), most))
    }
}

/// Held while a text is tokenized, which takes memory many times its size.
pub fn one_at_a_time(text: &str) -> Option<MutexGuard<'static, ()>> {
    static LONG_TEXTS: Mutex<()> = Mutex::new(());
    (text.len() > LONG_TEXT_BYTES).then(|| LONG_TEXTS.lock().unwrap_or_else(PoisonError::into_inner))
}

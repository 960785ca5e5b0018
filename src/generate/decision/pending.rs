//! A decision that the engine has been given.

use super::tree::{Odds, Tree};
use crate::generate::error::{Error, ErrorKind, Result};
use crate::generate::event::Header;
use crate::generate::generation::Generation;

pub struct Decided {
    pub model: String,
    pub fingerprint: String,
    /// For each question.
    pub odds: Vec<Odds>,
    /// Those of the state once, and those of every question.
    pub tokens: usize,
}

/// Dropping it cancels the request.
pub struct Deciding {
    pub(in crate::generate) header: Header,
    pub(in crate::generate) generation: Generation,
    pub(in crate::generate) trees: Vec<Tree>,
    pub(in crate::generate) tokens: usize,
}

impl Deciding {
    pub async fn results(mut self) -> Result<Decided> {
        while let Some(events) = self.generation.next().await {
            events?;
        }
        let odds = self.trees.iter().map(Tree::odds).collect::<Option<_>>();
        let odds = odds.ok_or_else(|| Error::new(ErrorKind::Internal, "a question was not scored"))?;
        Ok(Decided {
            model: self.header.model,
            fingerprint: self.header.fingerprint,
            odds,
            tokens: self.tokens,
        })
    }
}

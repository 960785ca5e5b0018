//! From constraints on the output to masks over the vocabulary.
//!
//! Every [`Constraint`] is written out as a Lark [`Grammar`], which the [`Compiler`] turns into a
//! [`Matcher`] over the text of the reply. A [`Guide`] adds what belongs to the request: its
//! reasoning, its ending tokens and its token budget.

mod automaton;
mod cache;
mod cancel;
mod compiled;
mod compiler;
mod completion;
mod compose;
mod cursor;
mod decoder;
mod error;
mod escape;
mod guide;
mod isolation;
mod mask;
mod matcher;
mod messages;
mod quoted;
mod quotes;
mod source;
mod speculation;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod vocabulary;

pub use cancel::Cancel;
pub use compiler::{Compiler, LastMessage};
pub use compose::Either;
pub use error::{GrammarError, Result};
pub use guide::{Guide, GuideOptions, Reasoning};
pub use mask::TokenMask;
pub use matcher::{Effort, Matcher, Sharing};
pub use quoted::{Quoted, StringGrammar};
pub use quotes::{Quotes, Unquoter};
pub use source::{
    Constraint, Context, Grammar, JsonOptions, Lark, MAX_GRAMMAR_BYTES, Schema, Unsupported, Whitespace,
    repair,
};

//! The kinds of constraint, and how each is written as a Lark grammar.

mod gbnf;
mod lark;
mod regex;
mod schema;
mod tags;
mod terminal_depth;
mod user_lark;

use serde_json::{Value, json};

pub use lark::{Grammar, Lark, Source};
pub use schema::{Schema, Unsupported};

use super::{Compiler, GrammarError, Result};
use crate::bom;
use crate::text::Tokenizer;

pub const MAX_GRAMMAR_BYTES: usize = 4 << 20;
/// The most rules, literals or subschemas in one constraint. They drive llguidance's recursion, and work
/// that is quadratic and that its own limits do not count.
const MAX_PARTS: usize = 20_000;
/// Levels of references and groups in one terminal. The time to compile it grows faster than their square.
const MAX_TERMINAL_DEPTH: usize = 200;

/// What the whole output must be.
#[derive(Clone, Debug, PartialEq)]
pub enum Constraint {
    JsonSchema {
        schema: Value,
        options: JsonOptions,
    },
    JsonObject {
        options: JsonOptions,
    },
    Regex(String),
    Choice(Vec<String>),
    /// In Lark or GBNF.
    Grammar(String),
    /// With `structures` and `triggers`, or with a `format`.
    StructuralTag(Value),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JsonOptions {
    pub whitespace: Whitespace,
    /// Closes the objects of a schema that do not say otherwise.
    pub disable_additional_properties: bool,
}

/// What may fill a gap between the parts of a JSON value.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Whitespace {
    /// Up to 40 characters.
    #[default]
    Bounded,
    None,
    Pattern(String),
}

impl Constraint {
    /// The special tokens that this constraint spells out. They must stay visible in the output.
    pub fn markers(&self, tokenizer: &Tokenizer) -> Vec<String> {
        let Self::StructuralTag(tag) = self else { return Vec::new() };
        let source = tag.to_string();
        let special =
            tokenizer.ids().filter(|&id| tokenizer.is_special(id)).filter_map(|id| tokenizer.entry(id));
        special.filter(|spelling| source.contains(spelling)).collect()
    }

    pub fn grammar(&self, compiler: &Compiler) -> Result<Grammar> {
        let mut lark = Lark::default();
        let start = match self {
            Self::JsonSchema { schema, options } => {
                let schema = compiler.schema(schema, options, Unsupported::Refuse)?;
                return lark.finish_json(&schema.value, &options.whitespace);
            }
            Self::JsonObject { options } => {
                return lark.finish_json(&json!({"type": "object"}), &options.whitespace);
            }
            Self::Regex(pattern) => lark.regex(pattern)?,
            Self::Choice(choices) if choices.is_empty() => {
                return Err(GrammarError::invalid("there are no choices"));
            }
            Self::Choice(choices) => {
                lark.terminal(&Lark::any_of(choices.iter().map(|choice| Lark::literal(choice))))
            }
            Self::Grammar(source) => {
                let source = bom::strip(source);
                return if gbnf::is_gbnf(source) {
                    gbnf::convert(source)
                } else {
                    user_lark::adopt(source, compiler)
                };
            }
            Self::StructuralTag(tag) => {
                Schema::check_depth(tag)?;
                lark = Lark::with_markers(self.markers(compiler.tokenizer()));
                tags::convert(tag, &mut lark, compiler)?
            }
        };
        Ok(lark.finish(&start))
    }
}

pub(super) fn check_size(source: &str) -> Result<()> {
    match source.len() {
        0..=MAX_GRAMMAR_BYTES => Ok(()),
        len => Err(GrammarError::invalid(format_args!(
            "it takes {len} bytes, and the limit is {MAX_GRAMMAR_BYTES}"
        ))),
    }
}

fn check_parts(count: usize, parts: &str) -> Result<()> {
    match count {
        0..=MAX_PARTS => Ok(()),
        _ => Err(GrammarError::invalid(format_args!("it has more than {MAX_PARTS} {parts}"))),
    }
}

//! The grammar of a tool's arguments, in each syntax.

mod escaped;
mod shape;
mod strings;
mod tagged;

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

pub use shape::Type;

use super::format::Syntax;
use crate::grammar::{Lark, Result, Unsupported, Whitespace};
use shape::Shapes;

/// The types that each parameter may have. The key of those that are not listed is `None`.
pub type ParameterTypes = HashMap<Option<String>, BTreeSet<Type>>;

/// By the name of the tool. Only a syntax that writes strings without quotes needs them.
pub type Parameters = HashMap<String, ParameterTypes>;

pub struct Arguments {
    pub rule: String,
    pub types: ParameterTypes,
    /// Keywords that JSON could enforce, and this syntax cannot.
    pub dropped: BTreeSet<String>,
}

/// Adds to `lark` the arguments that fit `schema`.
pub fn write(
    syntax: Syntax,
    schema: &Value,
    whitespace: &Whitespace,
    unsupported: Unsupported,
    lark: &mut Lark,
) -> Result<Arguments> {
    let mut shapes = Shapes::new(schema, unsupported);
    let (rule, types) = match syntax {
        Syntax::Json => (lark.json(schema, whitespace)?, ParameterTypes::new()),
        Syntax::Tagged => tagged::arguments(&mut shapes, lark)?,
        Syntax::Escaped => (escaped::arguments(&mut shapes, lark)?, ParameterTypes::new()),
    };
    lark.check_size()?;
    Ok(Arguments { rule, types, dropped: shapes.dropped })
}

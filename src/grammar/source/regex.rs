//! A checked regular expression.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

use super::Lark;
use crate::grammar::{GrammarError, Result};

const MAX_PATTERN_BYTES: usize = 1 << 16;
const MAX_EXAMPLE_BYTES: usize = 256;

pub struct Regex<'a> {
    pattern: &'a str,
    syntax: Hir,
}

impl<'a> Regex<'a> {
    pub fn parse(pattern: &'a str) -> Result<Self> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(GrammarError::invalid(format_args!("a regex is over {MAX_PATTERN_BYTES} bytes")));
        }
        Ok(Self { pattern, syntax: regex_syntax::parse(pattern).map_err(GrammarError::invalid)? })
    }

    /// A terminal for the texts that match as a whole.
    pub fn whole(&self) -> String {
        self.terminal("")
    }

    /// A terminal for texts that have a match in them, with `\d` and `\w` as in JSON Schema.
    pub fn search(&self) -> String {
        let margin = |anchored| if anchored { "" } else { Lark::ANY_TEXT };
        let before = margin(self.syntax.properties().look_set_prefix_any().contains(Look::Start));
        let after = margin(self.syntax.properties().look_set_suffix_any().contains(Look::End));
        format!("({before} {} {after})", self.terminal("dw"))
    }

    /// A short text that matches.
    pub fn example(&self) -> Option<String> {
        example(&self.syntax)
    }

    fn terminal(&self, ascii_classes: &str) -> String {
        match self.pattern {
            "" => Lark::literal(""),
            pattern => format!("/{}/", llguidance::regex_to_lark(pattern, ascii_classes)),
        }
    }
}

fn example(syntax: &Hir) -> Option<String> {
    if syntax.properties().minimum_len()? > MAX_EXAMPLE_BYTES {
        return None;
    }
    match syntax.kind() {
        HirKind::Empty | HirKind::Look(_) => Some(String::new()),
        HirKind::Literal(literal) => String::from_utf8(literal.0.to_vec()).ok(),
        HirKind::Class(Class::Unicode(class)) => {
            let readable = class.iter().find(|range| range.end() >= '0').map(|range| range.start().max('0'));
            readable.or(class.iter().next().map(|range| range.end())).map(String::from)
        }
        HirKind::Class(Class::Bytes(class)) => {
            class.iter().next().map(|range| char::from(range.end()).into())
        }
        HirKind::Repetition(repetition) if repetition.min == 0 => Some(String::new()),
        HirKind::Repetition(repetition) => Some(example(&repetition.sub)?.repeat(repetition.min as usize)),
        HirKind::Capture(capture) => example(&capture.sub),
        HirKind::Concat(parts) => parts.iter().map(example).collect(),
        HirKind::Alternation(alternatives) => alternatives.iter().filter_map(example).min_by_key(String::len),
    }
}

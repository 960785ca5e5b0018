//! Converts GBNF, the grammar notation of llama.cpp, to Lark.
//!
//! The two have the same operators, so the conversion goes symbol by symbol, with no recursion. Rules
//! that lead to no recursion become terminals, which are much faster to match.

use std::collections::HashMap;

use super::{Lark, check_parts};
use crate::grammar::{GrammarError, Result};

enum Symbol<'a> {
    Reference(&'a str),
    Lark(String),
}

struct Rule<'a> {
    name: &'a str,
    body: Vec<Symbol<'a>>,
}

pub fn is_gbnf(source: &str) -> bool {
    Reader { rest: source }.rule_head().is_some()
}

/// Adds the grammar's rules to `lark`, and returns the name of its root.
pub fn convert(source: &str, lark: &mut Lark) -> Result<String> {
    let rules = Reader { rest: source }.rules(lark)?;
    let mut indexes = HashMap::new();
    for (index, rule) in rules.iter().enumerate() {
        if indexes.insert(rule.name, index).is_some() {
            return Err(GrammarError::invalid(format_args!(
                "the GBNF rule `{}` is defined twice",
                rule.name
            )));
        }
    }
    let index_of = |name: &str| {
        indexes
            .get(name)
            .copied()
            .ok_or_else(|| GrammarError::invalid(format_args!("there is no GBNF rule `{name}`")))
    };
    let references = |rule: &Rule| {
        let names = rule
            .body
            .iter()
            .filter_map(|symbol| if let Symbol::Reference(name) = symbol { Some(name) } else { None });
        names.map(|name| index_of(name)).collect::<Result<Vec<_>>>()
    };
    let names: Vec<_> = (without_recursion(&rules.iter().map(references).collect::<Result<Vec<_>>>()?)
        .into_iter())
    .map(|is_terminal| if is_terminal { lark.declare().to_uppercase() } else { lark.declare() })
    .collect();
    for (rule, name) in rules.iter().zip(&names) {
        let body = rule.body.iter().map(|symbol| match symbol {
            Symbol::Reference(name) => names[indexes[name]].as_str(),
            Symbol::Lark(text) => text,
        });
        lark.define(name, &body.collect::<Vec<_>>().join(" "));
    }
    Ok(names[index_of("root")?].clone())
}

/// For each rule, whether following its `references` always comes to an end.
fn without_recursion(references: &[Vec<usize>]) -> Vec<bool> {
    let mut users = vec![Vec::new(); references.len()];
    for (user, used) in references.iter().enumerate() {
        used.iter().for_each(|&rule| users[rule].push(user));
    }
    let mut unresolved: Vec<_> = references.iter().map(Vec::len).collect();
    let mut resolved: Vec<_> = (0..references.len()).filter(|&rule| unresolved[rule] == 0).collect();
    while let Some(rule) = resolved.pop() {
        for &user in &users[rule] {
            unresolved[user] -= 1;
            resolved.extend((unresolved[user] == 0).then_some(user));
        }
    }
    unresolved.into_iter().map(|count| count == 0).collect()
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn rules(mut self, lark: &mut Lark) -> Result<Vec<Rule<'a>>> {
        let mut rules = Vec::new();
        let mut parts = 0;
        while let Some(name) = self.rule_head() {
            let mut body = Vec::new();
            while !self.at_end() && self.clone().rule_head().is_none() {
                parts += usize::from(self.rest.starts_with(['(', '[', '"']));
                body.push(self.symbol(lark)?);
            }
            rules.push(Rule { name, body });
            check_parts(rules.len() + parts, "rules, groups and literals")?;
        }
        Ok(rules)
    }

    fn rule_head(&mut self) -> Option<&'a str> {
        let name = self.name()?;
        (!self.at_end() && self.eat("::=")).then_some(name)
    }

    fn name(&mut self) -> Option<&'a str> {
        if self.at_end() {
            return None;
        }
        Some(self.take_while(|next| next.is_ascii_alphanumeric() || "-_".contains(next)))
            .filter(|name| !name.is_empty())
    }

    fn symbol(&mut self, lark: &mut Lark) -> Result<Symbol<'a>> {
        if let Some(name) = self.name() {
            return Ok(Symbol::Reference(name));
        }
        Ok(Symbol::Lark(match self.next()? {
            operator @ ('(' | ')' | '|' | '*' | '+' | '?') => operator.to_string(),
            '.' => "/(?s:.)/".to_owned(),
            '{' => {
                format!("{{{}", self.take_while(|next| next.is_ascii_digit() || ", ".contains(next)))
                    + self.expect("}")?
            }
            '[' => self.class()?,
            '"' => {
                let mut text = String::new();
                while !self.eat("\"") {
                    text.push(self.character()?);
                }
                lark.note_closer(&text);
                Lark::literal(&text)
            }
            other => return Err(self.error(&format!("unexpected `{}`", other.escape_debug()))),
        }))
    }

    /// The rest of a character class, as a regex.
    fn class(&mut self) -> Result<String> {
        let mut class = if self.eat("^") { "/[^" } else { "/[" }.to_owned();
        while !self.eat("]") {
            class.extend(self.character()?.escape_unicode());
            if !self.rest.starts_with("-]") && self.eat("-") {
                class.push('-');
                class.extend(self.character()?.escape_unicode());
            }
        }
        Ok(class + "]/")
    }

    fn character(&mut self) -> Result<char> {
        if !self.eat("\\") {
            return self.next();
        }
        let digits = match self.next()? {
            'x' => 2,
            'u' => 4,
            'U' => 8,
            'n' => return Ok('\n'),
            'r' => return Ok('\r'),
            't' => return Ok('\t'),
            other if other.is_ascii_punctuation() => return Ok(other),
            _ => return Err(self.error("unknown escape")),
        };
        let code = self.rest.get(..digits).and_then(|hex| u32::from_str_radix(hex, 16).ok());
        let character = code.and_then(char::from_u32).ok_or_else(|| self.error("bad character code"))?;
        self.rest = &self.rest[digits..];
        Ok(character)
    }

    /// Skips whitespace and comments.
    fn at_end(&mut self) -> bool {
        self.take_while(char::is_whitespace);
        while self.eat("#") {
            self.take_while(|next| next != '\n');
            self.take_while(char::is_whitespace);
        }
        self.rest.is_empty()
    }

    fn next(&mut self) -> Result<char> {
        let next =
            self.rest.chars().next().ok_or_else(|| GrammarError::invalid("the GBNF ends too early"))?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.find(|next| !wanted(next)).unwrap_or(self.rest.len()));
        taken
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, text: &'static str) -> Result<&'static str> {
        if self.eat(text) { Ok(text) } else { Err(self.error(&format!("expected `{text}`"))) }
    }

    fn error(&self, problem: &str) -> GrammarError {
        let ahead: String = self.rest.chars().take(20).collect();
        GrammarError::invalid(format_args!("{problem} in the GBNF, before {ahead:?}"))
    }
}

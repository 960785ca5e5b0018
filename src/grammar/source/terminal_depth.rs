//! Limits how deeply the terminals of a Lark grammar are built from one another.

use std::collections::HashMap;

use super::MAX_TERMINAL_DEPTH;
use crate::grammar::{GrammarError, Result};

/// Is given a grammar piece by piece.
#[derive(Default)]
pub struct TerminalDepth<'a> {
    /// For each terminal, those that it uses, and how many levels down.
    uses: HashMap<&'a str, Vec<(&'a str, usize)>>,
    /// The name at the start of the latest definition.
    defining: &'a str,
    in_line: bool,
    groups: usize,
}

impl<'a> TerminalDepth<'a> {
    pub fn read(&mut self, piece: &'a str) {
        match piece {
            "\n" | "{" if self.groups == 0 && (piece == "\n" || !is_terminal(self.defining)) => {
                self.in_line = false
            }
            "(" | "[" => self.groups += 1,
            ")" | "]" => self.groups = self.groups.saturating_sub(1),
            "|" => self.in_line = true,
            name if name.starts_with(is_in_name) && !self.in_line => {
                (self.defining, self.in_line) = (name, true)
            }
            name if is_terminal(name) && is_terminal(self.defining) => {
                self.uses.entry(self.defining).or_default().push((name, self.groups + 1));
            }
            _ => {}
        }
    }

    pub fn check(&self) -> Result<()> {
        let mut depths = HashMap::new();
        match self.uses.keys().all(|name| self.depth(name, MAX_TERMINAL_DEPTH, &mut depths).is_some()) {
            true => Ok(()),
            false => Err(GrammarError::invalid(format_args!(
                "its terminals are circular, or nested more than {MAX_TERMINAL_DEPTH} levels deep"
            ))),
        }
    }

    /// The terminal's depth, if that is within `limit`.
    fn depth(&self, name: &'a str, limit: usize, known: &mut HashMap<&'a str, usize>) -> Option<usize> {
        if let Some(&depth) = known.get(name) {
            return (depth <= limit).then_some(depth);
        }
        let mut depth = 0;
        for &(used, levels) in self.uses.get(name).into_iter().flatten() {
            depth = depth.max(levels + self.depth(used, limit.checked_sub(levels)?, known)?);
        }
        known.insert(name, depth);
        Some(depth)
    }
}

pub fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-".contains(character)
}

fn is_terminal(name: &str) -> bool {
    name.trim_start_matches('_').starts_with(|first: char| first.is_ascii_uppercase())
}

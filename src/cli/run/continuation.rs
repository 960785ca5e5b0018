//! Lets a backslash at the end of a line carry a message on to the next.
//!
//! The whole message is one edit, since the library drops the keys that came along with the end of one.

use std::cell::RefCell;

use rustyline::Helper;
use rustyline::completion::Completer;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};

#[derive(Default)]
pub struct Continuation {
    /// The lines at whose backslash Enter was pressed. Those of pasted code keep theirs.
    continued: RefCell<Vec<String>>,
}

impl Continuation {
    /// Without the backslashes that only carried it on.
    pub fn message(&self, typed: &str) -> String {
        let continued = self.continued.borrow();
        let lines = typed.split('\n').map(|line| {
            line.strip_suffix('\\').filter(|_| continued.iter().any(|own| own == line)).unwrap_or(line)
        });
        Vec::from_iter(lines).join("\n")
    }
}

impl Validator for Continuation {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let last = context.input().rsplit('\n').next().filter(|line| line.ends_with('\\'));
        self.continued.borrow_mut().extend(last.map(str::to_owned));
        Ok(if last.is_some() { ValidationResult::Incomplete } else { ValidationResult::Valid(None) })
    }
}

impl Completer for Continuation {
    type Candidate = String;
}

impl Hinter for Continuation {
    type Hint = String;
}

impl Highlighter for Continuation {}

impl Helper for Continuation {}

//! How a question is put to a chat model. Each word here is paid for by every question.

use super::request::{Alternative, Question, QuestionKind};
use crate::chat::{Conversation, Ending, Message, Role};

/// The model's reply is begun for it, which also keeps a thinking model from reasoning first.
const OPENING: &str = "Answer:";

/// Without a question, it shows where the prompts of all questions part.
pub fn conversation(state: &str, question: Option<&Question>) -> Conversation {
    let gap = if state.is_empty() { "" } else { "\n\n" };
    let text = format!("{state}{gap}Question: {}", question.map(asking).unwrap_or_default());
    Conversation {
        messages: vec![Message::new(Role::User, text), Message::new(Role::Assistant, OPENING)],
        reasoning_effort: Some("none".to_owned()),
        ending: Ending::Continue,
        ..Conversation::default()
    }
}

fn asking(Question { kind, instructions, alternatives, .. }: &Question) -> String {
    let line = |Alternative { label, description }: &Alternative| match description {
        Some(description) => Some(format!("\n- {label}: {description}")),
        None => (*kind != QuestionKind::YesNo).then(|| format!("\n- {label}")),
    };
    let demand = match kind {
        QuestionKind::YesNo => "Answer yes or no.",
        QuestionKind::Choice => "Answer with one option.",
        QuestionKind::Score => "Answer with one number.",
    };
    format!("{instructions}{}\n{demand}", String::from_iter(alternatives.iter().filter_map(line)))
}

/// How a label would follow the opening: as it is given, and with its first letter in the other case.
pub fn spellings(label: &str) -> [String; 2] {
    let (first, rest) = label.split_at(label.ceil_char_boundary(1));
    let other = if first.to_lowercase() == first { first.to_uppercase() } else { first.to_lowercase() };
    [format!(" {label}"), format!(" {other}{rest}")]
}

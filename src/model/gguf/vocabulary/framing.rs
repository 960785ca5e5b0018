//! The special tokens that a tokenizer puts around a text, or around a pair of them.

use serde_json::{Value, json};

/// A token's id and its spelling.
pub type Token<'a> = (u64, &'a str);

/// With `has_types`, a pair is BERT's: its second text is of type 1. Otherwise it is RoBERTa's, with two
/// tokens between its texts.
pub fn post_processor(start: Option<Token>, end: Option<Token>, has_types: bool) -> Value {
    let token = |token: Option<Token>, kind| {
        token.map(|(_, id)| json!({"SpecialToken": {"id": id, "type_id": kind}}))
    };
    let text = |id, kind| Some(json!({"Sequence": {"id": id, "type_id": kind}}));
    let second = u8::from(has_types);
    let single = [token(start, 0), text("A", 0), token(end, 0)];
    let more = [token(end.filter(|_| !has_types), 0), text("B", second), token(end, second)];
    let tokens = start.into_iter().chain(end);
    let tokens =
        tokens.map(|(id, spelling)| (spelling, json!({"id": spelling, "ids": [id], "tokens": [spelling]})));
    json!({
        "type": "TemplateProcessing",
        "single": Value::from_iter(single.iter().flatten().cloned()),
        "pair": Value::from_iter(single.into_iter().chain(more).flatten()),
        "special_tokens": Value::from_iter(tokens),
    })
}

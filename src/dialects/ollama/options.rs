//! Reads `options`. Its members become fields of the request, so that it can hold any of our own controls
//! too: Ollama's SDKs have no other place for those.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::dialects::body::Body;
use crate::dialects::error::Result;
use crate::json;

#[derive(Deserialize, JsonSchema)]
pub struct OptionsField {
    /// Ollama's options, such as temperature and num_predict, and any of this server's own controls.
    options: Option<Map<String, Value>>,
}

fn take(body: &mut Body) -> Result<Map<String, Value>> {
    let mut options = body.read::<OptionsField>()?.options.unwrap_or_default();
    json::tidy(&mut options);
    Ok(options)
}

/// For a route on which none of Ollama's own options has an effect.
pub fn lift_unchanged(body: &mut Body) -> Result<()> {
    let options = take(body)?;
    body.lift("options", options, |name| name)
}

pub fn lift(body: &mut Body) -> Result<()> {
    let mut options = take(body)?;
    let count = |options: &Map<_, Value>, name| options.get(name).and_then(Value::as_i64);
    // Below zero, it means no limit.
    if count(&options, "num_predict").is_some_and(i64::is_negative) {
        options.shift_remove("num_predict");
    }
    // Our penalty has no window, so only "none" and "all" take effect.
    if let Some(window @ (0 | -1)) = count(&options, "repeat_last_n") {
        options.shift_remove("repeat_last_n");
        options.extend((window == 0).then(|| ("repeat_penalty".to_owned(), 1.into())));
    }
    body.lift("options", options, |name| match name {
        "num_predict" => "max_tokens",
        "repeat_penalty" => "repetition_penalty",
        same => same,
    })
}

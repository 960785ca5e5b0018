//! How every dialect is asked for the text that rewinds took back, and how it reports that.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::generate::{self, Cause};

#[derive(Deserialize, JsonSchema)]
pub struct WithdrawnField {
    /// Reports the text that banned_strings or on_loop took back, apart from the content.
    pub return_withdrawn: Option<bool>,
}

/// Text that was generated and taken back. It is in no other field.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Withdrawn {
    text: String,
    #[schemars(extend("enum" = ["banned_string", "loop", "processor"]))]
    reason: &'static str,
    /// Where it stood.
    #[schemars(extend("enum" = ["content", "reasoning"]))]
    field: &'static str,
    /// How many code points of that field were sent before it.
    offset: usize,
}

impl From<generate::Withdrawn> for Withdrawn {
    fn from(generate::Withdrawn { text, reason, is_reasoning, offset }: generate::Withdrawn) -> Self {
        let reason = match reason {
            Cause::BannedString => "banned_string",
            Cause::Loop => "loop",
            Cause::Processor => "processor",
        };
        Self { text, reason, field: if is_reasoning { "reasoning" } else { "content" }, offset }
    }
}

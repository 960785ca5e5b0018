//! A thinking block's `signature`. It proves nothing: it carries the thinking that a client did not want
//! shown, so that the model has it again in the next request.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// The format's version.
const PREFIX: &str = "sconce1:";

/// Never empty, since clients drop a block that has no signature.
pub fn carrying(thinking: &str) -> String {
    format!("{PREFIX}{}", BASE64_STANDARD.encode(thinking))
}

/// Absent for another server's signature.
pub fn carried(signature: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(signature.strip_prefix(PREFIX)?).ok()?).ok()
}

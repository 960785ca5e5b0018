//! The byte-order mark, which Windows tools put before UTF-8 and which is no part of the text.

pub fn strip(text: &str) -> &str {
    text.trim_start_matches('\u{FEFF}')
}

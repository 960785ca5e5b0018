//! Requests as other programs save them give the same result, or a message that names the cause.

use serde_json::json;

use crate::model::letters;
use crate::server::Server;
use crate::support::COMPLETIONS;

#[test]
fn counts_in_a_schema_may_have_a_point() {
    let word = json!({"maxLength": 2.0, "minLength": 2.0, "type": "string"});
    let schema = json!({"type": "array", "items": word, "minItems": 2.0, "maxItems": 2.0});
    let outputs = json!({"json": schema, "disable_any_whitespace": true});
    assert_eq!(
        Server::start(letters()).complete(json!({"structured_outputs": outputs})).text,
        r#"["aa","aa"]"#
    );
}

#[test]
fn a_grammar_may_have_a_byte_order_mark_and_crlf() {
    let server = Server::start(letters());
    for grammar in
        ["\u{FEFF}root ::= a\r\n# why\r\na ::= \"dc\"\r\n", "\u{FEFF}start: a\r\n// why\r\na: \"dc\"\r\n"]
    {
        assert_eq!(server.complete(json!({"guided_grammar": grammar})).text, "dc");
    }
}

#[test]
fn other_encodings_are_refused_by_name() {
    let (server, text) = (Server::start(letters()), r#"{"prompt": "cafe"}"#);
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for body in [utf16(text), utf16(&format!("\u{FEFF}{text}")), b"{\"prompt\": \"caf\xE9\"}".to_vec()] {
        assert!(
            server.send(COMPLETIONS, &[], &body).error(400)["message"].to_string().contains("not in UTF-8")
        );
    }
}

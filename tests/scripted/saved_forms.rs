//! Requests as other programs save them give the same result, or a message that names the cause.

use serde_json::json;

use crate::model::letters;
use crate::server::{Server, Setup};
use crate::support::{COMPLETIONS, user, with};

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
fn the_order_of_a_tools_keys_does_not_reach_the_prompt() {
    let setup = Setup::new(letters()).template("{{ tools | tojson }}");
    let server = setup.flags(&["--tool-call-parser", "hermes"]).start();
    let function = json!({"strict": true, "parameters": {}, "description": "d", "name": "f"});
    let tools = json!([{"function": function, "type": "function"}]);
    assert_eq!(
        server.render(&with(&user("a"), json!({"tools": tools}))).0,
        r#"[{"type": "function", "function": {"name": "f", "description": "d", "parameters": {}, "strict": true}}]"#
    );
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

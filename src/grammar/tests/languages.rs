//! Which texts each kind of constraint admits.

use serde_json::{Value, json};

use super::{PERSON, format, grammar, person, regex, schema};
use crate::grammar::testing::{Markers, Model};
use crate::grammar::{Constraint, JsonOptions, Whitespace};

#[track_caller]
fn check(constraint: &Constraint, matching: &[&str], others: &[&str]) {
    Model::new().check(constraint, matching, others);
}

#[test]
fn a_schema_fixes_the_keys_and_their_order() {
    let others =
        [r#"{"city": "Oslo", "full_name": "Kari"}"#, r#"{"full_name": "Kari"}"#, &format!(" {PERSON}")];
    check(&person(), &[PERSON], &others);
    check(&schema(json!(true)), &["1", "[{}]"], &["", "x"]);
}

#[test]
fn non_ascii_keys_and_values_are_written_exactly() {
    let constraint = schema(
        json!({"properties": {"größe": {"enum": ["日本", "😀"]}}, "required": ["größe"], "type": "object"}),
    );
    check(
        &constraint,
        &[r#"{"größe":"日本"}"#, r#"{"größe":"😀"}"#],
        &[r#"{"größe":"日"}"#, r#"{"grosse":"😀"}"#],
    );
}

#[test]
fn whitespace_follows_the_options() {
    let object =
        |whitespace| Constraint::JsonObject { options: JsonOptions { whitespace, ..JsonOptions::default() } };
    let spaced = |len| format!("{{{}}}", " ".repeat(len));
    check(&object(Whitespace::Bounded), &["{}", &spaced(40)], &[&spaced(41), "[]"]);
    check(&object(Whitespace::None), &[r#"{"a":1}"#], &[r#"{"a": 1}"#]);
    check(&object(Whitespace::Pattern(" ?".to_owned())), &[r#"{"a": 1}"#, "{}"], &[&spaced(2), "{\n}"]);
}

#[test]
fn a_schema_cannot_set_options_of_its_own() {
    let loose = json!({"type": "array", "x-guidance": {"whitespace_pattern": " *"}});
    let too_wide = format!("[{}]", " ".repeat(41));
    check(&schema(loose.clone()), &["[ ]"], &[&too_wide]);
    check(
        &grammar(&format!("start: \"%json\" list # %json\nlist: %json {loose}")),
        &["%json[ ]"],
        &[&format!("%json{too_wide}")],
    );
}

#[test]
fn additional_properties_are_disabled_only_where_the_schema_is_silent() {
    let schema = json!({
        "type": "object",
        "properties": {
            "open": {"type": "object", "additionalProperties": true},
            "shut": {"$ref": "#/$defs/it"},
        },
        "$defs": {"it": {"type": "object"}},
    });
    let options = JsonOptions { disable_additional_properties: true, ..JsonOptions::default() };
    check(
        &Constraint::JsonSchema { schema, options },
        &[r#"{"open":{"a":1},"shut":{}}"#],
        &[r#"{"a":1}"#, r#"{"shut":{"a":1}}"#],
    );
}

#[test]
fn an_object_that_several_subschemas_describe_is_closed_over_all_their_keys() {
    let closed = |schema| {
        let options = JsonOptions { disable_additional_properties: true, ..JsonOptions::default() };
        Constraint::JsonSchema { schema, options }
    };
    let with = |key: &str| json!({"type": "object", "properties": {key: {"const": 1}}, "required": [key]});
    let (both, others) = (r#"{"a":1,"b":1}"#, [r#"{"a":1}"#, r#"{"a":1,"b":2}"#, r#"{"a":1,"b":1,"c":1}"#]);
    check(&closed(json!({"allOf": [with("a"), with("b")]})), &[both], &others);
    check(&closed(json!({"properties": {"a": {}}, "anyOf": [with("b")]})), &[both], &others);
    check(&closed(json!({"anyOf": [with("a"), with("b")]})), &[r#"{"a":1}"#], &[both]);
    let base = json!({"$ref": "#/$defs/a"});
    let pair = json!({"prefixItems": [{"allOf": [base, with("b")]}, base], "$defs": {"a": with("a")}});
    check(&closed(pair), &[&format!(r#"[{both},{{"a":1}}]"#)], &[&format!("[{both},{both}]")]);
}

#[test]
fn large_bounds_are_narrowed_and_never_widened() {
    let integer = |keyword: &str, bound: i64| schema(json!({"type": "integer", keyword: bound}));
    check(&integer("minimum", 9_007_199_254_740_993), &["9007199254741000"], &["9007199254740992"]);
    check(&integer("maximum", 9_007_199_254_740_995), &["9007199254740990"], &["9007199254740996"]);
    check(&integer("exclusiveMaximum", -(1 << 54)), &["-18014398509482000"], &["-18014398509481984"]);
    let long = schema(json!({"type": "integer", "minimum": i64::MIN, "maximum": i64::MAX}));
    check(&long, &["0", "-9000000000000000000", "1234567890123456789"], &["9223372036854775808"]);
    check(&schema(json!({"type": "number", "minimum": 0, "maximum": f64::MAX})), &["0", "1234.5"], &["-1"]);
    check(&schema(json!({"type": "number", "minimum": f64::MIN})), &["-1234.5", "1"], &[]);
    check(&schema(json!({"const": 9_007_199_254_740_991_u64})), &["9007199254740991"], &["9007199254740992"]);
}

#[test]
fn a_short_range_leaves_out_its_exclusive_bound() {
    check(&schema(json!({"exclusiveMinimum": 0, "maximum": 0.5})), &["0.001", "0.5"], &["0", "0.0"]);
    check(&schema(json!({"exclusiveMaximum": 0, "minimum": -0.5})), &["-0.25"], &["-0", "0"]);
    check(&schema(json!({"minimum": 1, "exclusiveMinimum": true, "maximum": 1.5})), &["1.1"], &["1"]);
}

#[test]
fn a_reference_may_be_percent_encoded() {
    let source = json!({
        "$schema": "http://json-schema.org/draft-04/schema#",
        "$ref": "#/components/a%20b", "components": {"a b": {"const": 5}},
    });
    check(&schema(source), &["5"], &["6"]);
}

#[test]
fn const_holds_in_a_draft_that_does_not_have_it() {
    check(&schema(json!({"$schema": "http://json-schema.org/draft-04/schema#", "const": 1})), &["1"], &["2"]);
}

#[test]
fn a_union_with_a_discriminator_is_enforced() {
    let pet =
        |kind: &str| json!({"type": "object", "required": ["is"], "properties": {"is": {"const": kind}}});
    let union = json!({
        "oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}], "discriminator": {"propertyName": "is"},
        "$defs": {"Cat": pet("cat"), "Dog": pet("dog")},
    });
    check(&schema(union), &[r#"{"is":"cat"}"#, r#"{"is":"dog"}"#], &[r#"{"is":"fox"}"#]);
}

#[test]
fn a_regex_matches_the_whole_output() {
    check(&regex(r"^a/\d+$"), &["a/12"], &["a/", "xa/1", "a/1x"]);
    check(&regex("a*"), &["", "aa"], &["b"]);
    check(&regex(""), &[""], &["a"]);
}

#[test]
fn choices_are_literal_and_may_be_prefixes_of_others() {
    let choices = ["a", "abc", "x.*\"\n\x7F", ""];
    check(&Constraint::Choice(choices.map(str::to_owned).into()), &choices, &["ab", "xy"]);
}

#[test]
fn lark_grammars_may_recurse_and_name_special_tokens() {
    check(
        &grammar("start: \"(\" start* \")\" | NUMBER\nNUMBER: /[0-9]+/"),
        &["((1)())", "12"],
        &["(", "())"],
    );
    check(&grammar("start: \"a\" <|pad|> \"b\""), &["a<|pad|>b"], &["ab"]);
}

#[test]
fn gbnf_is_detected_and_converted() {
    let source = r#"
        # Sums of terms.
        root ::= Term ("+" Term)*   # "not a literal"
        Term ::= my-number | "(" root ")" |
            "\"" [^"\]\x61-c-]{1,2} "\u00e9\""
        my-number ::= ( | "-") [0-9]{2,}
    "#;
    check(&grammar(source), &["12+(-345+\"xyé\")"], &["1", "12+", "\"bé\"", "\"-é\"", "\"xyzé\""]);
    check(&grammar(r#"root ::= [a-z]+ "a" ."#), &["baa\n"], &["bb!"]);
}

#[test]
fn text_is_free_between_tagged_structures() {
    let structure = |name: &str, kind: &str| {
        let begin = format!("<fn={name}>");
        json!({"begin": begin, "schema": {"type": kind}, "end": "</fn>"})
    };
    let tag =
        json!({"structures": [structure("a", "integer"), structure("b", "array")], "triggers": ["<fn="]});
    let others = ["<fn=c>1</fn>", "<fn=a>[]</fn>", "so <fn=a>1"];
    check(&Constraint::StructuralTag(tag), &["", "a < b", "so <fn=a>1</fn> and <fn=b>[]</fn>."], &others);
}

fn tag(begin: &str, content: Value, end: &str) -> Value {
    json!({"type": "tag", "begin": begin, "content": content, "end": end})
}

#[test]
fn free_text_ends_at_what_follows_it() {
    let any = json!({"type": "any_text"});
    let answers = json!([{"type": "regex", "pattern": ".+"}, {"type": "const_string", "value": "\n"}]);
    let answer = json!({"type": "or", "elements": answers});
    let elements =
        json!([any, tag("<a>", any.clone(), "</a>"), answer, {"type": "const_string", "value": "!"}]);
    let matching = ["hm<a>x<</a>yes!", "<a></a>\n!"];
    check(
        &format(json!({"type": "sequence", "elements": elements})),
        &matching,
        &["<a></a>yes!!", "<a>x", "<a></a>!"],
    );
    check(&format(json!({"type": "any_text", "excludes": ["no"]})), &["on"], &["a no b"]);
}

#[test]
fn the_number_of_tags_can_be_bounded() {
    let tags = json!([tag("<a>", json!({"type": "regex", "pattern": "[0-9]"}), ";")]);
    let texts = ["", "x", "<a>1;", "x<a>1;", "<a>1;x<a>2;"];
    let check = |mut node: Value, at_least_one: bool, stop_after_first: bool, expected: [u8; 5]| {
        (node["at_least_one"], node["stop_after_first"]) = (at_least_one.into(), stop_after_first.into());
        let model = Model::new();
        let guide = model.guide(&format(node.clone()));
        assert_eq!(texts.map(|text| u8::from(model.can_write(&guide, text))), expected, "{node}");
    };
    let triggered = json!({"type": "triggered_tags", "triggers": ["<"], "tags": tags});
    check(triggered.clone(), false, false, [1, 1, 1, 1, 1]);
    check(triggered.clone(), true, false, [0, 0, 1, 0, 1]);
    check(triggered.clone(), false, true, [1, 1, 1, 1, 0]);
    check(triggered, true, true, [0, 0, 1, 0, 0]);
    let separated = json!({"type": "tags_with_separator", "separator": "x", "tags": tags});
    check(separated.clone(), false, false, [1, 0, 1, 0, 1]);
    check(separated, true, true, [0, 0, 1, 0, 0]);
}

#[test]
fn a_tag_may_spell_a_special_token() {
    let model = Model::with_markers(&["<go>"], Markers::Special);
    let constraint = format(tag("<go>", json!({"type": "json_schema", "json_schema": {"type": "null"}}), ""));
    assert_eq!(constraint.markers(&model.tokenizer), ["<go>"]);
    assert_eq!(model.guide(&constraint).forced(), model.tokenizer.id_of("<go>"));
}

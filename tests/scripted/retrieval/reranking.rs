//! The fields and the reply of `/v1/rerank`.

use serde_json::{Value, json};

use super::pooled::{Files, RERANK};
use crate::support::{items, with};

#[test]
fn documents_come_back_best_first_on_every_path() {
    let server = Files::reranker().start();
    let body =
        json!({"query": "q", "documents": ["-", {"text": "да+", "id": 9}, "x", "y"], "raw_scores": true});
    let results = json!([
        {"index": 1, "relevance_score": 1.0, "document": {"text": "да+", "id": 9}},
        {"index": 2, "relevance_score": 0.0, "document": {"text": "x"}},
        {"index": 3, "relevance_score": 0.0, "document": {"text": "y"}},
        {"index": 0, "relevance_score": -1.0, "document": {"text": "-"}},
    ]);
    for path in [RERANK, "/v2/rerank", "/rerank"] {
        let reply = server.post(path, &body).json();
        assert_eq!((&reply["results"], &reply["usage"]["total_tokens"]), (&results, &json!(24)));
    }
    let indices = |fields| {
        let reply = server.post(RERANK, &with(&body, fields)).json();
        Value::from_iter(items(&reply["results"]).map(|result| result["index"].clone()))
    };
    assert_eq!([indices(json!({"top_n": 2})), indices(json!({"top_k": 1}))], [json!([1, 2]), json!([1])]);
    assert_eq!(
        [indices(json!({"top_n": 0})), indices(json!({"top_n": 9}))],
        [json!([1, 2, 3, 0]), json!([1, 2, 3, 0])]
    );
    let bare = server.post(RERANK, &with(&body, json!({"return_documents": false, "instruction": "i"})));
    assert_eq!(bare.json()["results"][0], json!({"index": 1, "relevance_score": 1.0}));
    assert_eq!(bare.header("x-sconce-ignored"), Some("instruction"));
}

#[test]
fn a_pair_has_its_token_types_and_its_longer_text_is_cut_first() {
    let server = Files::reranker().file("tokenizer_config.json", json!({"model_max_length": 10})).start();
    assert_eq!(
        server.inputs(RERANK, json!({"query": "ab", "documents": ["c"]}))[0].types,
        [0, 0, 0, 0, 1, 1]
    );
    let body = json!({"query": "ab", "documents": ["c", "123456"]});
    server.post(RERANK, &body).refuses("documents", "`documents[1]`: has 11 tokens with the query");
    assert_eq!(server.texts(RERANK, with(&body, json!({"max_tokens_per_doc": 2})))[1], "<bos>ab<eot>12<eos>");
    for (query, document, kept) in [
        ("ab", "123456789", "ab<eot>12345"),
        ("abcdefghi", "12", "abcde<eot>12"),
        ("abcdef", "123456", "abc<eot>1234"),
        ("abcdefg", "123456", "abcd<eot>123"),
    ] {
        let body = json!({"query": query, "documents": [document], "truncate": true});
        assert_eq!(server.texts(RERANK, body), [format!("<bos>{kept}<eos>")]);
    }
}

#[test]
fn bad_fields_are_refused_by_name() {
    let server = Files::reranker().start();
    for (param, words, fields) in [
        ("query", "is required", json!({"query": null})),
        ("documents", "is required", json!({"documents": []})),
        ("documents", "`documents[1]`: must be a string", json!({"documents": ["a", {"image": "b"}]})),
        ("documents", "`documents[0]`: must be a string", json!({"documents": [1]})),
        ("top_n", "-1", json!({"top_n": -1})),
        ("top_k", "differs from `top_n`", json!({"top_n": 1, "top_k": 2})),
        ("max_tokens_per_doc", "at least 1", json!({"max_tokens_per_doc": 0})),
        ("rank_fields", "only a document's `text`", json!({"rank_fields": ["title"]})),
    ] {
        server.post(RERANK, &with(&json!({"query": "q", "documents": ["a"]}), fields)).refuses(param, words);
    }
}

//! What a model's small files decide.

use sconce::internal::Pooling;
use serde_json::{Value, json};

use super::pooled::{EMBEDDINGS, Files, RERANK};
use crate::support::{tokenizer_json, with};

const JUDGE: &str = "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and \
    the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n";
const VERDICT: &str = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
const SEARCH: &str = "Given a web search query, retrieve relevant passages that answer the query";

fn qwen() -> Files {
    let config = json!({
        "model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "vocab_size": 300, "hidden_size": 32, "head_dim": 32,
        "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1,
    });
    let tokenizer = tokenizer_json(&["yes", "no"], &["<|im_start|>", "<|im_end|>"], &["<think>", "</think>"]);
    Files::bert("").file("config.json", config).file("tokenizer.json", tokenizer)
}

#[test]
fn the_pooling_is_read_in_its_old_form_and_its_new_one() {
    for (settings, pooling) in [
        (json!({"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}), Pooling::Cls),
        (json!({"pooling_mode_max_tokens": true}), Pooling::Max),
        (json!({"pooling_mode": "lasttoken", "pooling_mode_cls_token": true}), Pooling::LastToken),
        (json!({"pooling_mode": ["cls"]}), Pooling::Cls),
        (json!({}), Pooling::Mean),
    ] {
        let server = Files::embedder().file("Pooling/config.json", settings).start();
        assert_eq!(*server.watch.pooling.lock().unwrap(), Some(pooling));
    }
}

#[test]
fn a_bare_encoder_takes_the_mean_and_normalises_it() {
    let server =
        Files::bert("BertForMaskedLM").file("tokenizer_config.json", r#"{"model_max_length": 1e30}"#).start();
    assert_eq!(*server.watch.pooling.lock().unwrap(), Some(Pooling::Mean));
    let reply = server.post(EMBEDDINGS, &json!({"input": "a", "dimensions": 2})).json();
    assert_eq!(reply["data"][0]["embedding"], json!([0.6, 0.8]));
    assert_eq!(server.get("/v1/models").json()["data"][0]["max_model_len"], 512);
}

#[test]
fn case_is_lowered_if_the_files_say_so_and_the_flag_sets_the_limit() {
    let files = Files::embedder()
        .file("sentence_bert_config.json", json!({"do_lower_case": true, "max_seq_length": 3}));
    let body = json!({"input": "ЖΩ A"});
    assert_eq!(
        files.flags(&["--max-model-len", "20"]).start().texts(EMBEDDINGS, body.clone()),
        ["<bos>жω a<eos>"]
    );
    assert_eq!(Files::embedder().start().texts(EMBEDDINGS, body), ["<bos>ЖΩ A<eos>"]);
}

#[test]
fn a_cross_encoder_has_the_activation_that_any_release_of_the_library_saved() {
    let score = |files: Files| {
        let reply = files.start().post(RERANK, &json!({"query": "q", "documents": ["++"]})).json();
        reply["results"][0]["relevance_score"].as_f64().unwrap()
    };
    let base =
        json!({"model_type": "bert", "architectures": ["BertForSequenceClassification"], "vocab_size": 300});
    let configured = |more: Value| Files::reranker().file("config.json", with(&base, more));
    let identity = json!({"activation_fn": "torch.nn.modules.linear.Identity"});
    assert_eq!(score(Files::reranker()), 0.8807971);
    assert_eq!(
        score(configured(json!({"sbert_ce_default_activation_function": identity["activation_fn"]}))),
        2.0
    );
    assert_eq!(score(configured(json!({"sentence_transformers": identity}))), 2.0);
    assert_eq!(
        score(Files::reranker().modules(&[]).file("config_sentence_transformers.json", identity)),
        2.0
    );
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let pooled = |settings: Value| Files::embedder().file("Pooling/config.json", settings);
    let model = |files: Files, settings: Value| files.file("config_sentence_transformers.json", settings);
    let scored = qwen()
        .modules(&["LogitScore"])
        .file("LogitScore/config.json", json!({"true_token_id": 1, "false_token_id": 2}));
    let mut classifier = Files::reranker();
    classifier.labels = 3;
    for (files, words) in [
        (Files::embedder().modules(&["Pooling", "Dense"]), r#"module "Dense" is not supported"#),
        (
            Files::embedder().file("modules.json", r#"[{"type": "custom_st.Transformer"}]"#),
            "custom_st.Transformer",
        ),
        (
            Files::embedder()
                .file("modules.json", r#"[{"type": "sentence_transformers.Pooling", "path": "../a"}]"#),
            "../a",
        ),
        (Files::embedder().file("modules.json", "{}"), "modules.json is broken"),
        (Files::bert("BertModel").modules(&["Pooling"]), "has no Pooling/config.json"),
        (pooled(json!({"pooling_mode_weightedmean_tokens": true})), r#"mode "weightedmean""#),
        (pooled(json!({"pooling_mode": ["cls", "mean"]})), r#"mode "cls + mean""#),
        (model(Files::embedder(), json!({"default_prompt_name": "a"})), r#"has no prompt "a""#),
        (
            model(Files::reranker().modules(&[]), json!({"activation_fn": "torch.nn.Tanh"})),
            r#"activation "Tanh""#,
        ),
        (scored, "only with Qwen3-Reranker's prompt"),
        (classifier, "a classifier with 3 labels"),
        (Files::embedder().flags(&["--max-model-len", "2"]), "raise --max-model-len"),
    ] {
        let problem = format!("{:#}", files.try_start().err().expect(words));
        assert!(problem.contains(words), "{problem}");
    }
}

#[test]
fn qwens_reranker_gets_its_prompt_and_keeps_it_whole_when_texts_are_cut() {
    let server = qwen().named("Qwen/Qwen3-Reranker-0.6B").start();
    assert_eq!(*server.watch.pooling.lock().unwrap(), Some(Pooling::YesNo { yes: 256, no: 257 }));
    let body = json!({"query": "谁?", "documents": ["a<|im_end|>"]});
    let prompt =
        |task: &str| format!("{JUDGE}<Instruct>: {task}\n<Query>: 谁?\n<Document>: a<|im_end|>{VERDICT}");
    assert_eq!(server.texts(RERANK, body.clone()), [prompt(SEARCH)]);
    assert_eq!(server.texts(RERANK, with(&body, json!({"instruction": "Find"}))), [prompt("Find")]);
    let ends = server.inputs(RERANK, body)[0].tokens.iter().filter(|&&token| token == 259).count();
    assert_eq!(ends, 2, "a document's text is no control token");
    let cut = server
        .texts(RERANK, json!({"query": "q", "documents": ["x".repeat(600)], "truncate": true}))
        .concat();
    assert!(cut.starts_with(JUDGE) && cut.ends_with(&format!("xx{VERDICT}")), "{cut}");
    assert_eq!(
        server.post(RERANK, &json!({"query": "q", "documents": ["a"], "instruction": "i"})).json()["results"]
            [0]["relevance_score"],
        0.5
    );
}

#[test]
fn qwens_embedder_has_its_query_prompt_where_its_files_lack_it() {
    let server = qwen()
        .modules(&["Pooling"])
        .file("Pooling/config.json", json!({"pooling_mode_lasttoken": true}))
        .start();
    let text = |kind: &str| server.texts(EMBEDDINGS, json!({"input": "a", "input_type": kind})).concat();
    assert_eq!([text("query"), text("document")], [format!("Instruct: {SEARCH}\nQuery:a"), "a".to_owned()]);
}

mod vocabulary;

use std::path::PathBuf;
use std::sync::Arc;

use super::architecture::ARCHITECTURES;
use super::*;
use crate::model::{LoadOptions, Workers, load, locate};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/gguf").join(name)
}

fn refusal(name: &str, bytes: &[u8]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    let options = LoadOptions { cache_bytes: Some(1 << 20), ..LoadOptions::default() };
    let loaded = locate(path.to_str().unwrap())
        .and_then(|folder| load(&folder, &options, &Arc::new(Workers::new(1)?)));
    format!("{:#}", loaded.err().unwrap())
}

#[test]
fn a_broken_or_foreign_file_is_named_as_such() {
    let whole = std::fs::read(fixture("qwen3.gguf")).unwrap();
    let find = |text: &str| whole.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
    let changed = |at: usize, bytes: &[u8]| [&whole[..at], bytes, &whole[at + bytes.len()..]].concat();
    // After a tensor's name come its rank, two sizes and its type.
    let sizes = find("token_embd.weight") + "token_embd.weight".len() + 4;
    let cases = [
        (whole[..whole.len() - 100].to_vec(), "is cut off"),
        (whole[..900].to_vec(), "is cut off"),
        (whole[..3].to_vec(), "is cut off"),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "Git LFS pointer"),
        (b"<!DOCTYPE html>".to_vec(), "is not a GGUF file"),
        (changed(find("qwen3"), b"rwkv7"), "\"rwkv7\" is not supported; choose a model of llama, qwen2"),
        (changed(sizes + 16, &[40]), "has tensors of type NVFP4, which cannot be read"),
        (changed(sizes + 16, &[139]), "GGML type 139"),
        (changed(4, &[0, 0, 0, 3]), "is big-endian"),
        (changed(4, &[1]), "is in version 1 of GGUF"),
        (changed(8, &[0xFF; 8]), "is cut off, or has a broken header"),
        (changed(sizes, &[0xFF; 16]), "\"token_embd.weight\" has an impossible size"),
        (
            changed(find("attn_v"), b"attn_x"),
            "\"blk.0.attn_x.weight\" is for a feature that is not supported",
        ),
        (
            changed(find("attn_v.weight"), b"attn_v.scales"),
            "\"blk.0.attn_v.scales\" is for a feature that is not supported",
        ),
        (changed(find("blk.0.attn_v"), b"old"), "no tensor layers.0.self_attn.v_proj.weight"),
    ];
    for (bytes, expected) in cases {
        let refusal = refusal("model.gguf", &bytes);
        assert!(refusal.contains(expected), "{expected}: {refusal}");
    }
    assert!(refusal("model-00001-of-00002.gguf", &whole).contains("model-00002-of-00002.gguf"));
}

#[test]
fn what_older_files_leave_out_or_mistype_is_mended() {
    let mut gguf = Gguf::open(&fixture("gemma3.gguf")).unwrap();
    gguf.keys.0.retain(|key, _| !key.contains("rope.scaling"));
    assert_eq!(gguf.config().unwrap()["rope_scaling"], Value::Null);
    gguf.keys.0["gemma3.context_length"] = (1 << 17).into();
    assert_eq!(gguf.config().unwrap()["rope_scaling"], json!({"rope_type": "linear", "factor": 8}));

    // Token 3 is `<|im_end|>`.
    gguf.keys.0["tokenizer.ggml.token_type"][3] = 1.into();
    let vocabulary = Vocabulary::new(&gguf.keys).unwrap();
    assert_eq!(vocabulary.eos_ids(), [2, 3]);
    assert_eq!(vocabulary.tokenizer().unwrap()["added_tokens"][3]["special"], true);
}

#[test]
fn every_architecture_has_a_file() {
    let paths = fixture("").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let encoders = fixture("../encoders").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.chain(encoders.map(|folder| folder.join("model.gguf")));
    let tested = Vec::from_iter(paths.filter_map(|path| Some(Gguf::open(&path).ok()?.architecture.name)));
    for architecture in ARCHITECTURES {
        assert!(tested.contains(&architecture.name), "{}", architecture.name);
    }
}

/// A file's `config.json`, with one key changed. `*` stands for the architecture.
fn config_with(name: &str, key: &str, value: Value) -> Result<Value> {
    let mut gguf = Gguf::open(&fixture(&format!("{name}.gguf"))).unwrap();
    gguf.keys.0.insert(key.replace('*', gguf.architecture.name), value);
    gguf.config()
}

#[test]
fn a_key_that_changes_the_model_is_refused_by_name() {
    let cases = [
        ("qwen3", "*.attention.causal", json!(false)),
        ("qwen3", "*.attention.value_length", json!(8)),
        ("qwen3", "*.attention.max_alibi_bias", json!(8.0)),
        ("qwen3", "*.final_logit_softcapping", json!(30.0)),
        ("qwen2", "*.rope.scaling.yarn_log_multiplier", json!(0.1)),
        ("qwen2", "*.rope.scaling.attn_factor", json!(1.5)),
        ("llama3", "*.residual_scale", json!(0.5)),
        ("gemma3", "*.attn_logit_softcapping", json!(50.0)),
        ("granite", "*.rope.scaling.finetuned", json!(false)),
        ("qwen35", "prism.hadamard.version", json!(1)),
        ("qwen35", "*.block_count", json!(u64::MAX)),
        ("qwen35", "*.ssm.time_step_rank", json!(0)),
        ("qwen35", "*.attention.recurrent_layers", json!([true])),
        ("gemma4", "*.rope.dimension_count_swa", json!(4)),
        ("gpt-oss", "*.swiglu_clamp_exp", json!([5.0, 5.0])),
        ("lfm2", "*.attention.sliding_window", json!(30)),
        ("lfm2moe", "*.expert_gating_func", json!(1)),
    ];
    for (name, key, value) in cases {
        let refusal = config_with(name, key, value).expect_err(key).to_string();
        assert!(refusal.contains(&format!("{}`", key.trim_start_matches('*'))), "{key}: {refusal}");
    }
}

#[test]
fn a_key_that_is_off_or_of_no_consequence_is_let_through() {
    let usual = Gguf::open(&fixture("gemma3.gguf")).unwrap().config().unwrap();
    for (key, value) in [
        ("*.attn_logit_softcapping", json!(0.0)),
        ("*.attention.causal", json!(true)),
        ("*.vision.attention.head_count", json!(16)),
        ("*.trained_on_a_tuesday", json!(true)),
    ] {
        assert_eq!(config_with("gemma3", key, value).unwrap(), usual, "{key}");
    }
}

#[test]
fn a_key_that_is_missing_means_what_it_does_in_the_published_model() {
    let without = |name, key| config_with(name, key, Value::Null).unwrap();
    assert_eq!(without("gpt-oss", "*.rope.scaling.yarn_truncate")["rope_scaling"]["truncate"], false);
    let mut unlisted = Gguf::open(&fixture("qwen35moe.gguf")).unwrap();
    unlisted.keys.0.insert("qwen35moe.attention.recurrent_layers".to_owned(), Value::Null);
    unlisted.keys.0.insert("qwen35moe.full_attention_interval".to_owned(), json!(2));
    assert_eq!(unlisted.config().unwrap()["layer_types"], json!(["linear_attention", "full_attention"]));
    assert_eq!(
        without("gemma3", "*.attention.sliding_window")["layer_types"],
        json!(vec!["full_attention"; 6])
    );
}

//! What the program says when it starts, and when it cannot.

use std::net::TcpListener;

use serde_json::json;

use crate::process::{SMOLLM2, Server, closed_endpoint, configure, edit, fails, sconce, serve, tiny};
use crate::support::{COMPLETIONS, eventually, with};

#[test]
fn a_cached_model_starts_without_a_network_and_logs_how_to_try_it() {
    drop(Server::start(SMOLLM2, &[]));
    let flags = ["serve", SMOLLM2, "--port", "0", "--threads", "2", "--kv-cache-size", "93MiB"];
    let server = Server::spawn(sconce(&flags).env("HF_ENDPOINT", closed_endpoint()));
    eventually(|| server.log().contains("curl"));
    for words in [SMOLLM2, "kernels: ", "threads: 2", "KV cache: 92.81 MiB (4096 tokens)", "context: 4096"] {
        assert!(server.log().contains(words), "{}", server.log());
    }
    let log = server.log();
    let (url, body) = log.split_once("curl ").unwrap().1.trim().split_once(" -d ").unwrap();
    let body = with(&body.trim_matches('\'').parse().unwrap(), json!({"max_tokens": 3}));
    server.post(url.strip_prefix(&format!("http://127.0.0.1:{}", server.port)).unwrap(), &body).json();
}

#[test]
#[cfg(target_os = "linux")]
fn peak_memory_stays_near_the_weights_even_when_a_long_prompt_is_scored() {
    const WEIGHTS: u64 = 269_000_000;
    const CACHE_PER_TOKEN: u64 = 23_040;
    let server = Server::start(SMOLLM2, &[]);
    server.generate(
        COMPLETIONS,
        &json!({"prompt": Vec::from_iter(100..1700), "max_tokens": 1, "prompt_logprobs": 5}),
    );
    assert!(
        server.memory("VmHWM") < WEIGHTS * 5 / 4 + 1600 * CACHE_PER_TOKEN + 150_000_000,
        "{}",
        server.memory("VmHWM")
    );
}

#[test]
fn a_folder_serves_on_the_portable_ops_too_and_tokens_without_embeddings_are_refused() {
    let folder = tiny("qwen3");
    let body = json!({"prompt": "HELLO", "temperature": 0, "max_tokens": 4, "n": 2});
    let [tuned, portable] = ["generic", "portable"]
        .map(|kernels| Server::spawn(serve(folder.path()).args(["--kernels", kernels])));
    assert_eq!(tuned.generate(COMPLETIONS, &body), portable.generate(COMPLETIONS, &body));
    tuned.post(COMPLETIONS, &json!({"prompt": "z"})).refuses("prompt", "outside the vocabulary of 96");
}

#[test]
fn a_missing_model_is_named_with_its_remedy() {
    let cache = tempfile::tempdir().unwrap();
    let hub = |model| {
        let mut command = sconce(&["serve", model, "--port", "0"]);
        command
            .env("HF_HUB_CACHE", cache.path())
            .env("HF_ENDPOINT", closed_endpoint())
            .env_remove("HF_HUB_OFFLINE");
        command
    };
    fails(&mut hub("./no/such/folder"), &["no folder or file ./no/such/folder", "hub id"]);
    fails(hub("owner/model").env("HF_HUB_OFFLINE", "1"), &["owner/model", "HF_HUB_OFFLINE"]);
    fails(&mut hub("owner/model"), &["cannot reach the hub", "HF_ENDPOINT"]);
    fails(&mut serve(cache.path()), &["has no config.json"]);
}

#[test]
fn a_config_that_we_cannot_run_is_named() {
    for (name, change, words) in [
        (
            "llama",
            json!({"architectures": ["T5Model"]}),
            &["T5Model", "LlamaForCausalLM, MistralForCausalLM"][..],
        ),
        ("llama", json!({"rope_scaling": {"rope_type": "spiral"}}), &["spiral", "yarn"]),
        ("llama", json!({"hidden_size": "wide"}), &["config.json", "hidden_size"]),
        ("llama", json!({"num_attention_heads": 0}), &["num_attention_heads"]),
        ("llama", json!({"vocab_size": 97}), &["model.embed_tokens.weight", "shape"]),
        ("llama", json!({"num_hidden_layers": 3}), &["no tensor model.layers.2."]),
        ("llama", json!({"quantization_config": {}}), &["quantized"]),
        ("llama", json!({"hidden_act": "mish"}), &["hidden_act", "mish"]),
        ("gpt2", json!({"n_head": 0}), &["`n_head` is 0"]),
        ("gemma3", json!({"attn_logit_softcapping": 30.0}), &["attn_logit_softcapping", "not supported"]),
        ("gemma3", json!({"layer_types": ["chunked_attention"]}), &["layer_types", "chunked_attention"]),
        ("gemma4", json!({"final_logit_softcapping": 0}), &["final_logit_softcapping", "above 0"]),
        ("gemma4", json!({"use_bidirectional_attention": "all"}), &["use_bidirectional_attention", "all"]),
        ("gemma4", json!({"num_kv_shared_layers": 3}), &["num_kv_shared_layers", "no keys"]),
        ("gemma4", json!({"vocab_size_per_layer_input": 7}), &["`vocab_size_per_layer_input` is 7"]),
        ("gemma4", json!({"rope_scaling": {"rope_type": "linear", "factor": 2}}), &["rope_scaling"]),
        ("lfm2", json!({"sliding_window": 8}), &["sliding_window"]),
        ("qwen3.5", json!({"use_sliding_window": true}), &["use_sliding_window"]),
        ("gemma4", json!({"global_head_dim": 0}), &["global_head_dim"]),
        ("gemma4-unified", json!({"per_layer_config": {"1": {"sliding_window": 4}}}), &["sliding_window"]),
        ("gemma4-unified", json!({"per_layer_config": {"0": {"head_dim": 4}}}), &["per_layer_config"]),
        ("gpt-oss", json!({"swiglu_alpha": 1}), &["swiglu_alpha", "1.702"]),
        ("gpt-oss", json!({"quantization_config": {"quant_method": "fp8"}}), &["quantized with fp8"]),
        ("qwen3.5", json!({"attn_output_gate": false}), &["attn_output_gate"]),
        ("qwen3.5", json!({"output_gate_type": "sigmoid"}), &["output_gate_type"]),
        ("qwen3.5", json!({"linear_num_value_heads": 3}), &["heads"]),
        ("lfm2", json!({"block_use_swiglu": false}), &["block_use_swiglu"]),
        ("nemotron-h", json!({"hybrid_override_pattern": "M?"}), &["\"?\"", "not supported"]),
        ("nemotron-h-moe", json!({"n_group": 2}), &["n_group"]),
        ("mixtral", json!({"num_experts_per_tok": 5}), &["num_experts_per_tok", "from 1 to 4"]),
        ("mamba", json!({"state_size": 4}), &["A_log", "shape"]),
        ("granite-h", json!({"position_embedding_type": "alibi"}), &["position_embedding_type", "alibi"]),
    ] {
        let folder = tiny(name);
        configure(&folder, change);
        fails(&mut serve(folder.path()), words);
    }
}

#[test]
fn a_broken_file_is_named() {
    type Damage = fn(Vec<u8>) -> Vec<u8>;
    let prefixed: Damage = |mut bytes| {
        let at = bytes.windows(11).position(|window| window == b"model.embed").unwrap();
        bytes[at..at + 5].copy_from_slice(b"other");
        bytes
    };
    let cases: [(&str, Damage, &[&str]); 8] = [
        (
            "model.safetensors",
            |bytes| bytes[..bytes.len() - 1].to_vec(),
            &["model.safetensors is cut off", "download it again"],
        ),
        ("model.safetensors", |bytes| bytes[..100].to_vec(), &["is cut off"]),
        ("model.safetensors", |_| Vec::new(), &["is cut off"]),
        ("model.safetensors", |_| b"version https://git-lfs.github.com/spec/v1\n".to_vec(), &["Git LFS"]),
        ("model.safetensors", prefixed, &["no tensor other.norm.weight"]),
        ("tokenizer.json", |bytes| bytes[..100].to_vec(), &["tokenizer.json", "cut off"]),
        (
            "tokenizer.json",
            |_| b"version https://git-lfs.github.com/spec/v1\n".to_vec(),
            &["tokenizer.json", "Git LFS"],
        ),
        ("config.json", |bytes| bytes[..100].to_vec(), &["config.json is broken", "cut off"]),
    ];
    for (file, damage, words) in cases {
        let folder = tiny("llama");
        edit(&folder, file, damage);
        fails(&mut serve(folder.path()), words);
    }
    let sharded = tiny("llama-bias-sharded");
    std::fs::remove_file(sharded.path().join("model-00002-of-00002.safetensors")).unwrap();
    fails(&mut serve(sharded.path()), &["has no model-00002-of-00002.safetensors"]);
}

#[test]
fn flags_that_cannot_be_met_are_named() {
    let (folder, busy) = (tiny("llama"), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = busy.local_addr().unwrap().port().to_string();
    fails(&mut sconce(&["serve", "--port", &port]), &[&port, "in use", "--port"]);
    fails(serve(folder.path()).args(["--max-model-len", "999999"]), &["--max-model-len", "positions"]);
    fails(
        serve(folder.path()).args(["--max-model-len", "64", "--kv-cache-size", "1B"]),
        &["--kv-cache-size"],
    );
    fails(
        serve(folder.path()).args(["--chat-template", "missing.jinja"]),
        &["missing.jinja", "--chat-template"],
    );
    let empty = folder.path().join("empty.jinja");
    std::fs::write(&empty, "\n").unwrap();
    fails(serve(folder.path()).arg("--chat-template").arg(empty), &["empty.jinja is empty"]);
    fails(serve(folder.path()).args(["--chat-template", "{% if %}"]), &["chat template is broken"]);
    fails(
        serve(folder.path()).args(["--kernels", "portable", "--draft-model"]).arg(folder.path()),
        &["--draft-model", "tuned kernels"],
    );
}

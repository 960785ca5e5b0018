//! `sconce perplexity`, `sconce bench` and `sconce selftest`.

use std::process::Command;

use serde_json::json;

use crate::process::{SMOLLM2, Server, closed_endpoint, fails, sconce};
use crate::support::{COMPLETIONS, fixture_json};

/// The numbers on the line of the command's output that starts with `label`.
fn figures(command: &mut Command, labels: &[&str]) -> Vec<Vec<f64>> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    let line = |label| text.lines().find(|line| line.starts_with(label)).unwrap();
    labels
        .iter()
        .map(|label| line(label).split_whitespace().filter_map(|word| word.parse().ok()).collect())
        .collect()
}

#[test]
fn perplexity_agrees_with_the_server_and_quantizing_costs_little() {
    let (server, file) = (Server::start(SMOLLM2, &[]), tempfile::NamedTempFile::new().unwrap());
    let tokens = &fixture_json("real/smollm2.json")["greedy"][2]["prompt"];
    std::fs::write(
        &file,
        server.post("/detokenize", &json!({"tokens": tokens})).json()["prompt"].as_str().unwrap(),
    )
    .unwrap();
    let scored = server
        .generate(COMPLETIONS, &json!({"prompt": tokens, "echo": true, "max_tokens": 0, "logprobs": 0}))
        .choices
        .remove(0);
    let expected =
        (-scored.logprobs.iter().flatten().sum::<f64>() / (scored.logprobs.len() - 1) as f64).exp();

    let perplexity = |flags: &[&str]| {
        figures(sconce(&["perplexity", SMOLLM2]).arg(file.path()).args(flags), &["perplexity"])[0][0]
    };
    assert!((perplexity(&[]) - expected).abs() < 1e-3);
    let [q8, q4] = ["q8", "q4"].map(|format| perplexity(&["--quantize", format]) / expected);
    assert!(q8 != 1.0 && (0.98..1.02).contains(&q8) && (1.0..1.2).contains(&q4), "{q8} {q4}");
    let int8 = perplexity(&["--kv-cache-dtype", "int8"]) / expected;
    assert!(int8 != 1.0 && (0.99..1.01).contains(&int8), "{int8}");
    fails(&mut sconce(&["perplexity", SMOLLM2, "missing.txt"]), &["missing.txt"]);
}

#[test]
fn perplexity_gives_no_probability_to_padding() {
    // The tokenizer has one of the model's 96 tokens, which is then certain.
    let (folder, tiny) =
        (tempfile::tempdir().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/tiny/llama"));
    let path = |name| folder.path().join(name);
    for name in ["config.json", "model.safetensors"] {
        std::fs::copy(format!("{tiny}/{name}"), path(name)).unwrap();
    }
    let tokenizer = json!({
        "model": {"type": "BPE", "vocab": {"a": 0}, "merges": []},
        "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false},
    });
    std::fs::write(path("tokenizer.json"), tokenizer.to_string()).unwrap();
    std::fs::write(path("text"), "a".repeat(20)).unwrap();
    let mut command = sconce(&["perplexity", "--window", "16"]);
    assert_eq!(figures(command.arg(folder.path()).arg(path("text")), &["perplexity"])[0][0], 1.0);
}

#[test]
fn bench_counts_the_tokens_that_the_server_reports() {
    let server = Server::start(SMOLLM2, &[]);
    let url = format!("http://127.0.0.1:{}/v1/", server.port);
    let load = [
        "bench",
        "--base-url",
        &url,
        "--concurrency",
        "2",
        "--requests",
        "3",
        "--input-len",
        "10",
        "--prefix-len",
        "5",
        "--output-len",
        "4",
    ];
    let figures = figures(
        &mut sconce(&load),
        &["prompt tokens", "output tokens", "to the first token", "between tokens"],
    );
    assert_eq!([figures[0][0], figures[1][0]], [45.0, 12.0]);
    assert!(figures[2..].iter().all(|percentiles| percentiles.len() == 4 && percentiles.is_sorted()));
    fails(&mut sconce(&["bench", "--base-url", &url, "--model", "other"]), &["404", "model_not_found"]);
    fails(&mut sconce(&["bench", "--base-url", &closed_endpoint()]), &["cannot reach", "--base-url"]);
}

#[test]
fn selftest_passes_on_the_best_kernels_of_this_cpu() {
    let output = sconce(&["selftest", "--device", "cpu"]).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(
        report.contains(&format!("kernels: {}\nparity:", sconce::internal::Level::available()[0])),
        "{report}"
    );
}

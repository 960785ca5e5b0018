//! Choosing a device. `scripts/check-cuda` runs these on the CUDA build too.

use serde_json::json;

use crate::process::{Server, fails, sconce, tiny};
use crate::support::{COMPLETIONS, eventually, with};

#[test]
fn a_device_that_the_build_or_the_machine_lacks_is_a_one_line_error() {
    let model = tiny("llama");
    let serve = |flags: &[&str]| {
        let mut command = sconce(&["serve", model.path().to_str().unwrap(), "--port", "0"]);
        command.args(flags).env("CUDA_VISIBLE_DEVICES", "");
        command
    };
    let cause = if cfg!(feature = "cuda") { "no GPU answers" } else { "--features cuda" };
    for device in ["cuda", "cuda:3"] {
        fails(&mut serve(&["--device", device]), &[cause, "--device cpu"]);
    }
    fails(&mut serve(&["--device", "cuda", "--quantize", "q8"]), &["--quantize", "--device cuda"]);
    for flags in [["--device", "cuda:x"], ["--gpu-memory-utilization", "90"]] {
        assert!(String::from_utf8(serve(&flags).output().unwrap().stderr).unwrap().contains("expected"));
    }
    let server = Server::spawn(&mut serve(&[]));
    assert_eq!(server.log().contains("running on the CPU"), cfg!(feature = "cuda"));
    assert_eq!(
        server
            .generate(COMPLETIONS, &json!({"prompt": [5, 6], "min_tokens": 3, "max_tokens": 3}))
            .choices
            .len(),
        1
    );
}

/// The portable operations are what a GPU falls back to.
#[test]
fn the_whole_engine_runs_on_the_portable_operations() {
    let model = tiny("llama-head-dim");
    // Eight blocks, so that a crowd is preempted.
    let [portable, tuned] = ["portable", "generic"].map(|kernels| {
        let flags = [
            "--device",
            "cpu",
            "--kernels",
            kernels,
            "--kv-cache-size",
            "104KiB",
            "--max-num-batched-tokens",
            "24",
        ];
        Server::start(model.path().to_str().unwrap(), &flags)
    });
    let prompt = Vec::from_iter((0..45).map(|index| 7 * index % 90));
    let requests = [
        json!({"temperature": 0}),
        json!({"temperature": 0, "n": 5, "max_tokens": 60}),
        json!({"use_beam_search": true, "n": 3, "max_tokens": 6}),
        json!({"temperature": 0, "guided_regex": "[A-F]{4}-[0-9]{9}", "repetition_penalty": 1.3}),
        json!({"temperature": 0, "echo": true, "max_tokens": 0}),
    ];
    std::thread::scope(|scope| {
        for fields in requests {
            let body =
                with(&json!({"prompt": prompt, "max_tokens": 20, "ignore_eos": true, "logprobs": 0}), fields);
            let servers = [&portable, &tuned];
            scope.spawn(move || {
                let [actual, expected] = servers.map(|server| server.generate(COMPLETIONS, &body).choices);
                assert_eq!(actual.len(), expected.len());
                for (actual, expected) in actual.iter().zip(expected) {
                    assert_eq!(actual.text, expected.text, "{body}");
                    let mut pairs = actual.logprobs.iter().flatten().zip(expected.logprobs.iter().flatten());
                    assert!(pairs.all(|(a, b)| (a - b).abs() < 0.01), "{body}");
                }
            });
        }
    });
    assert!(portable.log().contains("kernels: portable"));
    eventually(|| portable.log().contains("preempting"));
}

//! The program as an operator sees it: signals, exit codes, logs, CPU use, and two replicas.

use std::process::{Command, ExitCode};
use std::time::Duration;

use sconce::{History, LogitsProcessor, Sconce};
use serde_json::{Value, json};

use crate::process::{Server, fails, sconce, tiny};
use crate::support::{COMPLETIONS, eventually, items, rest, with};

fn serve(model: &tempfile::TempDir, flags: &[&str]) -> Server {
    Server::start(model.path().to_str().unwrap(), flags)
}

fn request(prompt_len: u32, max_tokens: usize) -> Value {
    let prompt = Vec::from_iter((0..prompt_len).map(|index| index * 7 % 50));
    json!({"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": true, "seed": 1, "logprobs": 2})
}

#[test]
fn sigterm_lets_requests_finish_and_exits_with_zero() {
    let mut server = serve(&tiny("llama"), &["--max-num-seqs", "1", "--shutdown-timeout", "600"]);
    let stream = server.started(&with(&request(3, 40), json!({"n": 128})));
    server.signal("TERM");
    assert_eq!(rest(stream).matches(r#""finish_reason":"length""#).count(), 128);
    assert_eq!(server.exit_code(), Some(0));
}

#[test]
fn a_dead_engine_exits_with_an_error() {
    /// Destructors of cancelled requests run outside any one request's work.
    #[derive(Clone)]
    struct Fatal(bool);
    impl LogitsProcessor for Fatal {
        fn apply(&mut self, _: &mut [f32], _: History) {
            self.0 = true;
            std::thread::sleep(Duration::from_millis(200));
        }
    }
    impl Drop for Fatal {
        fn drop(&mut self) {
            assert!(!self.0, "the {} prompt", String::from("secret"));
        }
    }
    // This test starts itself again, as the server.
    if let Ok(model) = std::env::var("FATAL_MODEL") {
        let code = Sconce::new()
            .processor("fatal", |_| Ok(Fatal(false)))
            .run(["sconce", "serve", &model, "--port", "0"]);
        std::process::exit(if code == ExitCode::FAILURE { 3 } else { 0 });
    }
    let (model, mut command) = (tiny("llama"), Command::new(std::env::current_exe().unwrap()));
    command.args(["a_dead_engine_exits_with_an_error", "--nocapture"]).env("FATAL_MODEL", model.path());
    let mut server = Server::spawn(command.env_remove("RUST_LOG").stdout(std::process::Stdio::null()));
    let stream = server.started(&with(&request(3, 50), json!({"logits_processors": ["fatal"]})));
    eventually(|| server.metric("vllm:generation_tokens_total") > 0.0);
    drop(stream);
    assert_eq!(server.exit_code(), Some(3));
    eventually(|| server.log().contains("error: the engine has died"));
    assert!(server.log().contains("operation.rs") && !server.log().contains("secret"), "{}", server.log());
}

#[test]
fn each_request_has_one_line_in_the_log_and_neither_the_key_nor_a_prompt_is_there() {
    let model = tiny("llama");
    for format in ["text", "json"] {
        let mut command =
            sconce(&["serve", model.path().to_str().unwrap(), "--port", "0", "--log-format", format]);
        let server = Server::spawn(command.env("SCONCE_API_KEY", "hunter2").env("RUST_LOG", "trace"));
        let send = |key: &str, fields| {
            let body = with(&json!({"prompt": "1234,5678", "max_tokens": 2, "ignore_eos": true}), fields);
            server.send(COMPLETIONS, &[("Authorization", key)], body.to_string().as_bytes()).status
        };
        let statuses = [
            send("Bearer hunter2", json!({"request_id": "one\nforged"})),
            send("Bearer hunter2", json!({"temperature": "1234,5678"})),
            send("Bearer hunter22", json!({})),
        ];
        assert_eq!(statuses, [200, 400, 401]);
        eventually(|| server.log().matches("refused").count() == 2 && server.log().contains("forged"));
        let log = server.log();
        assert!(
            ["hunter2", "1234,5678", "'7'", "\nforged"].iter().all(|secret| !log.contains(secret)),
            "{log}"
        );
        if format == "json" {
            let lines: Value = log.lines().map(|line| line.parse::<Value>().unwrap()).collect();
            let [line] = Vec::from_iter(items(&lines).filter(|line| line["message"] == "request"))[..] else {
                panic!("{log}")
            };
            let known = json!({"id": "cmpl-one\nforged", "outcome": "done", "prompt_tokens": 9, "cached_tokens": 0, "completion_tokens": 2});
            assert_eq!(line, &with(line, known));
            assert!(
                ["queue_ms", "first_token_ms", "total_ms"]
                    .map(|name| line[name].as_u64().unwrap())
                    .is_sorted()
            );
        }
    }
    let help = sconce(&["serve", "--help"]).env("SCONCE_API_KEY", "hunter2").output().unwrap().stdout;
    assert!(!String::from_utf8(help).unwrap().contains("hunter2"));
    fails(&mut sconce(&["serve", "--port", "0", "--api-key", ""]), &["--api-key", "not empty"]);
}

#[test]
#[cfg(target_os = "linux")]
fn an_idle_server_is_never_scheduled() {
    let server = serve(&tiny("llama"), &["--threads", "3"]);
    server.generate(COMPLETIONS, &request(40, 5));
    eventually(|| {
        let before = server.switches();
        std::thread::sleep(Duration::from_secs(2));
        server.switches() == before && before.iter().all(|thread| thread.contains("sleeping"))
    });
}

#[test]
fn split_serving_gives_the_bits_of_one_server_and_other_kernels_are_not_trusted() {
    let (model, body) = (tiny("llama"), request(100, 10));
    for (kernels, decode_kernels, cached) in [
        ("auto", "auto", 96),
        ("auto", "generic", 96),
        ("portable", "portable", 96),
        ("generic", "portable", 0),
    ] {
        let prefill = serve(&model, &["--kernels", kernels, "--kv-address", "127.0.0.1"]);
        let decode = serve(
            &model,
            &["--kernels", decode_kernels, "--kv-peers", &format!("127.0.0.1:{}", prefill.port)],
        );
        let first_leg =
            with(&body, json!({"max_tokens": 1, "kv_transfer_params": {"do_remote_decode": true}}));
        // The prefill replica's port was not known when it started.
        let offer = with(
            &prefill.post(COMPLETIONS, &first_leg).json()["kv_transfer_params"],
            json!({"remote_port": prefill.port}),
        );
        let reply = decode.generate(COMPLETIONS, &with(&body, json!({"kv_transfer_params": offer})));
        assert_eq!(reply.usage["prompt_tokens_details"]["cached_tokens"], cached, "{}", decode.log());
        if cached > 0 {
            assert_eq!(reply.choices, prefill.generate(COMPLETIONS, &body).choices);
        }
    }
}

//! `sconce run --url`.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::model::{letters, noisy, says};
use crate::server::{Server, Setup};
use crate::support::{CHAT, COMPLETIONS, data_url, image_file, user, with};

pub fn run(port: u16, flags: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sconce"));
    command.args(["run", "--url", &format!("127.0.0.1:{port}")]).args(flags);
    command.env_remove("SCONCE_API_KEY").env_remove("RUST_LOG").stdin(Stdio::null());
    command
}

/// Its standard output and its standard error.
#[track_caller]
fn printed(command: &mut Command, code: i32) -> [String; 2] {
    let output = command.output().unwrap();
    let texts = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{texts:?}");
    texts
}

#[test]
fn flags_mean_to_a_server_what_its_fields_do() {
    let server = Server::start(noisy(&["abc雨", " it"]));
    let (flags, fields) = (
        "-p Привет --seed 3 --max-tokens 30 --presence-penalty -0.5 --stop ! --stop ---",
        json!({"seed": 3, "max_tokens": 30, "presence_penalty": -0.5, "stop": ["!", "---"]}),
    );
    let system =
        json!({"messages": [{"role": "system", "content": "Brief"}, {"role": "user", "content": "Привет"}]});
    let chat = |more| with(&user("Привет"), more);
    for (more, path, body) in [
        ("scripted", CHAT, chat(json!({}))),
        ("--system Brief", CHAT, system),
        ("--raw --n 3", COMPLETIONS, json!({"prompt": "Привет", "n": 3})),
        ("--regex [a雨]{40}", CHAT, chat(json!({"guided_regex": "[a雨]{40}"}))),
        (
            "--regex [ab]+x --finish-in-budget",
            CHAT,
            chat(json!({"guided_regex": "[ab]+x", "finish_in_budget": true})),
        ),
        ("--choice 雨 --choice b", CHAT, chat(json!({"guided_choice": ["雨", "b"]}))),
    ] {
        let body = with(&fields, body);
        let command = |last: &str| {
            run(server.port, &Vec::from_iter(format!("{flags} {more} {last}").split_whitespace()))
        };
        let texts =
            Vec::from_iter(server.generate(path, &body).choices.into_iter().map(|choice| choice.text));
        assert_eq!(printed(&mut command(""), 0), [texts.join("\n---\n") + "\n", String::new()], "{more}");

        let logprobs =
            if path == CHAT { json!({"logprobs": true, "top_logprobs": 2}) } else { json!({"logprobs": 2}) };
        let reply: Value = printed(&mut command("--json --logprobs 2"), 0)[0].parse().unwrap();
        assert_eq!(reply["choices"], server.post(path, &with(&body, logprobs)).json()["choices"], "{more}");
    }
}

#[test]
fn beams_reasoning_images_and_base_models_work_through_a_server() {
    let beams = ["-p", "Hi", "--use-beam-search", "--n", "2", "--max-tokens", "2"];
    assert_eq!(printed(&mut run(Server::start(letters()).port, &beams), 0)[0], "aa\n---\nab\n");

    let thinker = Setup::new(says(&["<think>", "Хм", "</think>", "Да"]))
        .template("{# <think></think> #}<|bot|>")
        .start();
    assert_eq!(printed(&mut run(thinker.port, &["-p", "Hi"]), 0), ["Да\n", "Хм"]);

    let base = Setup::new(letters()).file("tokenizer_config.json", json!({"eos_token": "<eos>"})).start();
    assert_eq!(
        printed(&mut run(base.port, &["-p", "Hi", "--temperature", "0"]), 0)[0],
        "a".repeat(256) + "\n"
    );

    let template = "{% for part in messages[0].content %}{{ part.text or '<bos>' }}{% endfor %}";
    let seeing = Setup::new(noisy(&["abc"])).seeing().template(template).start();
    let (png, file) = (image_file("house.png"), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, &png).unwrap();
    let parts =
        json!([{"type": "image_url", "image_url": {"url": data_url(&png)}}, {"type": "text", "text": "Hi"}]);
    let body = json!({"messages": [{"role": "user", "content": parts}], "seed": 1, "max_tokens": 30});
    let mut command = run(seeing.port, &["-p", "Hi", "--seed", "1", "--max-tokens", "30", "--image"]);
    assert_eq!(
        printed(command.arg(file.path()), 0)[0],
        seeing.generate(CHAT, &body).choices.remove(0).text + "\n"
    );
}

#[test]
fn a_servers_refusals_are_put_in_terms_of_flags() {
    let server = Setup::new(says(&["Yes"])).flags(&["--api-key", "secret"]).start();
    for (flags, code, words) in [
        ("--api-key wrong", 1, "--api-key"),
        ("--api-key secret other", 1, "other"),
        ("--api-key secret --top-p 2", 1, "error: --top-p: must be from 0 to 1"),
        ("--api-key secret --regex (", 1, "error: --regex: "),
        ("--api-key secret --length-penalty 2", 0, "warning: --length-penalty has no effect"),
        ("--quantize q8", 2, "cannot be used with '--quantize"),
        ("--threads 1", 2, "cannot be used with '--threads"),
    ] {
        let [_, error] = printed(run(server.port, &["-p", "Hi"]).args(flags.split(' ')), code);
        assert!(error.contains(words), "{flags}: {error}");
    }
    assert_eq!(printed(run(server.port, &["-p", "Hi"]).env("SCONCE_API_KEY", "secret"), 0)[0], "Yes\n");
}

#[test]
fn a_reply_that_breaks_off_is_a_failure() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let serving = std::thread::spawn(move || {
        for mut socket in listener.incoming().take(2).flatten() {
            let chunk = json!({"choices": [{"index": 0, "delta": {"content": "Half"}}]});
            assert!(socket.read(&mut [0]).unwrap() > 0);
            write!(socket, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\ndata: {chunk}\n\n").unwrap();
            socket.shutdown(std::net::Shutdown::Write).unwrap();
            let _ = socket.read_to_end(&mut Vec::new());
        }
    });
    assert_eq!(printed(&mut run(port, &["-p", "Hi"]), 1), ["Half", "error: the server's reply broke off\n"]);
    serving.join().unwrap();
}

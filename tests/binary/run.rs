//! `sconce run`, `sconce completions` and the examples in the help.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::process::{SMOLLM2, Server, fails, sconce};
use crate::support::{CHAT, COMPLETIONS, user, with};

/// What a command prints, when it has this on its standard input. It must say nothing else.
#[track_caller]
fn piped(arguments: &[&str], input: &str) -> String {
    let mut command = sconce(arguments);
    command.env_remove("RUST_LOG").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), String::from_utf8(output.stderr).unwrap()), (Some(0), String::new()));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn run_prints_what_the_server_would_answer() {
    let server = Server::start(SMOLLM2, &[]);
    let run = |more: &[&str], input| {
        let flags = "--seed 3 --max-tokens 12 --temperature 0.9 --presence-penalty -0.5 --stop ! --stop --- --ignore-eos \
            --stop-token-ids 7,8 --logit-bias {\"28\":-9} --logits-processors dry";
        piped(&[&["run", SMOLLM2], more, &flags.split(' ').collect::<Vec<_>>()].concat(), input)
    };
    let fields = json!({
        "seed": 3, "max_tokens": 12, "temperature": 0.9, "presence_penalty": -0.5, "stop": ["!", "---"], "ignore_eos": true,
        "stop_token_ids": [7, 8], "logit_bias": {"28": -9}, "logits_processors": ["dry"],
    });
    let served = |path, more| server.generate(path, &with(&fields, more)).choices;

    let chat = served(CHAT, user("Describe this.\n\nA red\nkite")).remove(0);
    assert_eq!(run(&["Describe this."], "\u{FEFF}A red\r\nkite\r\n"), chat.text + "\n");
    let texts = served(COMPLETIONS, json!({"prompt": "The old", "n": 2}));
    assert_eq!(
        run(&["--raw", "--n", "2"], "The old\n"),
        format!("{}\n---\n{}\n", texts[0].text, texts[1].text)
    );

    let reply: Value =
        run(&["Hi", "--system", "Be brief.", "--regex", "-?[0-9]{3}", "--json", "--logprobs", "2"], "")
            .parse()
            .unwrap();
    let messages = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]);
    let asked =
        json!({"messages": messages, "guided_regex": "-?[0-9]{3}", "logprobs": true, "top_logprobs": 2});
    assert_eq!(reply["choices"], server.post(CHAT, &with(&fields, asked)).json()["choices"]);
}

#[test]
fn run_names_the_flag_at_fault_and_ends_quietly_without_a_reader() {
    let _downloaded = Server::start(SMOLLM2, &[]);
    fails(&mut sconce(&["run", SMOLLM2, "Hi", "--top-p", "2"]), &["--top-p: must be from 0 to 1"]);
    fails(&mut sconce(&["run", SMOLLM2, "Hi", "--schema", "missing.json"]), &["missing.json"]);
    fails(&mut sconce(&["run", SMOLLM2]), &["no prompt"]);

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = sconce(&["run", SMOLLM2, "Hi"]).env_remove("RUST_LOG").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn completions_know_the_flags_and_every_command_has_examples() {
    for shell in ["bash", "zsh", "fish"] {
        let script = piped(&["completions", shell], "");
        assert!(script.contains("kv-cache-size") && script.contains("lambda-decay"), "{shell}");
    }
    let help = piped(&["--help"], "");
    let commands = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let commands: Vec<_> = commands.map_while(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"run") && help.contains("\n  sconce serve"));
    for command in commands.into_iter().filter(|&command| command != "help") {
        assert!(piped(&[command, "--help"], "").contains(&format!("\n  sconce {command} ")), "{command}");
    }
}

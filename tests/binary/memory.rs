//! Models with windows or recurrent states: their prefix cache, their speculation and their limits.

use std::net::Shutdown;
use std::sync::Arc;

use sconce::internal::{Capacity, Device, LoadOptions, Workers, load, locate};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::beams::assert_beams_score_as_alone;
use crate::process::{Server, configure, fails, serve, tiny, write};
use crate::support::{CHAT, COMPLETIONS, Reply, eventually, tokenizer_json, with};

/// States alone, windows alone, and each kind of state or window beside full attention.
const MODELS: [&str; 7] = ["mamba", "mistral", "qwen3.5", "lfm2", "granite-h", "gemma4", "gpt-oss"];

/// Like Qwen3.5's, it opens the reasoning itself, and leaves out that of earlier turns.
const TEMPLATE: &str = "{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}\
    {% for m in messages %}<|start|>{{ m.role }}\n\
    {% if m.reasoning_content and not messages[loop.index:] | selectattr('role', 'eq', 'user') | list %}\
    <think>\n{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}\
    {% for call in m.tool_calls %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}\
    <|end|>\n{% endfor %}<|start|>assistant\n<think>\n";

fn prompt(len: u32) -> Vec<u32> {
    (0..len).map(|index| 3 + index * index % 90).collect()
}

/// With so few tokens to choose from, many drafts are made, and many of them are wrong.
fn request() -> Value {
    json!({"prompt": prompt(70), "max_tokens": 55, "ignore_eos": true, "seed": 7, "logprobs": 3,
           "logit_bias": {"40": 100, "41": 100}, "temperature": 2})
}

fn cached_tokens(reply: &Reply) -> u64 {
    reply.usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap()
}

/// A cache with this many blocks of each kind, and states.
fn capacity(folder: &TempDir, blocks: usize) -> Capacity {
    let options = LoadOptions { device: Device::Cpu, blocks: Some(blocks), ..LoadOptions::default() };
    let folder = locate(folder.path().to_str().unwrap()).unwrap();
    load(&folder, &options, &Arc::new(Workers::new(1).unwrap())).unwrap().info().cache
}

/// The value of `--kv-cache-size` that has room for that.
fn cache_of(folder: &TempDir, blocks: usize) -> String {
    format!("{}B", capacity(folder, blocks).bytes())
}

#[test]
fn a_seeded_reply_is_the_same_in_a_crowd_preempted_from_a_checkpoint_and_with_drafts() {
    for name in MODELS {
        let folder = tiny(name);
        let start = |flags: &[&str]| Server::on(&folder, &[&["--max-model-len", "128"], flags].concat());
        let generate = |server: &Server, more| server.generate(COMPLETIONS, &with(&request(), more));
        let server = start(&["--speculate", "off"]);
        let (alone, warm) = (generate(&server, json!({})), generate(&server, json!({})));
        assert_eq!([cached_tokens(&alone), cached_tokens(&warm)], [0, 64], "{name}");
        assert_eq!(warm.choices, alone.choices, "{name}, from a checkpoint");

        // The first two leave a checkpoint where they part.
        let crowd = json!({"prompt": [prompt(40), prompt(61), prompt(70), prompt(3)], "cache_salt": "cold"});
        let crowded = generate(&server, crowd);
        assert_eq!(
            (&crowded.choices[2], cached_tokens(&crowded)),
            (&alone.choices[0], 64),
            "{name}, in a crowd"
        );

        let cramped = start(&["--kv-cache-size", &cache_of(&folder, 5), "--max-num-batched-tokens", "19"]);
        let forks = json!({"n": 12, "seed": 0});
        let preempted = generate(&cramped, forks.clone()).choices;
        assert!(cramped.metric("vllm:num_preemptions_total") > 0.0, "{name}");
        assert_eq!(preempted[7], alone.choices[0], "{name}, preempted");
        assert_eq!(preempted, generate(&server, forks).choices, "{name}, forked");

        let drafting = start(&["--speculate", "ngram"]);
        assert_eq!(generate(&drafting, json!({})).choices, alone.choices, "{name}, with drafts");
    }
}

#[test]
fn any_kind_of_model_drafts_for_any_other() {
    let folders = ["llama", "mamba", "gemma3", "mistral"].map(|name| (name, tiny(name)));
    let request = with(&request(), json!({"logit_bias": {}, "temperature": 0.5, "n": 2}));
    for (name, folder) in &folders {
        let plain = Server::on(folder, &["--speculate", "off"]).generate(COMPLETIONS, &request).choices;
        let drafts = |(draft, _): &&(&str, _)| [*name, "llama", "mamba", "gemma3"].contains(draft);
        for (draft, own) in folders.iter().filter(drafts) {
            let server = Server::on(folder, &["--draft-model", own.path().to_str().unwrap()]);
            for cached in [0, 64] {
                let reply = server.generate(COMPLETIONS, &request);
                assert_eq!((&reply.choices, cached_tokens(&reply)), (&plain, cached), "{draft} for {name}");
            }
        }
    }
}

#[test]
fn each_beam_has_the_windows_and_the_state_of_its_own_tokens() {
    for name in MODELS {
        // A token for every logit, since only generation leaves out those that have none.
        let (folder, words) = (tiny(name), Vec::from_iter((10..154).map(|number| number.to_string())));
        let words = Vec::from_iter(words.iter().map(String::as_str));
        write(&folder, "tokenizer.json", tokenizer_json(&words, &[], &[]));
        assert_beams_score_as_alone(&Server::on(&folder, &[]), &prompt(59), 4, 12, name);
    }
}

fn chat_model(name: &str) -> TempDir {
    let (folder, markers) = (tiny(name), ["<think>", "</think>", "<tool_call>", "</tool_call>"]);
    write(&folder, "tokenizer.json", tokenizer_json(&[], &["<|start|>", "<|end|>"], &markers));
    write(&folder, "tokenizer_config.json", json!({"eos_token": "<|end|>", "chat_template": TEMPLATE}));
    configure(&folder, json!({"max_position_embeddings": 4096}));
    folder
}

fn chat(server: &Server, messages: &[Value]) -> Reply {
    let tools = json!([{"type": "function", "function": {"name": "clock", "description": "Tells the time"}}]);
    server.generate(CHAT, &json!({"messages": messages, "tools": tools, "max_tokens": 40}))
}

#[test]
fn a_chat_that_drops_old_reasoning_computes_only_its_news_and_shares_its_system_prompt() {
    for name in ["qwen3.5", "gemma4", "mamba"] {
        let folder = chat_model(name);
        let server = Server::on(&folder, &["--max-model-len", "4096"]);
        // How many tokens the prompt has, and how many of them were computed.
        let ask = |messages: &[Value]| {
            let reply = chat(&server, messages);
            let tokens = reply.usage["prompt_tokens"].as_u64().unwrap();
            (tokens as usize, (tokens - cached_tokens(&reply)) as usize)
        };
        let system = json!({"role": "system", "content": "Réponds en une phrase, 丁寧に. ".repeat(9)});
        let (mut messages, mut news) = (vec![system.clone()], 0);
        for turn in 0..10 {
            // Each byte is a token. These lengths put the ends of messages all over their blocks.
            let (question, answer) = (format!("{turn}{}", "¿".repeat(50 + 3 * turn)), "ja ".repeat(7 + turn));
            messages.push(json!({"role": "user", "content": question}));
            let (_, computed) = ask(&messages);
            assert!(turn == 0 || computed <= news + question.len() + 64, "{name}, turn {turn}: {computed}");
            news = answer.len();
            messages.push(json!({"role": "assistant", "content": answer, "reasoning_content": "Hm."}));
        }
        let question = "Something else";
        let (tokens, computed) = ask(&[system, json!({"role": "user", "content": question})]);
        assert!(tokens > 400 && computed <= question.len() + 64, "{name}: {computed} of {tokens}");
    }
}

#[test]
fn a_long_tool_loop_keeps_the_checkpoint_from_which_the_next_turn_goes_on() {
    let folder = chat_model("qwen3.5");
    let Capacity { full, states, .. } = capacity(&folder, 1);
    let budget = format!("{}B", 128 * full.bytes + 8 * states.bytes);
    let server = Server::on(&folder, &["--max-model-len", "4096", "--kv-cache-size", &budget]);
    let ask = |messages: &[Value]| cached_tokens(&chat(&server, messages));
    let mut messages = vec![json!({"role": "user", "content": "¿".repeat(200)})];
    ask(&messages);
    let before_loop = ask(&messages);
    for _ in 0..20 {
        let call = json!({"id": "1", "function": {"name": "clock", "arguments": "{}"}});
        messages.push(json!({"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [call]}));
        messages.push(json!({"role": "tool", "tool_call_id": "1", "content": "正午"}));
        ask(&messages);
    }
    messages.extend([
        json!({"role": "assistant", "content": "Noon."}),
        json!({"role": "user", "content": "Merci"}),
    ]);
    let cached = ask(&messages);
    assert!(
        before_loop > 400 && (before_loop - 32..=before_loop + 32).contains(&cached),
        "{cached} of {before_loop}"
    );
}

#[test]
fn a_long_sequence_fits_in_little_more_than_its_windows_need() {
    const TOKENS: usize = 32_000;
    const WINDOW: usize = 512;
    let folder = tiny("gemma4");
    configure(&folder, json!({"max_position_embeddings": TOKENS, "sliding_window": WINDOW}));
    let Capacity { full, window, .. } = capacity(&folder, 1);
    let bytes = |full_tokens, window_tokens| {
        (full.bytes * full_tokens as u64 + window.bytes * window_tokens as u64) / 32
    };
    let budget = bytes(TOKENS, WINDOW) * 6 / 5;
    assert!(budget < bytes(TOKENS, TOKENS));
    let flags = ["--kv-cache-size", &format!("{budget}B"), "--max-model-len", &TOKENS.to_string()];
    let server = Server::on(&folder, &flags);
    let request = with(&request(), json!({"prompt": prompt(TOKENS as u32 - 60)}));
    let (cold, warm) = (server.generate(COMPLETIONS, &request), server.generate(COMPLETIONS, &request));
    assert_eq!((cold.usage["completion_tokens"].as_u64(), cached_tokens(&warm)), (Some(55), 31_936));
    assert_eq!((warm.choices, server.metric("vllm:num_preemptions_total")), (cold.choices, 0.0));
}

#[test]
fn mamba_runs_as_many_sequences_as_it_has_states() {
    let folder = tiny("mamba");
    let server =
        Server::on(&folder, &["--kv-cache-size", &cache_of(&folder, 6), "--max-model-len", "1000000"]);
    assert!(server.log().contains("(6 states)"), "{}", server.log());
    let endless = json!({"prompt": vec![prompt(40); 7], "max_tokens": 900_000, "ignore_eos": true});
    std::thread::scope(|scope| {
        let socket = server.started(&endless);
        let mut reader = socket.try_clone().unwrap();
        scope.spawn(move || std::io::copy(&mut reader, &mut std::io::sink()));
        eventually(|| server.metric("vllm:num_requests_running") == 6.0);
        assert_eq!(server.metric("vllm:kv_cache_usage_perc"), 1.0);
        socket.shutdown(Shutdown::Both).unwrap();
    });
    let wide = json!({"prompt": [5], "max_tokens": 9, "n": 7, "use_beam_search": true});
    let refusal = server.post(COMPLETIONS, &wide);
    assert!(refusal.status == 400 && refusal.text.contains("7 beams"), "{}", refusal.text);
}

#[test]
fn states_cannot_go_to_another_server_and_a_cache_must_hold_one() {
    let (mamba, llama) = (tiny("mamba"), tiny("llama"));
    let peers = ["--kv-peers", "127.0.0.1:1"];
    fails(serve(mamba.path()).args(peers), &["--kv-peers", "recurrent"]);
    let offering = ["--kv-address", "127.0.0.1:1", "--draft-model"];
    fails(serve(llama.path()).args(offering).arg(mamba.path()), &["--kv-address", "draft"]);
    fails(serve(mamba.path()).args(["--kv-cache-size", "1KB"]), &["--kv-cache-size"]);
}

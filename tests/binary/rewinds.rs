//! Rewinding on each kind of layer, through the real engine on tiny random checkpoints.

use serde_json::json;

use crate::process::{Server, tiny};
use crate::support::{COMPLETIONS, with};

#[test]
fn after_a_rewind_the_logits_are_those_of_a_fresh_request_with_the_same_tokens() {
    // Only four letters may be written, so that rewinds come often and cross blocks.
    let fields = json!({
        "prompt": [65, 66, 67], "allowed_token_ids": [65, 66, 67, 68], "banned_strings": ["ab", "bd", "cdc", "dda", "bcca"],
        "max_tokens": 80, "n": 2, "seed": 3, "temperature": 5, "logprobs": 0,
        "return_token_ids": true, "return_withdrawn": true,
    });
    for name in ["llama", "gemma3", "gpt-oss", "mamba", "granite-h", "lfm2", "qwen3.5", "nemotron-h"] {
        let folder = tiny(name);
        let server = Server::on(&folder, &["--threads", "1", "--kv-cache-size", "4MB"]);
        let choices = server.generate(COMPLETIONS, &fields).choices;
        for choice in &choices {
            assert!(choice.withdrawn.len() > 5 && !choice.text.contains("AB"), "{name}: {choice:?}");
            let prompt = [&[65, 66, 67], &choice.token_ids[..]].concat();
            let scoring = json!({"prompt": prompt, "echo": true, "logprobs": 0, "max_tokens": 0});
            let fresh = server.generate(COMPLETIONS, &scoring).choices.remove(0);
            assert_eq!(fresh.logprobs[3..], choice.logprobs, "{name}");
        }
        let draft =
            ["--threads", "1", "--kv-cache-size", "4MB", "--draft-model", folder.path().to_str().unwrap()];
        let drafted =
            Server::on(&folder, &draft).generate(COMPLETIONS, &with(&fields, json!({"stream": true})));
        assert_eq!(drafted.choices, choices, "{name}, with a draft model");
    }
}

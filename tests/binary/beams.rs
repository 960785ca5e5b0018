//! A check of beam search that the tests of each kind of cache share.

use serde_json::json;

use crate::process::Server;
use crate::support::COMPLETIONS;

/// Each of `width` beams of so many `tokens` must have the logprobs that its tokens get as a prompt.
#[track_caller]
pub fn assert_beams_score_as_alone(server: &Server, prompt: &[u32], width: usize, tokens: usize, case: &str) {
    let search = json!({"prompt": prompt, "max_tokens": tokens, "n": width, "use_beam_search": true,
                        "ignore_eos": true, "logprobs": 0, "return_token_ids": true});
    let beams = server.generate(COMPLETIONS, &search).choices;
    assert_eq!(beams.len(), width, "{case}");
    for beam in beams {
        let whole = [prompt, &beam.token_ids].concat();
        let scoring = json!({"prompt": whole, "echo": true, "max_tokens": 0, "logprobs": 0});
        let alone = server.generate(COMPLETIONS, &scoring).choices.remove(0);
        assert_eq!(alone.logprobs[prompt.len()..], beam.logprobs, "{case}");
    }
}

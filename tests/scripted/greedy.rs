//! Rows whose best token the model picks, so that their logits need not leave its device.

use std::sync::Arc;

use serde_json::json;

use crate::model::{LOGITS, Script, id, noisy, row};
use crate::server::{Server, Setup};
use crate::support::{COMPLETIONS, with};

fn picking(script: Script) -> Server {
    Setup::new(script).model(|model| model.picks_best = true).start()
}

#[test]
fn picking_on_the_device_changes_no_reply_whatever_the_controls() {
    // The highest logit of all is padding.
    let script: Script = Arc::new(|history| {
        let mut logits = noisy(&["abcd", "<eos>"])(history);
        logits[LOGITS - 1] = 99.0;
        logits
    });
    let (device, host) = (picking(Arc::clone(&script)), Server::start(script));
    let controls = [
        json!({}),
        json!({"n": 3, "ignore_eos": true}),
        json!({"stop": "ab", "ignore_eos": true}),
        json!({"logprobs": 1}),
        json!({"prompt_logprobs": 1}),
        json!({"min_tokens": 20}),
        json!({"frequency_penalty": 2}),
        json!({"logit_bias": {"120": 100}}),
        json!({"bad_words": ["a"]}),
        json!({"guided_regex": "[cd]{9}"}),
        json!({"use_beam_search": true, "n": 2}),
        json!({"temperature": 1, "seed": 1}),
    ];
    for fields in controls {
        let body =
            with(&json!({"prompt": ["one", "two", "three"], "temperature": 0, "max_tokens": 20}), fields);
        let [actual, expected] =
            [&device, &host].map(|server| server.post(COMPLETIONS, &body).json()["choices"].take());
        assert!(actual.is_array() && actual == expected, "{body}: {actual}");
    }
}

#[test]
fn a_plain_greedy_row_takes_the_devices_word_and_is_refused_if_that_is_not_finite() {
    // The host counts this NaN as infinite, and the scripted device as lowest.
    let server = picking(Arc::new(|_| row([(id("a"), 1.0), (id("b"), -f32::NAN)])));
    let body = json!({"prompt": "x", "temperature": 0, "max_tokens": 2});
    assert_eq!(server.post(COMPLETIONS, &body).json()["choices"][0]["text"], "aa");
    let server = picking(Arc::new(|_| row([(id("a"), f32::INFINITY)])));
    assert_eq!(server.post(COMPLETIONS, &body).error(500)["type"], "server_error");
}

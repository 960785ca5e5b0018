//! The three messages of a KV transfer: the offer, the claim and the blocks.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sconce::internal::{FrameReader, frame};
use serde_json::{Value, json};

use super::{seed, send};
use crate::model::noisy;
use crate::server::{Server, Setup};
use crate::support::{COMPLETIONS, with};

const OFFER: u8 = 0;
const CLAIM: u8 = 1;
const BLOCKS: u8 = 2;
const PROMPT: [u32; 13] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13];

struct Pair {
    prefill: Server,
    decode: Server,
    offer: Value,
    text: Value,
}

fn request(params: &Value) -> Value {
    json!({"prompt": PROMPT, "max_tokens": 3, "seed": 1, "kv_transfer_params": params})
}

static PAIR: LazyLock<Pair> = LazyLock::new(|| {
    let setup = || Setup::new(noisy(&["abcdef"])).blocks(5).flags(&["--threads", "1"]);
    let prefill = setup().flags(&["--kv-address", "127.0.0.1:PORT", "--kv-expiry", "1000000"]).start();
    let decode = setup().flags(&["--kv-peers", &format!("127.0.0.1:{}", prefill.port)]).start();
    let mut reply = prefill.post(COMPLETIONS, &request(&json!({"do_remote_decode": true}))).json();
    Pair {
        prefill,
        decode,
        offer: reply["kv_transfer_params"].take(),
        text: reply["choices"][0]["text"].take(),
    }
});

pub fn run(input: &[u8]) -> bool {
    let Some((&kind, message)) = input.split_first() else { return false };
    match kind % 3 {
        OFFER => serde_json::from_slice(message).is_ok_and(|offer| decodes(&offer)),
        CLAIM => send(&PAIR.prefill, "/kv_transfer/blocks", message).is_some(),
        _ => reads_blocks(message),
    }
}

/// No offer changes the reply.
fn decodes(offer: &Value) -> bool {
    static SALT: AtomicU64 = AtomicU64::new(0);
    let evicting =
        json!({"prompt": vec![0; 19], "max_tokens": 1, "cache_salt": SALT.fetch_add(1, Relaxed).to_string()});
    send(&PAIR.decode, COMPLETIONS, evicting.to_string().as_bytes());
    let Some(reply) = send(&PAIR.decode, COMPLETIONS, request(offer).to_string().as_bytes()) else {
        return false;
    };
    let reply: Value = reply.parse().unwrap();
    assert_eq!(reply["choices"][0]["text"], PAIR.text);
    reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 12
}

fn blocks() -> Vec<Vec<u8>> {
    (2..5).map(|number| vec![number; 16]).collect()
}

/// Only the blocks that were sent come out, in order, however the bytes are cut.
fn reads_blocks(message: &[u8]) -> bool {
    let Some((&cut, bytes)) = message.split_first() else { return false };
    let (mut reader, mut read) = (FrameReader::new("signature", 16, 2..5), Vec::new());
    let outcome = bytes.chunks(1 + cut as usize).try_for_each(|piece| reader.push(piece, &mut read));
    let is_whole = outcome.and_then(|()| reader.finish()).is_ok();
    assert!(blocks().starts_with(&read) && (!is_whole || read == blocks()));
    is_whole
}

pub fn seeds() -> Vec<Vec<u8>> {
    let offer = &PAIR.offer;
    let claim = json!({
        "fingerprint": offer["remote_fingerprint"], "expiry": offer["remote_expiry"],
        "signature": offer["remote_signatures"][0], "tokens": PROMPT, "cache_salt": null,
    });
    let frames = blocks().into_iter().zip(2..).flat_map(|(block, number)| frame("signature", number, block));
    vec![
        seed(OFFER.into(), offer),
        seed(CLAIM.into(), &with(&claim, json!({"first_block": 1}))),
        [BLOCKS, 6].into_iter().chain(frames).collect(),
    ]
}

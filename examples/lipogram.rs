//! Serves a model with one more logits processor, which keeps a letter out of the text.
//!
//! ```sh
//! cargo run --release --example lipogram -- serve
//! curl localhost:8000/v1/chat/completions -d '{"max_tokens": 40, "temperature": 0,
//!   "messages": [{"role": "user", "content": "Describe a cat."}],
//!   "logits_processors": [{"qualname": "lipogram", "kwargs": {"letter": "e"}}]}'
//! ```

use std::process::ExitCode;
use std::sync::Arc;

use sconce::{History, LogitsProcessor, ProcessorArgs, Sconce};

#[derive(Clone)]
struct Lipogram {
    banned: Arc<[usize]>,
}

impl Lipogram {
    fn new(args: &mut ProcessorArgs) -> Result<Self, String> {
        let letter: char = args.required("letter")?;
        let letter =
            u8::try_from(letter).ok().filter(u8::is_ascii_alphabetic).ok_or("`letter` must be A to Z")?;
        let eos = args.eos_token_ids();
        let tokens = args.vocabulary().enumerate().filter(|&(id, _)| !eos.contains(&(id as u32)));
        let with_letter =
            tokens.filter(|(_, bytes)| bytes.iter().any(|byte| byte.eq_ignore_ascii_case(&letter)));
        Ok(Self { banned: with_letter.map(|(id, _)| id).collect() })
    }
}

impl LogitsProcessor for Lipogram {
    fn apply(&mut self, logits: &mut [f32], _: History) {
        self.banned.iter().for_each(|&id| logits[id] = f32::NEG_INFINITY);
    }
}

fn main() -> ExitCode {
    Sconce::new().processor("lipogram", Lipogram::new).run(std::env::args_os())
}

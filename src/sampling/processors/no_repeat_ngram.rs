use crate::sampling::{BANNED, History, LogitsProcessor, ProcessorArgs};

/// Bans every token that would repeat a run of `size` tokens of the prompt or the output.
#[derive(Clone)]
pub struct NoRepeatNgram {
    size: usize,
}

impl NoRepeatNgram {
    pub fn new(args: &mut ProcessorArgs) -> Result<Self, String> {
        match args.required("ngram_size")? {
            size @ 1..=256 => Ok(Self { size }),
            size => Err(format!("`ngram_size` is {size}, and must be from 1 to 256")),
        }
    }
}

impl LogitsProcessor for NoRepeatNgram {
    fn apply(&mut self, logits: &mut [f32], history: History) {
        for (&last, start) in history.tokens().windows(self.size).filter_map(<[_]>::split_last) {
            if history.tokens().ends_with(start) {
                logits[last as usize] = BANNED;
            }
        }
    }
}

//! What `on_loop: "rewind"` does about a repeat. A rewind does not undo what is known here.
//!
//! A model that is turned away from a loop tends to fall back into it a few words later. So for a while after
//! one, a short repeat is enough for another rewind.

use super::sequence::Sequence;
use crate::text::OnLoop;

/// For this many tokens after a loop, up to this many short repeats are rewound too.
const WARY_TOKENS: usize = 256;
const WARY_REWINDS: usize = 128;
/// The words of a short repeat. A model that keeps falling back is stopped a word sooner after so many rewinds.
const MOST_WORDS: usize = 6;
const FEWEST_WORDS: usize = 4;
const REWINDS_PER_WORD: usize = 8;

/// Each number counts the latest tokens.
#[derive(Clone, Copy, PartialEq)]
pub enum Move {
    Hold(usize),
    Rewind(usize),
    /// Rewind, and close the reasoning there.
    CloseReasoning(usize),
    Stop,
}

#[derive(Clone, Default)]
pub struct LoopBreaker {
    /// The length of the output up to which the latest loop counts as recent.
    wary_until: usize,
    rewinds_left: usize,
    has_looped_in_reasoning: bool,
}

impl LoopBreaker {
    pub fn next_move(&mut self, sequence: &Sequence) -> Move {
        let transcript = &sequence.transcript;
        let repeats = transcript.repeats.as_ref().filter(|_| transcript.rules().on_loop == OnLoop::Rewind);
        let Some(repeats) = repeats else { return Move::Hold(0) };
        let (count, is_wary) = (repeats.undecided(), sequence.generated() < self.wary_until);
        let is_thinking = sequence.pipeline.thinking.as_ref().is_some_and(|thinking| thinking.is_thinking());
        // The answer starts with a clean slate.
        if !is_thinking && std::mem::take(&mut self.has_looped_in_reasoning) {
            *self = Self::default();
            return Move::Hold(count);
        }
        if is_wary && self.rewinds_left > 0 {
            let words = MOST_WORDS.saturating_sub((WARY_REWINDS - self.rewinds_left) / REWINDS_PER_WORD);
            if !repeats.has_short_repeat(words.max(FEWEST_WORDS)) {
                return Move::Hold(count);
            }
            self.rewinds_left -= 1;
            return Move::Rewind(count);
        }
        if !repeats.is_loop() {
            return Move::Hold(count);
        }
        if self.has_looped_in_reasoning {
            return Move::CloseReasoning(count);
        }
        if is_wary {
            return if transcript.may_end_in_loop() { Move::Stop } else { Move::Hold(count) };
        }
        let wary_until = sequence.generated() + WARY_TOKENS;
        *self = Self { wary_until, rewinds_left: WARY_REWINDS, has_looped_in_reasoning: is_thinking };
        Move::Rewind(count)
    }
}

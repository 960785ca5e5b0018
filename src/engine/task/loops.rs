//! What `on_loop: "rewind"` does about a repeat. A rewind does not undo what is known here.
//!
//! A model that is turned away from a loop tends to fall back into it a few words later. So for a while after
//! one, a short repeat is enough for another rewind, and each of those makes the words that it has used less likely.

use super::sequence::Sequence;
use crate::sampling::ThinkingBudget;
use crate::text::OnLoop;

/// For this many tokens after a loop, up to this many short repeats are rewound too.
const WARY_TOKENS: usize = 256;
const WARY_REWINDS: usize = 64;
/// Another whole loop counts as this many, since it takes far longer to write.
const REWINDS_PER_LOOP: usize = 8;
/// What the tokens that it has used lose from their logits, for each short repeat and at most.
const PENALTY_STEP: f32 = 0.25;
const MOST_PENALTY: f32 = 3.0;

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
    /// Makes the words that the model keeps falling back on less likely, for its next token.
    pub fn penalize(&self, sequence: &mut Sequence) {
        let is_wary = sequence.generated() < self.wary_until;
        let Some(repeats) = sequence.transcript.repeats.as_ref().filter(|_| is_wary) else { return };
        let relapses = WARY_REWINDS - self.rewinds_left;
        let detour = &mut sequence.pipeline.detour;
        detour.penalty = (relapses as f32 * PENALTY_STEP).min(MOST_PENALTY);
        detour.penalized = if relapses > 0 { repeats.prose_tokens(WARY_TOKENS) } else { Default::default() };
    }

    pub fn next_move(&mut self, sequence: &mut Sequence) -> Move {
        let transcript = &sequence.transcript;
        let repeats = transcript.repeats.as_ref().filter(|_| transcript.rules().on_loop == OnLoop::Rewind);
        let Some(repeats) = repeats else { return Move::Hold(0) };
        let (count, is_wary) = (repeats.undecided(), sequence.generated() < self.wary_until);
        let [is_in_reasoning, is_thinking] = [ThinkingBudget::is_open, ThinkingBudget::is_thinking]
            .map(|holds| sequence.pipeline.thinking.as_ref().is_some_and(holds));
        // The answer starts with a clean slate, and reasoning that is being closed needs no more help.
        if !is_thinking && (is_in_reasoning || self.has_looped_in_reasoning) {
            *self = Self::default();
            return Move::Hold(count);
        }
        let is_loop = repeats.is_loop();
        // A call or a constrained answer may have to copy what came before it.
        if is_wary
            && self.rewinds_left > 0
            && (is_loop || repeats.has_short_repeat() && !sequence.pipeline.is_midway())
        {
            self.rewinds_left = self.rewinds_left.saturating_sub(if is_loop { REWINDS_PER_LOOP } else { 1 });
            return Move::Rewind(count);
        }
        if !is_loop {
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

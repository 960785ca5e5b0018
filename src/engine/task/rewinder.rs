//! The one way back: holds a choice's output while it may be withdrawn, and rewinds its sequence.
//!
//! Everything that a sequence has is a function of its tokens. So a copy of it from earlier, which reads the
//! tokens that are kept, is exactly what a sequence that never wrote the others would be.

use std::collections::BTreeMap;

use super::loops::{LoopBreaker, Move};
use super::sequence::Sequence;
use crate::engine::request::{Cause, Finish, Output, Withdrawal};
use crate::sampling::{Detour, SamplingError, Verdict};
use crate::text::Stop;

/// How many tokens phrases and processors may withdraw in a row, and how many more for each token that is sent.
const MOST_CREDIT: usize = 1024;
const CREDIT_PER_TOKEN: usize = 16;

#[derive(Clone)]
pub struct Rewinder {
    /// The sequence with no more tokens than were sent. It catches up only when it is needed.
    earlier: Sequence,
    /// The outputs of the sequence's last tokens.
    held: Vec<Output>,
    /// For the next output.
    withdrawn: Vec<Withdrawal>,
    /// By position, for the tokens that are held and the next one.
    detours: BTreeMap<usize, Detour>,
    credit: usize,
    /// Who last demanded a rewind.
    cause: Cause,
    loops: LoopBreaker,
}

impl Rewinder {
    /// For a sequence that has written nothing yet.
    pub fn new(sequence: &Sequence) -> Self {
        Self {
            earlier: sequence.clone(),
            held: Vec::new(),
            withdrawn: Vec::new(),
            detours: BTreeMap::new(),
            credit: MOST_CREDIT,
            cause: Cause::Processor,
            loops: LoopBreaker::default(),
        }
    }

    /// Takes the output of the sequence's latest token, and returns those that can now be sent, or `None` if
    /// it has rewound the sequence.
    pub fn review(
        &mut self,
        sequence: &mut Sequence,
        output: Output,
    ) -> Result<Option<Vec<Output>>, SamplingError> {
        let mut output = Output { withdrawn: std::mem::take(&mut self.withdrawn), ..output };
        if output.token.is_none() {
            return Ok(Some(self.held.drain(..).chain([output]).collect()));
        }
        let (verdict, cause) = sequence.review();
        let (undecided, step) = match verdict {
            Verdict::Rewind(count) => {
                self.held.push(output);
                self.cause = cause;
                return self.must_rewind(sequence, count).map(|()| None);
            }
            _ if output.finish.is_some() => (0, Move::Hold(0)),
            Verdict::Keep => (0, self.loops.next_move(sequence)),
            Verdict::Hold(count) => (count, self.loops.next_move(sequence)),
        };
        if step == Move::Stop {
            output.text += &sequence.transcript.finish();
            output.finish = Some(Finish::Stop(Stop::Loop));
        }
        self.held.push(output);
        let undecided = match step {
            Move::Stop => 0,
            Move::Hold(count) => undecided.max(count),
            Move::Rewind(count) => match self.avoid(sequence, count) {
                Some(position) => return self.rewind(sequence, position, Cause::Loop).map(|()| None),
                None => undecided.max(count),
            },
            Move::CloseReasoning(count) => {
                let count = count.min(self.held.len());
                let thinking = self.earlier.pipeline.thinking.iter_mut();
                thinking.for_each(|thinking| thinking.close_at(sequence.generated() - count));
                return self.rewind(sequence, sequence.tokens().len() - count, Cause::Loop).map(|()| None);
            }
        };
        let sent = Vec::from_iter(self.held.drain(..self.held.len().saturating_sub(undecided)));
        self.credit = MOST_CREDIT.min(self.credit + CREDIT_PER_TOKEN * sent.len());
        self.detours = self.detours.split_off(&self.first_held(sequence));
        self.loops.penalize(sequence);
        Ok(Some(sent))
    }

    /// For a sequence that has no token to choose. If that is for its detour, the token before is a dead end too.
    pub fn back_out(&mut self, sequence: &mut Sequence) -> Result<(), SamplingError> {
        if self.detours.get(&sequence.tokens().len()).is_none_or(|detour| detour.banned.is_empty()) {
            return Err(SamplingError::NoValidToken);
        }
        if self.held.is_empty() {
            return Err(self.no_way_on());
        }
        let position = self.ban_last(sequence);
        self.pay_and_rewind(sequence, position)
    }

    fn first_held(&self, sequence: &Sequence) -> usize {
        sequence.tokens().len() - self.held.len()
    }

    /// The last `count` tokens cannot all stay.
    fn must_rewind(&mut self, sequence: &mut Sequence, count: usize) -> Result<(), SamplingError> {
        let position = self.avoid(sequence, count).unwrap_or_else(|| self.ban_last(sequence));
        self.pay_and_rewind(sequence, position)
    }

    /// Marks the first of the last `count` tokens as one to avoid, and returns its position. A token that was
    /// to be avoided already had no alternative, as where a grammar forces it, so it is passed over.
    fn avoid(&mut self, sequence: &Sequence, count: usize) -> Option<usize> {
        let tokens = sequence.tokens();
        let is_new = |at: &usize| self.detours.get(at).is_none_or(|it| !it.avoided.contains(&tokens[*at]));
        let position = (tokens.len() - count.clamp(1, self.held.len())..tokens.len()).find(is_new)?;
        self.detours.entry(position).or_default().avoided.push(tokens[position]);
        Some(position)
    }

    fn ban_last(&mut self, sequence: &Sequence) -> usize {
        let position = sequence.tokens().len() - 1;
        self.detours.entry(position).or_default().banned.push(sequence.tokens()[position]);
        position
    }

    fn pay_and_rewind(&mut self, sequence: &mut Sequence, position: usize) -> Result<(), SamplingError> {
        if self.credit == 0 {
            return Err(self.no_way_on());
        }
        self.credit = self.credit.saturating_sub(sequence.tokens().len() - position);
        self.rewind(sequence, position, self.cause)
    }

    fn no_way_on(&self) -> SamplingError {
        SamplingError::NoWayOn(if self.cause == Cause::BannedString {
            "`banned_strings`"
        } else {
            "a processor"
        })
    }

    /// Withdraws the tokens from `position` on.
    fn rewind(
        &mut self,
        sequence: &mut Sequence,
        position: usize,
        cause: Cause,
    ) -> Result<(), SamplingError> {
        let first_held = self.first_held(sequence);
        self.earlier.catch_up(&sequence.tokens()[..first_held])?;
        let text = sequence.rewind(&self.earlier, position)?;
        let older = self.held.drain(position - first_held..).flat_map(|output| output.withdrawn);
        self.withdrawn = older.chain(self.withdrawn.drain(..)).chain([Withdrawal { text, cause }]).collect();
        self.detours.split_off(&(position + 1));
        sequence.pipeline.detour = self.detours.get(&position).cloned().unwrap_or_default();
        self.loops.penalize(sequence);
        Ok(())
    }
}

//! Keeps one sequence within its constraint.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::vocabulary::Vocabulary;
use super::{Cancel, Effort, GrammarError, Matcher, Result, Sharing, TokenMask};
use crate::text::TokenId;

/// Steps for shortening the first witness, which is found off the engine's thread, and later ones.
const FIRST_SEARCH_STEPS: usize = 100_000;
const LATER_SEARCH_STEPS: usize = 500;

/// Whether free reasoning comes before the constrained reply.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Reasoning {
    #[default]
    Off,
    /// The output may start with the opener, such as `<think>`.
    Optional,
    /// The prompt has opened it already.
    Open,
}

#[derive(Clone, Debug, Default)]
pub struct GuideOptions {
    pub reasoning: Reasoning,
    /// The EOS ids and stop token ids.
    pub endings: Vec<TokenId>,
    /// The number of tokens within which the output must be complete.
    pub budget: Option<usize>,
    /// Stops the compilation. It has no effect on a guide that is made.
    pub cancel: Cancel,
    /// Fails with [`GrammarError::NotCompiled`] instead of starting slow work.
    pub cached_only: bool,
}

/// Each step: take the `forced` token if there is one; else pick among those `allowed` until one is
/// `admitted`. Then `accept` it, and finish if the output `is_complete`.
///
/// A failure, even a panic in llguidance, stays with this guide: `allowed` and `accept` report it.
pub struct Guide {
    matcher: Result<Box<dyn Matcher>>,
    vocabulary: Arc<Vocabulary>,
    endings: Arc<[TokenId]>,
    budget: Option<Budget>,
}

#[derive(Clone)]
struct Budget {
    tokens_left: usize,
    /// Tokens that are known to complete the output from here, no more than are left.
    witness: Vec<TokenId>,
    /// The token last admitted at this position, with the witness that follows it.
    admitted: Option<(TokenId, Vec<TokenId>)>,
    /// Whether a token was refused at this position, which leaves only the witness.
    steering: bool,
}

impl Guide {
    pub(super) fn new(
        matcher: Box<dyn Matcher>,
        vocabulary: Arc<Vocabulary>,
        options: &GuideOptions,
    ) -> Result<Self> {
        let mut guide =
            Self { matcher: Ok(matcher), vocabulary, endings: options.endings[..].into(), budget: None };
        if let Some(tokens) = options.budget {
            options.cancel.check()?;
            if options.cached_only {
                return Err(GrammarError::NotCompiled);
            }
            let effort = Effort { tokens, steps: FIRST_SEARCH_STEPS };
            let witness = guide.with_matcher(|matcher| Ok(find_witness(matcher, &[], effort)))?;
            let witness = witness.ok_or(GrammarError::OverBudget(tokens))?;
            guide.budget = Some(Budget { tokens_left: tokens, witness, admitted: None, steering: false });
        }
        Ok(guide)
    }

    /// The tokens that may come next. Ending tokens are among them only where the output may end,
    /// or where the grammar forces one as its text.
    pub fn allowed(&mut self) -> Result<TokenMask> {
        if let Some(token) = self.forced() {
            return Ok(self.vocabulary.mask_of([token]));
        }
        let mut mask = match self.is_steering() || self.is_complete() {
            true => self.vocabulary.mask_of([]),
            false => self.with_matcher(|matcher| matcher.continuations())?,
        };
        let is_match = self.is_match()?;
        self.endings.iter().for_each(|&token| mask.set(token, is_match));
        Ok(mask)
    }

    /// Call it with what `allowed` gave, before that is applied. Where a reply may be a call or a constrained
    /// answer, masking prose would leave the call ahead even if the model would rather answer. So the answer
    /// gets the share that the masked tokens would have had at this `temperature`, which is 0 when greedy.
    pub fn favor_answer(&self, logits: &mut [f32], allowed: &TokenMask, temperature: f32) {
        let Some(starts) = self.matcher.as_ref().ok().and_then(|matcher| matcher.answer_starts()) else {
            return;
        };
        let tokenizer = &self.vocabulary.tokenizer;
        // Whitespace may come before a call as well.
        let is_prose =
            |&token: &TokenId| !allowed.contains(token) && !tokenizer.bytes(token).trim_ascii().is_empty();
        let starts = Vec::from_iter(starts.iter().filter(|&token| allowed.contains(token)));
        let logit = |token: TokenId| logits.get(token as usize).copied();
        let answer = Vec::from_iter(starts.iter().copied().filter_map(logit));
        let with_prose =
            Vec::from_iter(tokenizer.ids().filter(is_prose).filter_map(logit).chain(answer.clone()));
        let lead = joint_logit(&with_prose, temperature) - joint_logit(&answer, temperature);
        if lead > 0.0 && lead.is_finite() {
            for token in starts {
                logits.get_mut(token as usize).into_iter().for_each(|logit| *logit += lead);
            }
        }
    }

    /// Call it as [`Guide::favor_answer`]. A model that would end inside its reasoning may not, and would run on to
    /// the token limit. So the closer gets the share of the ending tokens.
    pub fn favor_closer(&mut self, logits: &mut [f32], temperature: f32) {
        if self.with_matcher(|matcher| Ok(matcher.is_before_reply())) != Ok(true) {
            return;
        }
        let Some(closer) = self.vocabulary.closer else { return };
        let rivals = self.endings.iter().chain([&closer]).filter_map(|&token| logits.get(token as usize));
        let joint = joint_logit(&Vec::from_iter(rivals.copied()), temperature);
        if let Some(logit) = logits.get_mut(closer as usize).filter(|_| joint.is_finite()) {
            *logit = joint;
        }
    }

    /// Whether this is prose or reasoning, and no part of a call or of a constrained answer. Call it with what
    /// `allowed` gave: free text may go on with most tokens, and may end.
    pub fn is_free_text(&mut self, allowed: &TokenMask) -> bool {
        let count: u32 = allowed.words().iter().map(|word| word.count_ones()).sum();
        count as usize > self.vocabulary.tokenizer.vocab_size() / 2 && !self.is_midway()
    }

    /// Whether a call or a constrained answer is due or unfinished.
    pub fn is_midway(&mut self) -> bool {
        self.with_matcher(|matcher| Ok(matcher.is_before_reply() || matcher.is_match())) != Ok(true)
    }

    /// The keywords of its schemas that it does not enforce as they were written.
    pub fn ignored(&self) -> BTreeSet<String> {
        self.matcher.iter().flat_map(|matcher| matcher.ignored()).collect()
    }

    /// Whether the output may end here.
    pub fn is_match(&mut self) -> Result<bool> {
        self.with_matcher(|matcher| Ok(matcher.is_match()))
    }

    /// The one token that is allowed, if it is known without computing a mask. It is admitted.
    pub fn forced(&mut self) -> Option<TokenId> {
        if !self.is_steering() {
            let token = self.with_matcher(|matcher| Ok(matcher.forced())).ok()??;
            if self.admits(token) {
                return Some(token);
            }
        }
        self.budget.as_ref()?.witness.first().copied()
    }

    /// Whether the output can still be complete within the budget after this allowed token. After a
    /// refusal, all that `allowed` gives is admitted.
    pub fn admits(&mut self, token: TokenId) -> bool {
        let Some(mut budget) = self.budget.take() else { return true };
        if budget.admitted.as_ref().is_none_or(|(admitted, _)| *admitted != token) {
            budget.admitted = self.witness_after(token, &budget).map(|witness| (token, witness));
        }
        let admitted = budget.admitted.is_some();
        budget.steering |= !admitted;
        self.budget = Some(budget);
        admitted
    }

    pub fn accept(&mut self, token: TokenId) -> Result<()> {
        if !self.admits(token) {
            self.with_matcher(|_| {
                Err(GrammarError::matching("a token was accepted that does not fit the budget"))
            })?;
        }
        if let Some(budget) = &mut self.budget
            && let Some((_, witness)) = budget.admitted.take()
        {
            (budget.tokens_left, budget.witness, budget.steering) = (budget.tokens_left - 1, witness, false);
        }
        if self.ends_output(token) { Ok(()) } else { self.with_matcher(|matcher| matcher.advance(token)) }
    }

    /// Whether the output is a match that cannot go on, in the grammar or in the budget.
    pub fn is_complete(&mut self) -> bool {
        // With no ending token, as under `ignore_eos`, a match that is steered can only stop where it is.
        let has_no_way_on =
            |budget: &Budget| budget.steering && budget.witness.is_empty() && self.endings.is_empty();
        self.budget.as_ref().is_some_and(|budget| budget.tokens_left == 0 || has_no_way_on(budget))
            || self.with_matcher(|matcher| Ok(matcher.is_complete())) == Ok(true)
    }

    /// Whether the bans that enforce a minimum length are lifted here.
    pub fn waives_minimum(&self) -> bool {
        self.matcher.as_ref().is_ok_and(|matcher| matcher.waives_minimum())
    }

    /// An estimate of the memory that it keeps alive. A clone adds little, since large parts are shared.
    pub fn bytes(&self) -> usize {
        self.matcher.as_ref().map_or(0, |matcher| matcher.bytes())
    }

    fn is_steering(&self) -> bool {
        self.budget.as_ref().is_some_and(|budget| budget.steering)
    }

    /// Whether `token` stands for the end here, and not for text.
    fn ends_output(&mut self, token: TokenId) -> bool {
        self.endings.contains(&token)
            && self.with_matcher(|matcher| Ok(matcher.is_match() && !matcher.allows(token))) == Ok(true)
    }

    fn witness_after(&mut self, token: TokenId, budget: &Budget) -> Option<Vec<TokenId>> {
        let effort = Effort { tokens: budget.tokens_left.checked_sub(1)?, steps: LATER_SEARCH_STEPS };
        if budget.witness.first() == Some(&token) {
            return Some(budget.witness[1..].to_vec());
        }
        if self.ends_output(token) {
            return Some(Vec::new());
        }
        let search = |matcher: &mut dyn Matcher| {
            let mut next = matcher.copy(Sharing::Trial);
            Ok(next.advance(token).ok().and_then(|()| find_witness(&*next, &budget.witness, effort)))
        };
        self.with_matcher(search).ok()?
    }

    fn with_matcher<T>(&mut self, run: impl FnOnce(&mut dyn Matcher) -> Result<T>) -> Result<T> {
        let matcher = self.matcher.as_mut().map_err(|error| error.clone())?;
        llguidance::panic_utils::catch_unwind(AssertUnwindSafe(|| Ok(run(&mut **matcher))))
            .unwrap_or_else(|panic| Err(GrammarError::matching(panic)))
            .inspect_err(|error| self.matcher = Err(error.clone()))
    }
}

impl Clone for Guide {
    /// A guide at the same position for another sequence of the same request.
    fn clone(&self) -> Self {
        Self {
            matcher: self
                .matcher
                .as_ref()
                .map(|matcher| matcher.copy(Sharing::Independent))
                .map_err(Clone::clone),
            vocabulary: Arc::clone(&self.vocabulary),
            endings: Arc::clone(&self.endings),
            budget: self.budget.clone(),
        }
    }
}

/// Few enough tokens that lead to a match. The `old` witness often still does, as inside a string.
fn find_witness(matcher: &dyn Matcher, old: &[TokenId], effort: Effort) -> Option<Vec<TokenId>> {
    let replay = |tokens: &[TokenId]| {
        let mut trial = matcher.copy(Sharing::Trial);
        for played in 0..=tokens.len().min(effort.tokens) {
            if trial.is_match() {
                return Some(tokens[..played].to_vec());
            }
            trial.advance(*tokens.get(played)?).ok()?;
        }
        None
    };
    replay(old).or_else(|| replay(old.get(1..)?)).or_else(|| replay(&matcher.completion(effort)?))
}

/// The logit that one token would need to be as likely as all of these together.
fn joint_logit(logits: &[f32], temperature: f32) -> f32 {
    let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    if temperature == 0.0 {
        return highest;
    }
    let total = logits.iter().map(|logit| libm::expf((logit - highest) / temperature)).sum();
    highest + temperature * libm::logf(total)
}

//! The matcher of a reply that is a run of messages.

use super::{Effort, GrammarError, Matcher, Result, Sharing, TokenMask};
use crate::text::TokenId;

/// Asides, such as reasoning, and then one last message. Messages of all kinds may start alike, so each
/// kind is followed until the text leaves it.
pub(super) struct Messages {
    /// The kinds that the current message may be.
    current: Vec<Kind>,
    /// The kinds that may follow an aside, at their start.
    next: Vec<Kind>,
}

struct Kind {
    matcher: Box<dyn Matcher>,
    is_aside: bool,
}

impl Messages {
    /// No text of `aside` may start another. Unless it `repeats`, there is at most one.
    pub fn new(aside: Box<dyn Matcher>, repeats: bool, last: Vec<Box<dyn Matcher>>) -> Self {
        let mut current = Vec::from_iter(last.into_iter().map(|matcher| Kind { matcher, is_aside: false }));
        current.push(Kind { matcher: aside, is_aside: true });
        let mut next = copies(&current, Sharing::Trial);
        next.retain(|kind| repeats || !kind.is_aside);
        Self { current, next }
    }

    fn only(&mut self) -> Option<&mut Kind> {
        if let [only] = &mut self.current[..] { Some(only) } else { None }
    }
}

fn copies(kinds: &[Kind], sharing: Sharing) -> Vec<Kind> {
    kinds.iter().map(|kind| Kind { matcher: kind.matcher.copy(sharing), ..*kind }).collect()
}

/// The first completion of a last message that is short enough.
fn finish_last(kinds: &[Kind], effort: Effort) -> Option<Vec<TokenId>> {
    let last = kinds.iter().filter(|kind| !kind.is_aside);
    last.filter_map(|kind| kind.matcher.completion(effort)).find(|tokens| tokens.len() <= effort.tokens)
}

impl Matcher for Messages {
    fn continuations(&mut self) -> Result<TokenMask> {
        let masks = self.current.iter_mut().map(|kind| kind.matcher.continuations());
        masks.reduce(|all, mask| Ok(all?.union(&mask?))).unwrap_or_else(|| Err(misfit()))
    }

    fn forced(&mut self) -> Option<TokenId> {
        self.only()?.matcher.forced()
    }

    fn allows(&mut self, token: TokenId) -> bool {
        self.current.iter_mut().any(|kind| kind.matcher.allows(token))
    }

    fn advance(&mut self, token: TokenId) -> Result<()> {
        if self.only().is_none() {
            self.current.retain_mut(|kind| kind.matcher.allows(token));
        }
        self.current.first().ok_or_else(misfit)?;
        self.current.iter_mut().try_for_each(|kind| kind.matcher.advance(token))?;
        if self.current.iter_mut().any(|kind| kind.is_aside && kind.matcher.is_match()) {
            self.current = copies(&self.next, Sharing::Trial);
        }
        Ok(())
    }

    fn is_match(&mut self) -> bool {
        self.current.iter_mut().any(|kind| !kind.is_aside && kind.matcher.is_match())
    }

    fn is_complete(&mut self) -> bool {
        self.only().is_some_and(|kind| kind.matcher.is_complete())
    }

    fn waives_minimum(&self) -> bool {
        self.current.iter().any(|kind| kind.matcher.waives_minimum())
    }

    fn is_before_reply(&mut self) -> bool {
        self.only().is_some_and(|kind| kind.is_aside)
    }

    fn ignored(&self) -> Vec<String> {
        self.next.iter().flat_map(|kind| kind.matcher.ignored()).collect()
    }

    fn completion(&self, effort: Effort) -> Option<Vec<TokenId>> {
        finish_last(&self.current, effort).or_else(|| {
            let mut tokens = self.current.iter().find(|kind| kind.is_aside)?.matcher.completion(effort)?;
            let left = effort.tokens.checked_sub(tokens.len())?;
            tokens.extend(finish_last(&self.next, Effort { tokens: left, ..effort })?);
            Some(tokens)
        })
    }

    fn copy(&self, sharing: Sharing) -> Box<dyn Matcher> {
        Box::new(Self { current: copies(&self.current, sharing), next: copies(&self.next, sharing) })
    }

    fn bytes(&self) -> usize {
        self.current.iter().map(|kind| kind.matcher.bytes()).sum()
    }
}

fn misfit() -> GrammarError {
    GrammarError::matching("a token does not fit")
}

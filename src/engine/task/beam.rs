//! Beam search. Beams are forks of one sequence, so they share the blocks of what they have in common.

use std::sync::Arc;

use super::sequence::Sequence;
use crate::engine::request::{Finish, Output};
use crate::model::ModelInfo;
use crate::sampling::SamplingError;

/// The longest output with which a search is sure to fit the cache, should its beams share only the prompt.
pub fn most_beam_tokens(info: &ModelInfo, prompt_len: usize, width: usize) -> usize {
    let (shared, cache) = (prompt_len / info.block_tokens, &info.cache);
    if (1..width).contains(&cache.states.count) {
        return 0;
    }
    let mut own = cache.full.count.saturating_sub(shared) / width;
    if (1..width * (cache.window_reach + 1)).contains(&cache.window.count) {
        own = own.min(cache.window.count.saturating_sub(shared.min(cache.window_reach)) / width);
    }
    // The last token is never computed, so it needs no room.
    ((shared + own) * info.block_tokens + 1).saturating_sub(prompt_len)
}

pub struct BeamSearch {
    width: usize,
    length_penalty: f64,
    /// The path of each live sequence.
    live: Vec<Path>,
    /// The best extensions that this step has found so far, best first.
    next: Vec<(Path, Sequence)>,
    /// The best paths that have ended, best first.
    ended: Vec<Path>,
}

#[derive(Clone, Default)]
struct Path {
    outputs: Vec<Arc<Output>>,
    logprob: f64,
}

impl BeamSearch {
    pub fn new(width: usize, length_penalty: f32) -> Self {
        Self {
            width,
            length_penalty: length_penalty.into(),
            live: vec![Path::default()],
            next: Vec::new(),
            ended: Vec::new(),
        }
    }

    /// Forgets all progress, to start again from the prompt.
    pub fn restart(&mut self) {
        (self.live, self.next, self.ended) = (vec![Path::default()], Vec::new(), Vec::new());
    }

    /// Tries the best tokens after live beam number `beam`.
    pub fn extend(
        &mut self,
        beam: usize,
        sequence: &mut Sequence,
        logits: &mut [f32],
    ) -> Result<(), SamplingError> {
        let distribution = match sequence.process(logits) {
            Err(SamplingError::NoValidToken) => return Ok(()),
            other => other?,
        };
        let mut taken = Vec::new();
        for token in distribution.best(2 * self.width) {
            let mut fork = sequence.clone();
            let output = match fork.accept(token, &distribution) {
                Err(SamplingError::NoValidToken) => continue,
                // Every token that leaves no room to finish gives way to the same one.
                Ok(output) if taken.contains(&output.token) => continue,
                other => other?,
            };
            taken.push(output.token);
            let has_stopped = matches!(output.finish, Some(Finish::Stop(_)));
            let mut path = self.live[beam].clone();
            path.logprob += output.score.as_ref().map_or(0.0, |score| score.logprob.into());
            path.outputs.push(Arc::new(output));
            if has_stopped {
                self.set_aside(path);
            } else {
                self.next.insert(
                    self.next.partition_point(|(other, _)| other.logprob >= path.logprob),
                    (path, fork),
                );
                self.next.truncate(self.width);
            }
        }
        Ok(())
    }

    /// Ends the step, once every live beam is extended. Returns the beams that go on.
    pub fn advance(&mut self) -> Vec<Sequence> {
        let (paths, sequences): (Vec<_>, Vec<_>) = std::mem::take(&mut self.next).into_iter().unzip();
        let is_at_limit = |path: &Path| path.outputs.last().is_some_and(|output| output.finish.is_some());
        if paths.iter().any(is_at_limit) {
            paths.into_iter().for_each(|path| self.set_aside(path));
            return Vec::new();
        }
        self.live = paths;
        sequences
    }

    /// Whether no live beam could still displace an ended one, however it went on up to `max_tokens`.
    /// Without those, it is judged as it stands.
    pub fn is_decided(&self, max_tokens: Option<usize>) -> bool {
        let (Some(best), Some(worst_kept)) = (self.live.first(), self.ended.get(self.width - 1)) else {
            return false;
        };
        // Sums only fall, so the bound is today's sum at the most flattering length.
        let lengths = max_tokens.map_or([best.outputs.len(); 2], |most| [best.outputs.len() + 1, most]);
        let hopes = lengths.map(|len| self.score(best.logprob, len));
        hopes.iter().all(|&hope| hope <= self.score(worst_kept.logprob, worst_kept.outputs.len()))
    }

    /// The outputs of each of the best paths, best first.
    pub fn results(&self) -> impl ExactSizeIterator<Item = impl Iterator<Item = Output>> {
        self.ended.iter().map(|path| path.outputs.iter().map(|output| Output::clone(output)))
    }

    fn score(&self, logprob: f64, len: usize) -> f64 {
        logprob / libm::pow(len as f64, self.length_penalty).clamp(f64::MIN_POSITIVE, f64::MAX)
    }

    fn set_aside(&mut self, path: Path) {
        let score = |path: &Path| self.score(path.logprob, path.outputs.len());
        let place = self.ended.partition_point(|other| score(other) >= score(&path));
        self.ended.insert(place, path);
        self.ended.truncate(self.width);
    }
}

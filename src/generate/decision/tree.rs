//! The tokens of a question's labels as a tree, whose forks are the only places where the model is asked.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use crate::text::TokenId;

/// A place where labels part.
pub struct Fork {
    /// The tokens of the answer that lead here.
    pub path: Vec<TokenId>,
    /// Those that may follow.
    pub tokens: Vec<TokenId>,
    /// One for each of them, once the model has been asked.
    pub logprobs: OnceLock<Vec<f32>>,
}

pub struct Tree {
    pub forks: Vec<Arc<Fork>>,
    leaves: Vec<Leaf>,
    alternatives: usize,
}

/// Where only one alternative is left.
struct Leaf {
    alternative: usize,
    /// Each fork on the way, with the index of the token taken there. A label that ends at a fork takes none.
    turns: Vec<(usize, Option<usize>)>,
}

pub struct Odds {
    /// For each alternative. They sum to 1.
    pub probabilities: Vec<f64>,
    /// What they summed to before that. The rest is the chance of an answer that was not offered.
    pub mass: f64,
}

impl Tree {
    /// `spellings` gives the alternative that each sequence of tokens stands for.
    pub fn new(spellings: &BTreeMap<Vec<TokenId>, usize>, alternatives: usize) -> Self {
        let mut tree = Self { forks: Vec::new(), leaves: Vec::new(), alternatives };
        let spellings = Vec::from_iter(spellings);
        let mut unsplit = vec![(&spellings[..], Vec::new())];
        while let Some((group, turns)) = unsplit.pop() {
            let (Some(&(first, &alternative)), Some(&(last, _))) = (group.first(), group.last()) else {
                continue;
            };
            if group.iter().all(|&(_, &own)| own == alternative) {
                tree.leaves.push(Leaf { alternative, turns });
                continue;
            }
            // They are sorted, so the first and the last share no more than all do.
            let depth = first.iter().zip(last).take_while(|(a, b)| a == b).count();
            let mut tokens = Vec::new();
            for branch in group.chunk_by(|a, b| a.0.get(depth) == b.0.get(depth)) {
                let token = branch[0].0.get(depth);
                unsplit.push((
                    branch,
                    [&turns[..], &[(tree.forks.len(), token.map(|_| tokens.len()))]].concat(),
                ));
                tokens.extend(token);
            }
            tree.forks.push(Arc::new(Fork {
                path: first[..depth].to_vec(),
                tokens,
                logprobs: OnceLock::new(),
            }));
        }
        tree
    }

    /// Absent unless the model has been asked at every fork.
    pub(super) fn odds(&self) -> Option<Odds> {
        let turn =
            |&(fork, taken): &(usize, Option<usize>)| {
                let logprobs = self.forks[fork].logprobs.get()?;
                let ending = || 1.0 - logprobs.iter().map(|&logprob| libm::exp(logprob.into())).sum::<f64>();
                Some(taken.map_or_else(
                    || libm::log(ending().max(f64::MIN_POSITIVE)),
                    |token| logprobs[token].into(),
                ))
            };
        let logprobs: Vec<f64> =
            self.leaves.iter().map(|leaf| leaf.turns.iter().map(turn).sum()).collect::<Option<_>>()?;
        let highest = logprobs.iter().copied().fold(f64::MIN, f64::max);
        let mut weights = vec![0.0; self.alternatives];
        for (leaf, logprob) in self.leaves.iter().zip(logprobs) {
            weights[leaf.alternative] += libm::exp(logprob - highest);
        }
        let total: f64 = weights.iter().sum();
        let probabilities = weights.into_iter().map(|weight| weight / total).collect();
        Some(Odds { probabilities, mass: (total * libm::exp(highest)).min(1.0) })
    }
}

//! The truncation filters and the draw. Nothing here sorts the vocabulary.

use std::borrow::Cow;

use super::{BANNED, Filters, scan};
use crate::text::TokenId;

/// Random numbers that are a function of a seed and a position, so that neither batching nor
/// recomputation can change them.
#[derive(Clone, Copy)]
pub struct SeededRng(u64);

impl SeededRng {
    pub fn new(seed: u64) -> Self {
        Self(mix(seed))
    }

    /// Uniform in [0, 1).
    pub fn roll(self, position: usize) -> f64 {
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        uniform(self.0.wrapping_add(GOLDEN_RATIO.wrapping_mul(position as u64 + 1)))
    }
}

/// For a second decision at the position of `roll`. The two are unrelated.
pub fn second_roll(roll: f64) -> f64 {
    uniform(!roll.to_bits())
}

fn uniform(bits: u64) -> f64 {
    (mix(bits) >> 11) as f64 / (1u64 << 53) as f64
}

/// SplitMix64's finaliser. Ours rather than a library's, whose streams may change between versions.
fn mix(bits: u64) -> u64 {
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ (bits >> 31)
}

/// The tokens that pass the filters, in order of id, with weights in proportion to their probabilities.
pub struct Candidates<'a> {
    /// Absent while the weights still cover the whole vocabulary.
    ids: Option<Vec<TokenId>>,
    weights: Cow<'a, [f32]>,
}

impl<'a> Candidates<'a> {
    /// `highest` is the highest logit, which must be finite. The logits are used up.
    pub fn new(logits: &'a mut [f32], highest: f32, filters: Filters) -> Self {
        let floor = highest + libm::logf(filters.min_p);
        let listed = match filters.top_k {
            Some(count) => Some(scan::top_with_ties(logits, count, floor)),
            None => (floor > BANNED).then(|| scan::at_least(logits, floor)),
        };
        let candidates = if let Some(listed) = listed {
            Self::of(listed, highest)
        } else {
            scan::exponentiate(logits, highest);
            Self { ids: None, weights: Cow::Borrowed(logits) }
        };
        if filters.top_p >= 1.0 {
            return candidates;
        }
        let kept = nucleus(&candidates.weights, filters.top_p).into_iter();
        let (ids, weights): (_, Vec<_>) =
            kept.map(|(index, weight)| (candidates.id(index as usize), weight)).unzip();
        Self { ids: Some(ids), weights: weights.into() }
    }

    /// From tokens in order of id, with their logits.
    pub fn of(listed: Vec<(TokenId, f32)>, highest: f32) -> Self {
        let (ids, mut weights): (_, Vec<_>) = listed.into_iter().unzip();
        scan::exponentiate(&mut weights, highest);
        Self { ids: Some(ids), weights: weights.into() }
    }

    fn id(&self, index: usize) -> TokenId {
        self.ids.as_ref().map_or(index as TokenId, |ids| ids[index])
    }

    /// The token that `roll`, from [0, 1), falls on.
    pub fn draw(&self, roll: f64) -> TokenId {
        const STRETCH: usize = 512;
        let sums: Vec<_> =
            self.weights.chunks(STRETCH).map(|weights| scan::mass_at_least(weights, 0.0)).collect();
        let mut target = roll * sums.iter().copied().map(f64::from).sum::<f64>();
        let start = STRETCH * walk(&sums, &mut target);
        self.id(start + walk(&self.weights[start..self.weights.len().min(start + STRETCH)], &mut target))
    }

    #[cfg(test)]
    pub fn ids(&self) -> Vec<TokenId> {
        (0..self.weights.len())
            .filter(|&index| self.weights[index] > 0.0)
            .map(|index| self.id(index))
            .collect()
    }
}

/// The weight that `target` falls in, leaving `target` relative to it. Rounding can carry it past
/// the end, where the last weight above zero takes it.
fn walk(weights: &[f32], target: &mut f64) -> usize {
    for (index, &weight) in weights.iter().enumerate() {
        if *target < f64::from(weight) {
            return index;
        }
        *target -= f64::from(weight);
    }
    *target = f64::INFINITY;
    weights.iter().rposition(|&weight| weight > 0.0).unwrap_or(0)
}

/// The weights whose betters sum to less than `top_p` of the total, and the best in any case.
/// The highest weight is 1.
fn nucleus(weights: &[f32], top_p: f32) -> Vec<(TokenId, f32)> {
    const STEP: f32 = 4.0;
    let goal = top_p * scan::mass_at_least(weights, 0.0);
    // Find a band of weights that the edge of the nucleus lies in, with a vector pass for each try.
    let (mut floor, mut ceiling, mut mass_above) = (1.0 / STEP, f32::INFINITY, 0.0);
    loop {
        let mass = scan::mass_at_least(weights, floor);
        if mass >= goal {
            break;
        }
        (floor, ceiling, mass_above) = (floor / STEP, floor, mass);
    }
    let mut kept = scan::at_least(weights, floor);
    let mut band: Vec<_> = kept.iter().copied().filter(|&(_, weight)| weight < ceiling).collect();

    // Halve the band until only the edge is left.
    let (mut rest, mut missing) = (band.as_mut_slice(), f64::from(goal - mass_above));
    while rest.len() > 1 {
        let half = rest.len() / 2;
        rest.select_nth_unstable_by(half, scan::by_preference);
        let (better, worse) = rest.split_at_mut(half);
        let mass: f64 = better.iter().map(|&(_, weight)| f64::from(weight)).sum();
        (rest, missing) = if mass >= missing { (better, missing) } else { (worse, missing - mass) };
    }
    if let Some(edge) = rest.first() {
        kept.retain(|candidate| scan::by_preference(candidate, edge).is_le());
    }
    kept
}

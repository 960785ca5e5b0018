//! llama.cpp's chain of filters, for a request that has one of those that come from there.
//!
//! Their settings are tuned for its order, in which the temperature comes last.

use super::params::Chain;
use super::sampler::{Candidates, second_roll};
use super::{BANNED, Filters, LARGEST_LOGIT, scan};
use crate::text::TokenId;

/// What the chain leaves. The choices of a prompt share one, so XTC's coin is tossed only in the draw.
pub struct Shortlist {
    all: Candidates<'static>,
    /// With its probability.
    without_top: Option<(f32, Candidates<'static>)>,
}

#[derive(Clone, Copy)]
struct Entry {
    token: TokenId,
    /// As in the row.
    logit: f32,
    /// The logit at temperature 1, less the highest.
    log_weight: f32,
    weight: f32,
}

impl Chain {
    /// `logits` have been divided by `temperature`, unless that is 0 for greedy. `highest` must be finite.
    pub fn shortlist(self, logits: &[f32], highest: f32, filters: Filters, temperature: f32) -> Shortlist {
        let floor = self.top_n_sigma.map_or(BANNED, |count| highest - count * deviation(logits));
        let listed = match filters.top_k {
            Some(count) => scan::top_with_ties(logits, count, floor),
            None => scan::at_least(logits, floor),
        };
        let mut entries = weighed(&listed, highest, if temperature == 0.0 { 1.0 } else { temperature });
        if let Some(share) = self.typical_p {
            // A token's surprisal differs from the entropy as its logit does from the expected one.
            let sum: f64 = entries.iter().map(|it| f64::from(it.weight) * f64::from(it.log_weight)).sum();
            let expected = (sum / mass(&entries)) as f32;
            keep_share(&mut entries, share, |entry| -(entry.log_weight - expected).abs());
        }
        if filters.top_p < 1.0 {
            keep_share(&mut entries, filters.top_p, |entry| entry.logit);
        }
        let least = filters.min_p * entries.iter().map(|entry| entry.weight).fold(0.0, f32::max);
        entries.retain(|entry| entry.weight >= least);
        entries.sort_unstable_by_key(|entry| entry.token);
        let without_top = self.xtc.and_then(|xtc| {
            Some((xtc.probability, candidates(&without_top(&entries, xtc.threshold)?, temperature)))
        });
        Shortlist { all: candidates(&entries, temperature), without_top }
    }
}

impl Shortlist {
    pub fn draw(&self, roll: f64) -> TokenId {
        match &self.without_top {
            Some((probability, rest)) if second_roll(roll) < f64::from(*probability) => rest.draw(roll),
            _ => self.all.draw(roll),
        }
    }
}

/// The standard deviation of the logits that are not banned.
fn deviation(logits: &[f32]) -> f32 {
    let allowed = || logits.iter().filter(|&&logit| logit > BANNED).map(|&logit| f64::from(logit));
    let count = scan::count_above(logits, BANNED) as f64;
    let mean = allowed().sum::<f64>() / count;
    // A square root is exact on every platform.
    (allowed().map(|logit| (logit - mean) * (logit - mean)).sum::<f64>() / count).sqrt() as f32
}

fn weighed(listed: &[(TokenId, f32)], highest: f32, temperature: f32) -> Vec<Entry> {
    let log_weight = |logit: f32| ((logit - highest) * temperature).max(-LARGEST_LOGIT);
    let mut weights = Vec::from_iter(listed.iter().map(|&(_, logit)| log_weight(logit)));
    scan::exponentiate(&mut weights, 0.0);
    let entry = |(&(token, logit), weight)| Entry { token, logit, log_weight: log_weight(logit), weight };
    listed.iter().zip(weights).map(entry).collect()
}

fn mass(entries: &[Entry]) -> f64 {
    entries.iter().map(|entry| f64::from(entry.weight)).sum()
}

/// Keeps the entries of highest `merit` until they have this share of the weight, and one in any case.
fn keep_share(entries: &mut Vec<Entry>, share: f32, merit: impl Fn(&Entry) -> f32) {
    let order = |a: &Entry, b: &Entry| scan::by_preference(&(a.token, merit(a)), &(b.token, merit(b)));
    let (mut edge, mut missing) = (0..entries.len(), f64::from(share) * mass(entries));
    while edge.len() > 1 {
        let half = edge.len() / 2;
        let better = mass(entries[edge.clone()].select_nth_unstable_by(half, order).0);
        if better >= missing {
            edge.end = edge.start + half;
        } else {
            (edge.start, missing) = (edge.start + half, missing - better);
        }
    }
    entries.truncate(edge.end);
}

/// Absent if that would drop nothing.
fn without_top(entries: &[Entry], threshold: f32) -> Option<Vec<Entry>> {
    let least = f64::from(threshold) * mass(entries);
    let is_top = |entry: &Entry| f64::from(entry.weight) >= least;
    let top = entries.iter().filter(|entry| is_top(entry));
    let (last, _) = top.map(|entry| (entry.token, entry.logit)).max_by(scan::by_preference)?;
    let rest = Vec::from_iter(entries.iter().copied().filter(|entry| entry.token == last || !is_top(entry)));
    (rest.len() < entries.len()).then_some(rest)
}

fn candidates(entries: &[Entry], temperature: f32) -> Candidates<'static> {
    let listed = Vec::from_iter(entries.iter().map(|entry| (entry.token, entry.logit)));
    let best = listed.iter().copied().min_by(scan::by_preference).expect("every filter leaves a token");
    Candidates::of(if temperature == 0.0 { vec![best] } else { listed }, best.1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::sampling::Xtc;

    type Row = Vec<(TokenId, f64)>;

    fn probabilities(row: &Row) -> Vec<f64> {
        let total: f64 = row.iter().map(|(_, logit)| logit.exp()).sum();
        row.iter().map(|(_, logit)| logit.exp() / total).collect()
    }

    fn cut_at(row: &mut Row, share: f32) {
        let mut sum = 0.0;
        let last = probabilities(row).into_iter().position(|probability| {
            sum += probability;
            sum >= f64::from(share)
        });
        row.truncate(last.map_or(row.len(), |last| last + 1));
    }

    /// The tokens that are left before XTC and after it, by each filter's definition and a sort.
    fn by_definition(logits: &[f32], chain: Chain, filters: Filters) -> [Vec<TokenId>; 2] {
        let by_logit = |row: &mut Row| row.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut row: Row =
            (0..).zip(logits.iter().map(|&it| f64::from(it))).filter(|it| it.1.is_finite()).collect();
        by_logit(&mut row);
        if let Some(count) = chain.top_n_sigma {
            let mean = row.iter().map(|it| it.1).sum::<f64>() / row.len() as f64;
            let variance = row.iter().map(|it| (it.1 - mean).powi(2)).sum::<f64>() / row.len() as f64;
            let floor = row[0].1 - f64::from(count) * variance.sqrt();
            row.retain(|it| it.1 >= floor);
        }
        row.truncate(filters.top_k.unwrap_or(usize::MAX));
        if let Some(share) = chain.typical_p {
            let all = probabilities(&row);
            let entropy: f64 = all.iter().map(|p| -p * p.ln()).sum();
            let mut scored = Vec::from_iter(all.iter().map(|p| (-p.ln() - entropy).abs()).zip(row));
            scored.sort_by(|a, b| a.0.total_cmp(&b.0));
            row = scored.into_iter().map(|(_, entry)| entry).collect();
            cut_at(&mut row, share);
            by_logit(&mut row);
        }
        if filters.top_p < 1.0 {
            cut_at(&mut row, filters.top_p);
        }
        let floor = row[0].1 + f64::from(filters.min_p).ln();
        row.retain(|it| it.1 >= floor);
        let threshold = chain.xtc.map_or(1.0, |xtc| f64::from(xtc.threshold));
        let dropped = probabilities(&row).iter().filter(|&&p| p >= threshold).count().saturating_sub(1);
        [0, dropped].map(|start| {
            let mut tokens = Vec::from_iter(row[start..].iter().map(|it| it.0));
            tokens.sort_unstable();
            tokens
        })
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(500))]

        #[test]
        fn the_chain_keeps_what_the_definitions_keep_at_any_temperature(
            logits in prop::collection::vec(prop::option::weighted(0.9, -6.0..6.0f32), 0..150),
            top_n_sigma in prop::option::of(0.1..3.0f32),
            typical_p in prop::option::of(prop_oneof![Just(0.0), 0.0..0.99f32]),
            threshold in prop::option::of(prop_oneof![Just(0.0), 0.0..0.1f32, 0.0..0.5f32]),
            min_p in prop_oneof![Just(0.0), 0.0..0.5f32],
            top_k in prop::option::of(1..60usize),
            top_p in prop_oneof![Just(1.0), 0.0..0.99f32],
            temperature in prop::sample::select(vec![0.25, 1.0, 4.0]),
        ) {
            let logits = Vec::from_iter(logits.iter().map(|logit| logit.unwrap_or(BANNED)).chain([0.0]));
            let chain = Chain { top_n_sigma, typical_p, xtc: threshold.map(|threshold| Xtc { probability: 1.0, threshold }) };
            let (filters, divided) = (Filters { min_p, top_k, top_p }, Vec::from_iter(logits.iter().map(|it| it / temperature)));
            let Shortlist { all, without_top } = chain.shortlist(&divided, scan::highest(&divided), filters, temperature);
            let rest = without_top.map_or(all.ids(), |(_, rest)| rest.ids());
            let best = rest.iter().copied().max_by(|&a, &b| logits[a as usize].total_cmp(&logits[b as usize]));
            prop_assert_eq!([all.ids(), rest], by_definition(&logits, chain, filters));
            prop_assert_eq!(Some(chain.shortlist(&logits, scan::highest(&logits), filters, 0.0).draw(0.99)), best);
        }

        #[test]
        fn extreme_values_still_leave_a_token(
            logits in prop::collection::vec(prop::sample::select(vec![-1e35, 1e35, 0.0, 1e-40, BANNED]), 0..9),
            top_n_sigma in prop::option::of(prop::sample::select(vec![f32::MIN_POSITIVE, f32::MAX])),
            [typical_p, threshold, min_p, top_p] in prop::array::uniform4(prop::sample::select(vec![0.0, 0.5, 1.0])),
            temperature in prop::sample::select(vec![0.0, 1e-5, f32::MAX]),
        ) {
            let logits = [logits, vec![1.0]].concat();
            let chain = Chain { top_n_sigma, typical_p: Some(typical_p), xtc: Some(Xtc { probability: 0.5, threshold }) };
            let shortlist = chain.shortlist(&logits, scan::highest(&logits), Filters { min_p, top_k: None, top_p }, temperature);
            prop_assert!([0.0, 0.3, 0.6, 0.99].iter().all(|&roll| logits[shortlist.draw(roll) as usize] > BANNED));
        }
    }
}

//! The seed of a request, and of each of its choices.

use std::ops::Range;

use super::sampler::SeededRng;

/// The seeds that the server chooses. With 14 digits, they pass through any client's floats and printing.
const CHOSEN: Range<i64> = 70_000_000_000_000..80_000_000_000_000;

pub fn random_seed() -> i64 {
    rand::random_range(CHOSEN)
}

impl SeededRng {
    /// For the choice at `index` of a reply that has `choices` for each prompt.
    ///
    /// A caller's own seed gives a prompt the same reply wherever it stands. Without one, prompts must not
    /// share their random numbers, and a replay has only the seed to say so.
    pub fn of_choice(seed: i64, index: usize, choices: usize) -> Self {
        let offset = if CHOSEN.contains(&seed) { index } else { index % choices };
        Self::new(seed.wrapping_add(offset as i64).cast_unsigned())
    }
}

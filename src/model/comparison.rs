//! Compares the tuned kernels with the portable ones on a model's own weights.
//!
//! Both run only the first layers, and then the output head. The portable kernels read each matrix from its
//! file as they multiply by it, so a large model is never held in f32.

use std::mem::discriminant;
use std::sync::Arc;

use anyhow::Result;

use super::config::{Config, LayerConfig};
use super::family::read_config;
use super::folder::Folder;
use super::load::load;
use super::options::{Device, Kernels, LoadOptions};
use super::solo::Solo;
use super::weights::Weights;
use super::{Input, Model, Row, Span};
use crate::ops::{BLOCK_TOKENS, CacheType, Quantization, Workers};

const FEWEST_LAYERS: usize = 4;
const MOST_LAYERS: usize = 16;
/// More than a KV block. The tuned kernels take the last few one at a time, as they do when generating.
const TOKENS: usize = BLOCK_TOKENS + 8;
const DECODED_TOKENS: usize = 8;
/// For products of 16 bits or more, and for those that round their inputs or their cache to bytes or to bf16.
const TIGHT_LIMIT: f32 = 0.01;
const LOOSE_LIMIT: f32 = 0.15;

pub struct Comparison {
    pub layers: usize,
    /// The root mean square of the logits' differences, as a share of their spread. It is NaN if any logit is.
    pub difference: f32,
    /// The most that rounding explains.
    pub limit: f32,
}

pub fn compare_kernels(folder: &Folder, options: &LoadOptions, workers: &Arc<Workers>) -> Result<Comparison> {
    let config = read_config(folder)?;
    let (layers, vocab_size) = (layers_to_compare(&config), config.vocab_size);
    let shared = LoadOptions {
        first_layers: Some(layers),
        cache_bytes: options.cache_bytes,
        ..LoadOptions::default()
    };
    // The portable kernels do not quantize, and the loss of 4-bit weights would hide a fault.
    let quantization = options.quantization.map(|_| Quantization::Q8);
    let tuned = LoadOptions {
        device: options.device,
        kernels: options.kernels,
        quantization,
        cache_type: options.cache_type,
        ..shared.clone()
    };
    let portable = LoadOptions { device: Device::Cpu, kernels: Kernels::Portable, ..shared };

    // Any tokens will do. Most vocabularies have their bytes and special tokens first, and then common words.
    let tokens = Vec::from_iter((0..TOKENS).map(|index| ((1000 + 97 * index) % vocab_size) as u32));
    let mut model = load(folder, &tuned, workers)?;
    let rounds = quantization.is_some()
        || options.cache_type == CacheType::Int8
        || model.info().kernels == "cuda"
        || Weights::open(folder)?.has_blocks();
    let actual = logits(model.as_mut(), &tokens, DECODED_TOKENS)?;
    drop(model);
    let expected = logits(load(folder, &portable, workers)?.as_mut(), &tokens, 0)?;

    let rows = actual.chunks(vocab_size).zip(expected.chunks(vocab_size));
    let mut differences = Vec::from_iter(rows.map(|(actual, expected)| difference(actual, expected)));
    let (prompt, decoded) = differences.split_at_mut(TOKENS - DECODED_TOKENS);
    let difference = std::cmp::max_by(median(prompt), median(decoded), f32::total_cmp);
    Ok(Comparison { layers, difference, limit: if rounds { LOOSE_LIMIT } else { TIGHT_LIMIT } })
}

/// Enough to take in one layer of each kind.
fn layers_to_compare(config: &Config) -> usize {
    let kind = |layer: &LayerConfig| {
        (discriminant(&layer.mixer), layer.window, layer.rope, layer.mlp.map(|mlp| mlp.routing.is_some()))
    };
    let kinds = Vec::from_iter(config.layers.iter().take(MOST_LAYERS).map(kind));
    let last_new = (0..kinds.len()).rfind(|&index| !kinds[..index].contains(&kinds[index]));
    last_new.map_or(0, |index| index + 1).max(FEWEST_LAYERS).min(config.layers.len())
}

/// Those of every token. The last `decoded` tokens each get a step of their own.
fn logits(model: &mut dyn Model, tokens: &[u32], decoded: usize) -> Result<Vec<f32>> {
    let (solo, vocab_size) = (Solo::new(model.info(), tokens.len()), model.info().vocab_size);
    let (prompt, mut logits) = (tokens.len() - decoded, vec![0.0; tokens.len() * vocab_size]);
    for step in std::iter::once(0..prompt).chain((prompt..tokens.len()).map(|at| at..at + 1)) {
        let rows =
            tokens[step.clone()].iter().map(|&token| Row { input: Input::Token(token), wants_logits: true });
        model.forward(&[Span { start: step.start, rows: rows.collect(), place: solo.place() }])?;
        model.logits(0, &mut logits[step.start * vocab_size..step.end * vocab_size])?;
    }
    Ok(logits)
}

/// Of one token's logits. A shift of them all means nothing, so it counts in neither figure.
fn difference(actual: &[f32], expected: &[f32]) -> f32 {
    fn spread(values: impl ExactSizeIterator<Item = f64> + Clone) -> f64 {
        let mean = values.clone().sum::<f64>() / values.len() as f64;
        values.map(|value| (value - mean) * (value - mean)).sum::<f64>().sqrt()
    }
    let errors = actual.iter().zip(expected).map(|(&actual, &expected)| f64::from(actual - expected));
    (spread(errors) / (spread(expected.iter().copied().map(f64::from)) + f64::MIN_POSITIVE)) as f32
}

/// Rounding sends the odd token to another expert, so the largest difference says little.
fn median(differences: &mut [f32]) -> f32 {
    if differences.iter().any(|difference| difference.is_nan()) {
        return f32::NAN;
    }
    *differences.select_nth_unstable_by(differences.len() / 2, f32::total_cmp).1
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::model::locate;

    fn fixture(name: &str) -> Folder {
        locate(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name).to_str().unwrap())
            .unwrap()
    }

    #[test]
    fn the_kernels_agree_on_every_family_and_on_quantized_weights() {
        let tiny = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/tiny").read_dir().unwrap();
        let names = tiny.map(|entry| format!("tiny/{}", entry.unwrap().file_name().display()));
        let options = LoadOptions { device: Device::Cpu, ..LoadOptions::default() };
        for name in names.chain(["gguf/quantized.gguf".to_owned()]) {
            let Comparison { difference, limit, .. } =
                compare_kernels(&fixture(&name), &options, &Arc::new(Workers::new(1).unwrap())).unwrap();
            // Zero would mean that one set of kernels ran twice.
            assert!(difference > 0.0 && difference < limit / 2.0, "{name}: {difference}");
        }
    }

    #[test]
    fn enough_layers_are_compared_to_take_in_each_kind() {
        let mut config = read_config(&fixture("tiny/llama")).unwrap();
        let plain = config.layers[0];
        for (layers, odd_one, expected) in [(2, 1, 2), (30, 1, 4), (30, 9, 10), (30, 20, 4)] {
            config.layers = vec![plain; layers];
            config.layers[odd_one].window = Some(8);
            assert_eq!(layers_to_compare(&config), expected);
        }
    }

    #[test]
    fn a_difference_is_a_share_of_the_spread_and_a_nan_is_not_outvoted() {
        assert_eq!(difference(&[9.0, 13.0], &[-2.0, 2.0]), 0.0);
        assert_eq!(difference(&[99.0, 101.0], &[98.0, 102.0]), 0.5);
        assert_eq!(median(&mut [0.9, 0.1, 0.2]), 0.2);
        assert!(median(&mut [0.1, 0.1, difference(&[f32::NAN, 0.0], &[0.0, 1.0])]).is_nan());
    }
}

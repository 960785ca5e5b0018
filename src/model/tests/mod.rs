//! Each family against the logits that Transformers gives for a tiny random checkpoint.

mod cuda;
mod digest;
mod head_norms;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::calibration::Sample;
use super::*;
use crate::ops::{BLOCK_TOKENS, Level};

/// The logits have a spread of about 2. Rounding a product's inputs to bytes moves them by 0.1.
const TOLERANCE: f32 = 0.25;
/// Where nothing is rounded to fewer than 16 bits.
const TIGHT_TOLERANCE: f32 = 0.03;

#[derive(Deserialize)]
struct Reference {
    tokens: Vec<u32>,
    positions: Vec<usize>,
    logits: Vec<Vec<f32>>,
    without: Vec<Feature>,
}

/// How to switch a feature off: by settings, or by making tensors neutral.
#[derive(Deserialize)]
struct Feature {
    feature: String,
    config: Map<String, Value>,
    zero: Vec<String>,
    ones: Vec<String>,
}

fn checkpoints() -> Vec<(PathBuf, Reference)> {
    let folders = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/tiny").read_dir().unwrap();
    let with_reference =
        |path: PathBuf| (path.clone(), Folder::new(path).required_settings("reference.json").unwrap());
    folders.map(|entry| with_reference(entry.unwrap().path())).collect()
}

fn gguf_files() -> Vec<(PathBuf, Reference)> {
    let folder = Folder::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/gguf"));
    let with_reference = |file: String| {
        let reference = folder.required_settings(&format!("{}.json", file.strip_suffix(".gguf")?));
        Some((folder.path(&file), reference.unwrap()))
    };
    let entries = folder.path("").read_dir().unwrap();
    entries.filter_map(|entry| with_reference(entry.unwrap().file_name().into_string().unwrap())).collect()
}

/// The largest difference from the reference, read in chunks beside a second sequence.
fn error(path: &Path, reference: &Reference, kernels: Kernels, chunk: usize) -> f32 {
    let options = LoadOptions {
        device: Device::Cpu,
        kernels,
        blocks: Some(6),
        context_len: Some(reference.tokens.len()),
        ..LoadOptions::default()
    };
    error_of(
        load(&locate(path.to_str().unwrap()).unwrap(), &options, &Arc::new(Workers::new(2).unwrap()))
            .unwrap(),
        reference,
        chunk,
    )
}

fn error_of(model: Box<dyn Model>, reference: &Reference, chunk: usize) -> f32 {
    largest_gap(&logits_of(model, reference, chunk), &reference.logits.concat())
}

fn largest_gap(ours: &[f32], theirs: &[f32]) -> f32 {
    assert_eq!(ours.len(), theirs.len());
    ours.iter().zip(theirs).map(|(ours, theirs)| (ours - theirs).abs()).max_by(f32::total_cmp).unwrap()
}

/// Those that the reference has.
fn logits_of(mut model: Box<dyn Model>, reference: &Reference, chunk: usize) -> Vec<f32> {
    let (mut logits, mut blocks) = (Vec::<f32>::new(), [5, 0, 3]);
    for (tokens, start) in reference.tokens.chunks(chunk).zip((0..).step_by(chunk)) {
        let row = |(&token, position)| Row {
            input: Input::Token(token),
            wants_logits: reference.positions.contains(&position),
        };
        // Blocks that have left the window may be another sequence's by now.
        let (left, mut window_blocks) =
            ((start / BLOCK_TOKENS).saturating_sub(model.info().cache.window_reach), blocks);
        window_blocks[..left].fill(4);
        let place = Place { window_blocks: &window_blocks, ..Place::of(&blocks) };
        let span = Span { start, rows: tokens.iter().zip(start..).map(row).collect(), place };
        let mut rows =
            vec![0.0; span.rows.iter().filter(|row| row.wants_logits).count() * model.info().vocab_size];
        let other = Span {
            start: 0,
            rows: vec![Row { input: Input::Token(1), wants_logits: false }; 3],
            place: Place::of(&[1]),
        };
        model.forward(&[other, span]).unwrap();
        if !rows.is_empty() {
            model.logits(0, &mut rows).unwrap();
        }
        logits.extend(rows.chunks(model.info().vocab_size).flat_map(|row| &row[..reference.logits[0].len()]));
        // As a fork does: go on in a copy of a block that is partly written.
        if start == 0 && chunk < BLOCK_TOKENS {
            for store in [Store::Full, Store::Window, Store::States] {
                model.copy(store, blocks[0], 2).unwrap();
            }
            blocks[0] = 2;
        }
    }
    logits
}

#[test]
fn every_family_has_a_checkpoint() {
    let tested: Vec<_> = checkpoints()
        .iter()
        .map(|(path, _)| family::identify(&Folder::new(path)).unwrap().0.architecture)
        .collect();
    assert!(family::FAMILIES.iter().all(|family| tested.contains(&family.architecture)));
}

#[test]
fn every_checkpoint_matches_transformers_on_every_level() {
    for (path, reference) in checkpoints() {
        for kernels in Level::available().into_iter().map(Kernels::Tuned).chain([Kernels::Portable]) {
            for chunk in [1, 13, 80] {
                let error = error(&path, &reference, kernels, chunk);
                assert!(error < TIGHT_TOLERANCE, "{path:?}, {kernels:?}: {error}");
            }
        }
    }
}

#[test]
fn a_quantized_file_has_the_free_rows_of_weights_that_are_quantized_at_load() {
    let free_rows = |name: &str, quantization| {
        let folder =
            locate(&format!("{}/tests/fixtures/gguf/{name}.gguf", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let options =
            LoadOptions { device: Device::Cpu, blocks: Some(4), quantization, ..LoadOptions::default() };
        load(&folder, &options, &Arc::new(Workers::new(1).unwrap())).unwrap().info().free_rows
    };
    assert_eq!(free_rows("quantized", None), free_rows("llama3", Some(Quantization::Q8)));
}

#[test]
fn calibration_changes_four_bit_weights_only_once_its_sample_is_long_enough() {
    for name in ["llama", "mixtral", "gpt2", "mamba"] {
        let folder =
            Folder::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/tiny").join(name));
        let reference: Reference = folder.required_settings("reference.json").unwrap();
        let error = |sample: usize| {
            let options = LoadOptions {
                device: Device::Cpu,
                blocks: Some(6),
                quantization: Some(Quantization::Q4),
                calibration: Sample::new(reference.tokens[..sample].to_vec()),
                ..LoadOptions::default()
            };
            error_of(load(&folder, &options, &Arc::new(Workers::new(1).unwrap())).unwrap(), &reference, 80)
        };
        // One token reaches only some experts, and is too few to count in any projection.
        let uncalibrated = error(0);
        assert_eq!(error(1), uncalibrated, "{name}");
        assert_ne!(error(reference.tokens.len()), uncalibrated, "{name}");
    }
}

#[test]
fn every_gguf_architecture_and_block_type_matches_transformers() {
    for (path, reference) in gguf_files() {
        let name = path.file_stem().unwrap().to_str().unwrap();
        for kernels in Level::available().into_iter().map(Kernels::Tuned).chain([Kernels::Portable]) {
            // Integer products round their inputs to bytes.
            let may_round = ["quantized", "gpt-oss"].contains(&name) && matches!(kernels, Kernels::Tuned(_));
            let error = error(&path, &reference, kernels, 13);
            assert!(
                error < if may_round { TOLERANCE } else { TIGHT_TOLERANCE },
                "{name}, {kernels:?}: {error}"
            );
        }
    }
}

#[test]
fn no_checkpoint_matches_with_a_feature_switched_off() {
    for (path, reference) in checkpoints() {
        assert!(!reference.without.is_empty());
        for feature in &reference.without {
            let copy = tempfile::tempdir().unwrap();
            copy_without(&path, feature, copy.path());
            assert!(
                error(copy.path(), &reference, Kernels::Auto, 80) > 2.0 * TOLERANCE,
                "{path:?}: {}",
                feature.feature
            );
        }
    }
}

fn copy_without(path: &Path, feature: &Feature, target: &Path) {
    for entry in path.read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), target.join(entry.file_name())).unwrap();
    }
    let folder = Folder::new(target);
    let mut config: Map<_, _> = folder.required_settings("config.json").unwrap();
    config.extend(feature.config.clone());
    // Without its scaling, a model may have too few positions for the reference.
    if feature.config.contains_key("rope_scaling") {
        config["max_position_embeddings"] = 128.into();
    }
    std::fs::write(folder.path("config.json"), Value::from(config).to_string()).unwrap();
    for file in folder.weight_files().unwrap().into_iter().filter(|_| feature.config.is_empty()) {
        let mut tensors =
            candle_core::safetensors::load(folder.path(&file), &candle_core::Device::Cpu).unwrap();
        for (name, tensor) in &mut tensors {
            if feature.zero.iter().any(|ending| name.ends_with(ending)) {
                *tensor = tensor.zeros_like().unwrap();
            } else if feature.ones.iter().any(|ending| name.ends_with(ending)) {
                *tensor = tensor.ones_like().unwrap();
            }
        }
        candle_core::safetensors::save(&tensors, folder.path(&file)).unwrap();
    }
}

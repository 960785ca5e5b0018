//! A model's digest changes with whatever changes its results, and with nothing else.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::model::calibration::Sample;
use crate::model::{Device, Kernels, LoadOptions, Quantization, Workers, load, locate};
use crate::ops::{CacheType, Level};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn options() -> LoadOptions {
    LoadOptions { device: Device::Cpu, blocks: Some(4), ..LoadOptions::default() }
}

fn digest(path: &Path, options: &LoadOptions, threads: usize) -> [u8; 32] {
    let workers = Arc::new(Workers::new(threads).unwrap());
    load(&locate(path.to_str().unwrap()).unwrap(), options, &workers).unwrap().digest()
}

#[test]
fn one_bit_of_any_tensor_changes_it_and_the_folder_does_not() {
    for name in ["tiny/llama", "tiny/gpt2", "tiny/mixtral"] {
        let (original, copy) = (fixture(name), tempfile::tempdir().unwrap());
        for entry in original.read_dir().unwrap().map(Result::unwrap) {
            std::fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
        }
        let mut seen = HashSet::from([digest(&original, &options(), 1)]);
        assert!(seen.contains(&digest(copy.path(), &options(), 1)));

        let folder = locate(copy.path().to_str().unwrap()).unwrap();
        for file in folder.weight_files().unwrap().iter().map(|file| folder.path(file)) {
            let mut bytes = std::fs::read(&file).unwrap();
            let (header_len, metadata) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
            for (tensor, info) in metadata.tensors() {
                // The lowest bit of its last element.
                bytes[8 + header_len + info.data_offsets.1 - info.dtype.bitsize() / 8] ^= 1;
                std::fs::write(&file, &bytes).unwrap();
                assert!(seen.insert(digest(copy.path(), &options(), 1)), "{name}: {tensor}");
            }
        }
    }
}

#[test]
fn one_bit_of_a_quantized_gguf_file_changes_it() {
    let (original, folder) = (fixture("gguf/quantized.gguf"), tempfile::tempdir().unwrap());
    let (mut bytes, copy) = (std::fs::read(&original).unwrap(), folder.path().join("copy.gguf"));
    let source = locate(original.to_str().unwrap()).unwrap();
    let mut seen = HashSet::from([digest(&original, &options(), 1)]);
    for (name, tensor) in &source.gguf().unwrap().tensors {
        bytes[tensor.bytes.start as usize] ^= 1;
        std::fs::write(&copy, &bytes).unwrap();
        assert!(seen.insert(digest(&copy, &options(), 1)), "{name}");
    }
}

#[test]
fn portable_kernels_quantization_and_the_caches_type_change_it_and_threads_and_the_caches_size_do_not() {
    let levels = [Kernels::Tuned(Level::available()[0]), Kernels::Portable].into_iter();
    let quantized = [(Quantization::Q8, 0), (Quantization::Q4, 0), (Quantization::Q4, 64)];
    let quantized = quantized.map(|(quantization, sample)| LoadOptions {
        quantization: Some(quantization),
        calibration: Sample::new((0..sample).collect()),
        ..options()
    });
    let int8 = LoadOptions { cache_type: CacheType::Int8, ..options() };
    let (path, mut seen) = (fixture("tiny/llama"), HashSet::new());
    for options in levels.map(|kernels| LoadOptions { kernels, ..options() }).chain(quantized).chain([int8]) {
        let own = digest(&path, &options, 1);
        assert!(seen.insert(own), "{options:?}");
        assert_eq!(digest(&path, &LoadOptions { blocks: Some(2), ..options }, 3), own);
    }
}

#[test]
fn every_level_has_the_same() {
    let on = |level| {
        digest(&fixture("tiny/llama"), &LoadOptions { kernels: Kernels::Tuned(level), ..options() }, 1)
    };
    assert_eq!(HashSet::<_>::from_iter(Level::available().into_iter().map(on)).len(), 1);
}

#[test]
fn the_length_of_the_context_changes_it_only_where_rope_follows_that() {
    for (name, is_same) in [("tiny/llama", true), ("tiny/rope-dynamic", false)] {
        let with_context =
            |len| digest(&fixture(name), &LoadOptions { context_len: Some(len), ..options() }, 1);
        assert_eq!(with_context(32) == with_context(80), is_same, "{name}");
    }
}

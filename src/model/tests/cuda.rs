//! The decoder on the CUDA operations, with their kernels run on the host.

use super::*;
use crate::model::device::{Gpu, on_cuda};
use crate::model::load::Loading;
use crate::ops::{Cuda, Host};

/// The weights and the cache are rounded to bf16 too, and the cache is far less exact for it.
const BF16_TOLERANCE: f32 = 2.0 * TOLERANCE;
const GIB: u64 = 1 << 30;

fn gpu(free_bytes: u64) -> Gpu {
    Gpu { name: "the card".to_owned(), free_bytes, total_bytes: 10 * GIB, bandwidth: 1.0 }
}

fn small_cache() -> LoadOptions {
    LoadOptions { blocks: Some(6), context_len: Some(80), ..LoadOptions::default() }
}

fn load_on(host: Host, path: &Path, options: &LoadOptions, free_bytes: u64) -> Result<Box<dyn Model>> {
    load_with(Cuda::new(host), &Folder::new(path), options, free_bytes)
}

fn load_with(
    cuda: Cuda<Host>,
    folder: &Folder,
    options: &LoadOptions,
    free_bytes: u64,
) -> Result<Box<dyn Model>> {
    let placement =
        Placement { kernels: "cuda".to_owned(), fell_back_from: None, gpu: Some(gpu(free_bytes)) };
    Loading::new(folder, options)?.run(cuda, placement)
}

fn tiny(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/tiny").join(name)
}

#[test]
fn every_checkpoint_matches_transformers() {
    for (path, reference) in checkpoints() {
        for (way, cuda) in Cuda::both_ways() {
            let model = load_with(cuda, &Folder::new(&path), &small_cache(), 10 * GIB).unwrap();
            let error = error_of(model, &reference, 27);
            assert!(error < BF16_TOLERANCE, "{path:?}, {way}: {error}");
        }
    }
}

#[test]
fn every_gguf_architecture_and_block_type_matches_transformers() {
    for (path, reference) in gguf_files() {
        let (folder, cuda) =
            (locate(path.to_str().unwrap()).unwrap(), Cuda::with_early_long_runs(Host::default()));
        let logits = logits_of(load_with(cuda, &folder, &small_cache(), 10 * GIB).unwrap(), &reference, 27);
        let rows = logits.chunks(reference.logits[0].len()).zip(&reference.logits);
        let errors = Vec::from_iter(rows.map(|(ours, theirs)| largest_gap(ours, theirs)));
        let matches = errors.iter().filter(|&&error| error < BF16_TOLERANCE).count();
        // Where two experts nearly tie, bf16 may choose the other, which spoils that position.
        let spared = usize::from(family::read_config(&folder).unwrap().has_experts());
        assert!(matches + spared >= reference.logits.len(), "{path:?}: {errors:?}");
    }
}

#[test]
fn every_vision_tower_matches_the_portable_operations() {
    let rows_of = |mut model: Box<dyn Model>| {
        let side = model.info().vision.as_ref().unwrap().processor.side as usize;
        let pixels = Vec::from_iter((0..3 * side * side).map(|index| (index * index / 7) as u8));
        (0..).find_map(|piece| model.encode(&pixels, piece).unwrap()).unwrap()
    };
    for name in ["idefics3", "llava", "llava-siglip"] {
        let folder =
            Folder::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/vision").join(name));
        let portable = LoadOptions { device: Device::Cpu, kernels: Kernels::Portable, ..small_cache() };
        let expected = rows_of(load(&folder, &portable, &Arc::new(Workers::new(1).unwrap())).unwrap());
        let largest = expected.iter().map(|value| value.abs()).fold(0.0, f32::max);
        for (way, cuda) in Cuda::both_ways() {
            let actual = rows_of(load_with(cuda, &folder, &small_cache(), 10 * GIB).unwrap());
            let error = largest_gap(&actual, &expected) / largest;
            assert!(error < 0.02, "{name}, {way}: {error}");
        }
    }
}

#[test]
fn a_mixed_step_has_one_upload_and_downloads_only_its_logits() {
    for name in ["qwen3", "gemma3", "gpt2"] {
        let host = Host::default();
        let log = Arc::clone(&host.log);
        let mut model = load_on(host, &tiny(name), &small_cache(), 10 * GIB).unwrap();
        let embedding = vec![0.5; model.info().hidden_size];
        let row = |input| Row { input, wants_logits: true };
        let rows =
            [vec![row(Input::Token(3))], vec![row(Input::Embedding(&embedding)), row(Input::Token(4))]];
        let batch = rows.into_iter().zip([&[0], &[1]]).map(|(rows, blocks)| Span {
            start: 0,
            rows,
            place: Place::of(blocks),
        });
        model.forward(&Vec::from_iter(batch)).unwrap();
        let (tokens, mut logits) = (model.info().vocab_size, vec![0.0; 3 * model.info().vocab_size]);
        let bests =
            model.logits_or_best(0, Greedy { rows: &[true, false, true], tokens }, &mut logits).unwrap();
        let transfers =
            Vec::from_iter(log.lock().unwrap().iter().filter(|entry| entry.ends_with("load")).cloned());
        // The best tokens, and the one row that is not greedy.
        assert_eq!(transfers, ["upload", "download", "download"], "{name}");

        model.logits(0, &mut logits).unwrap();
        let highest = logits.chunks(tokens).map(|row| row.iter().copied().fold(f32::MIN, f32::max));
        let expected = highest.zip([true, false, true]).map(|(logit, is_greedy)| is_greedy.then_some(logit));
        assert!(bests.iter().map(|best| best.map(|best| best.logit)).eq(expected), "{name}");
    }
}

#[test]
fn a_dense_layer_decodes_in_seven_launches() {
    let host = Host::default();
    let log = Arc::clone(&host.log);
    let mut model = load_on(host, &tiny("qwen2"), &small_cache(), 10 * GIB).unwrap();
    let rows = vec![Row { input: Input::Token(3), wants_logits: true }];
    model.forward(&[Span { start: 0, rows, place: Place::of(&[0]) }]).unwrap();
    let layer = ["linear_8", "rotary", "write_cache", "attend_64", "linear_8", "linear_8", "linear_8"];
    let expected = [&["upload", "copy_words", "look_up"], &layer[..], &layer[..2]].concat();
    assert_eq!(log.lock().unwrap()[..expected.len()], expected);
}

#[test]
fn an_exported_block_serves_another_model() {
    let [mut first, mut second] =
        [(); 2].map(|()| load_on(Host::default(), &tiny("llama"), &small_cache(), 10 * GIB).unwrap());
    let rows = |tokens: std::ops::Range<u32>| {
        tokens.map(|token| Row { input: Input::Token(token), wants_logits: true }).collect()
    };
    first.forward(&[Span { start: 0, rows: rows(0..32), place: Place::of(&[4]) }]).unwrap();
    second.import_block(Store::Full, 2, &first.export_block(Store::Full, 4).unwrap()).unwrap();
    let [expected, actual] = [(first, [4, 0]), (second, [2, 0])].map(|(mut model, blocks)| {
        model.forward(&[Span { start: 32, rows: rows(9..10), place: Place::of(&blocks) }]).unwrap();
        let mut logits = vec![0.0; model.info().vocab_size];
        model.logits(0, &mut logits).unwrap();
        logits
    });
    assert_eq!(actual, expected);
}

#[test]
fn the_cache_takes_what_the_share_leaves_of_the_free_memory() {
    let options = LoadOptions { gpu_share: Some(0.5), ..LoadOptions::default() };
    // Half of the card is 5 GiB, of which others use nearly 4, and activations 1.
    let model = load_on(Host::default(), &tiny("llama"), &options, 6 * GIB + (1 << 20)).unwrap();
    let room = (1 << 20) - 2 * weights::Weights::open(&Folder::new(tiny("llama"))).unwrap().elements();
    assert_eq!(model.info().cache.full.count as u64, room / model.info().cache.full.bytes);
    let refusal = load_on(Host::default(), &tiny("llama"), &options, 6 * GIB).err().unwrap().to_string();
    assert!(refusal.contains("the card has 1.00 GiB to spare; raise --gpu-memory-utilization"), "{refusal}");
}

#[test]
fn kernels_that_fail_the_start_up_check_give_way_to_the_portable_ones() {
    for skipped in [None, Some("write_cache"), Some("find_best"), Some("attend_long_64")] {
        let expected = if skipped.is_some() { "portable" } else { "cuda" };
        let (cuda, options) = (Cuda::new(Host { skipped, ..Host::default() }), small_cache());
        let loading = Loading::new(&Folder::new(tiny("llama")), &options).unwrap();
        assert_eq!(on_cuda(cuda, Kernels::Auto, gpu(10 * GIB), loading).unwrap().info().kernels, expected);
    }
}

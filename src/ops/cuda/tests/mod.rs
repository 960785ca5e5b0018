mod host;

use proptest::prelude::*;

pub use self::host::Host;
use super::*;
use crate::ops::{BLOCK_TOKENS, Case, Portable, Precision, Synthetic, synthetic};

fn heads() -> impl Strategy<Value = Heads> {
    (1..3usize, 1..11usize, prop::sample::select(vec![2, 24, 64, 80, 128, 256]))
        .prop_map(|(key_value, group, size)| Heads { query: key_value * group, key_value, size })
}

/// The tokens in the cache and the new ones, often at the edge of a block and often one.
fn sequence() -> impl Strategy<Value = (usize, usize)> {
    let edges = prop::sample::select(vec![0, 1, 31, 32, 33, 63, 64]);
    (prop_oneof![edges, 0..100usize], prop_oneof![Just(1), Just(BLOCK_TOKENS), 2..12usize])
}

proptest! {
    #![proptest_config(crate::testing::seeded(16))]

    #[test]
    fn the_kernels_match_the_portable_ops_on_mixed_batches(
        inputs in prop_oneof![(1..700usize).prop_map(|pairs| 2 * pairs), (1..600usize).prop_map(|loads| 8 * loads)],
        heads in heads(),
        window in prop::option::of(1..80usize),
        sequences in prop::collection::vec(sequence(), 1..4),
    ) {
        let case = Case { inputs, outputs: 19, heads, window, sequences };
        prop_assert_eq!(case.check(&Cuda::new(Host::default())).map_err(|error| format!("{error:#}")), Ok(()));
    }

    #[test]
    fn long_runs_match_too_beside_short_ones(
        heads in heads(),
        window in prop::option::of(1..80usize),
        long in (0..100usize, 4..70usize),
        mut sequences in prop::collection::vec(sequence(), 0..3),
        place in any::<prop::sample::Index>(),
    ) {
        sequences.insert(place.index(sequences.len() + 1), long);
        let (case, cuda) = (Case { inputs: 2, outputs: 1, heads, window, sequences }, Cuda::with_early_long_runs(Host::default()));
        prop_assert_eq!(case.check(&cuda).map_err(|error| format!("{error:#}")), Ok(()));
        prop_assert!(cuda.runtime.log.lock().unwrap().iter().any(|kernel| kernel.starts_with("attend_long")));
    }
}

/// The launches of one layer's attention, for sequences with so many tokens in the cache and so many new.
fn launches(sequences: &[(usize, usize)]) -> Vec<String> {
    let (cuda, heads) = (Cuda::new(Host::default()), Heads { query: 2, key_value: 1, size: 8 });
    let blocks = Vec::from_iter(0..200);
    let runs = Vec::from_iter(sequences.iter().map(|&(start, rows)| Run { start, rows, blocks: &blocks }));
    let qkv = synthetic(runs.iter().map(|run| run.rows).sum(), heads.row_width(), 0, &Device::Cpu).unwrap();
    let layer = Attention::new(0, 1.0, None);
    cuda.attention(&qkv, &mut cuda.new_cache(heads, 1, blocks.len()).unwrap(), layer, &runs).unwrap();
    cuda.runtime.log.lock().unwrap().clone()
}

#[test]
fn any_number_of_sequences_takes_the_same_launches_and_long_contexts_are_split() {
    let decode = |lengths: &[usize]| launches(&Vec::from_iter(lengths.iter().map(|&length| (length, 1))));
    assert_eq!(decode(&[5]), ["upload", "write_cache", "attend_64"]);
    assert_eq!(decode(&[5; 70]), decode(&[5]));
    assert_eq!(decode(&[5, 6000, 70]), ["upload", "write_cache", "attend_64", "merge_splits"]);
}

#[test]
fn long_runs_share_one_launch_of_their_own() {
    assert_eq!(launches(&[(0, 63)]), ["upload", "write_cache", "attend_64"]);
    assert_eq!(launches(&[(0, 64)]), ["upload", "write_cache", "attend_long_64"]);
    assert_eq!(
        launches(&[(600, 64), (70, 1), (0, 200)]),
        ["upload", "write_cache", "attend_64", "attend_long_64"]
    );
}

#[test]
fn the_start_up_check_launches_every_kernel() {
    let cuda = Cuda::new(Host::default());
    Case::for_a_gpu().iter().try_for_each(|case| case.check(&cuda)).unwrap();
    let log = cuda.runtime.log.lock().unwrap();
    for kernel in runtime::KERNELS {
        assert!(log.iter().any(|entry| entry == kernel), "{kernel}");
    }
}

#[test]
fn a_block_travels_bit_for_bit_unless_it_is_damaged() {
    let (cuda, heads) = (Cuda::new(Host::default()), Heads { query: 1, key_value: 1, size: 4 });
    let mut cache = cuda.new_cache(heads, 1, 2).unwrap();
    // f16 has none of these.
    let values = [1e6, -3e30, 1e-10, -1.1e-6].map(bf16::from_f32);
    let row = [[0.0; 4], [0.0; 4], values.map(bf16::to_f32)].concat();
    let qkv = Tensor::from_vec(row.repeat(BLOCK_TOKENS), (BLOCK_TOKENS, 12), &Device::Cpu).unwrap();
    let (layer, run) = (Attention::new(0, 1.0, None), Run { start: 0, rows: BLOCK_TOKENS, blocks: &[0] });
    cuda.attention(&qkv, &mut cache, layer, &[run]).unwrap();

    let exported = cuda.export_block(&cache, 0).unwrap();
    assert!(exported.ends_with(bytemuck::cast_slice(&values.repeat(BLOCK_TOKENS))));
    cuda.import_block(&mut cache, 1, &exported).unwrap();
    assert_eq!(cuda.export_block(&cache, 1).unwrap(), exported);

    let starting_with = |value: bf16| [&value.to_ne_bytes(), &exported[2..]].concat();
    let longer = [&exported[..], &[0]].concat();
    for damaged in [starting_with(bf16::NAN), starting_with(bf16::INFINITY), exported[4..].to_vec(), longer] {
        assert!(cuda.import_block(&mut cache, 1, &damaged).is_err());
    }
    assert_eq!(cuda.export_block(&cache, 1).unwrap(), exported);
}

#[test]
fn a_tensor_of_another_type_is_refused_before_it_reaches_a_kernel() {
    let (cuda, heads) = (Cuda::new(Host::default()), Heads { query: 1, key_value: 1, size: 2 });
    let floats = synthetic(2, 6, 0, &Device::Cpu).unwrap();
    let (halves, rows) = (floats.to_dtype(BF16).unwrap(), Tensor::new(&[1u32], &Device::Cpu).unwrap());
    let (float_rows, norm) =
        (rows.to_dtype(F32).unwrap(), Norm { weight: halves.get(0).unwrap(), epsilon: 1.0 });
    let (mut cache, run) = (cuda.new_cache(heads, 1, 1).unwrap(), Run { start: 0, rows: 2, blocks: &[0] });
    let results = [
        cuda.add_scaled(&halves, &floats, 1.0),
        cuda.add_scaled(&floats, &halves, 1.0),
        cuda.gated(&halves, Activation::Silu),
        cuda.select_rows(&halves, &rows),
        cuda.select_rows(&floats, &float_rows),
        cuda.lookup(&floats, &rows),
        cuda.lookup(&halves, &float_rows),
        cuda.linear(&floats, &floats),
        cuda.linear(&halves, &halves),
        cuda.rms_norm(&floats, &norm),
        cuda.rotary(&halves, heads, None, None),
        cuda.rotary(&floats, heads, None, Some(&norm)),
        cuda.attention(&halves, &mut cache, Attention::new(0, 1.0, None), &[run]),
    ];
    for (index, result) in results.into_iter().enumerate() {
        let refusal = result.unwrap_err().to_string();
        assert!(refusal.contains("was given Tensor["), "{index}: {refusal}");
    }
    // The product of floats got as far as rounding its inputs.
    assert_eq!(*cuda.runtime.log.lock().unwrap(), ["prepare_inputs", "upload"]);
}

#[test]
fn a_context_of_more_blocks_than_splits_matches_too() {
    let heads = Heads { query: 1, key_value: 1, size: 4 };
    let (cuda, portable) = (Cuda::new(Host::default()), Portable(Device::Cpu));
    let (tokens, blocks) = (70 * BLOCK_TOKENS + 3, Vec::from_iter((0..71).rev()));
    let qkv = synthetic(tokens, heads.row_width(), 0, &Device::Cpu).unwrap();
    let qkv = qkv.to_dtype(DType::BF16).unwrap().to_dtype(DType::F32).unwrap();
    fn last_row(ops: &impl Ops, heads: Heads, qkv: &Tensor, blocks: &[BlockId]) -> Vec<f32> {
        let (mut cache, last) = (ops.new_cache(heads, 1, blocks.len()).unwrap(), qkv.dim(0).unwrap() - 1);
        let mut attend = |start, rows, window| {
            let layer = Attention::new(0, 2.0, window);
            ops.attention(
                &qkv.narrow(0, start, rows).unwrap(),
                &mut cache,
                layer,
                &[Run { start, rows, blocks }],
            )
            .unwrap()
        };
        attend(0, last, Some(1));
        attend(last, 1, None).to_vec2().unwrap().remove(0)
    }
    let (actual, expected) =
        (last_row(&cuda, heads, &qkv, &blocks), last_row(&portable, heads, &qkv, &blocks));
    assert!(actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4), "{actual:?} {expected:?}");
}

#[test]
fn splits_of_several_items_and_key_heads_match_too() {
    let (cuda, heads) = (Cuda::new(Host::default()), Heads { query: 6, key_value: 2, size: 10 });
    let case =
        Case { inputs: 2, outputs: 1, heads, window: None, sequences: vec![(530, 4), (3, 1), (520, 1)] };
    case.check(&cuda).unwrap();
    assert!(cuda.runtime.log.lock().unwrap().contains(&"merge_splits".to_owned()));
}

#[test]
fn the_kernel_for_few_rows_gets_only_aligned_rows_and_at_least_one() {
    let launches = |offset, rows, inputs| {
        let cuda = Cuda::new(Host::default());
        let floats = synthetic(1, 64, 0, &Device::Cpu).unwrap().flatten_all().unwrap();
        let x = floats.narrow(0, offset, rows * inputs).unwrap().reshape((rows, inputs)).unwrap();
        let weights = synthetic(3, inputs, 1, &Device::Cpu).unwrap().to_dtype(BF16).unwrap();
        assert_eq!(cuda.linear(&x, &weights).unwrap().dims(), [rows, 3]);
        cuda.runtime.log.lock().unwrap().clone()
    };
    assert_eq!(launches(8, 2, 16), ["linear_8"]);
    assert_eq!([launches(2, 2, 16), launches(8, 2, 12)], [["prepare_inputs", "cuBLAS"]; 2]);
    assert!(launches(0, 0, 16).is_empty());
}

#[test]
fn a_run_outside_the_pool_is_refused_before_any_launch() {
    let (cuda, heads) = (Cuda::new(Host::default()), Heads { query: 1, key_value: 1, size: 2 });
    let (mut cache, qkv) = (cuda.new_cache(heads, 1, 2).unwrap(), synthetic(1, 6, 0, &Device::Cpu).unwrap());
    let layer = Attention::new(0, 1.0, None);
    for run in [Run { start: 0, rows: 1, blocks: &[2] }, Run { start: BLOCK_TOKENS, rows: 1, blocks: &[0] }] {
        assert!(cuda.attention(&qkv, &mut cache, layer, &[run]).is_err());
    }
    assert!(cuda.runtime.log.lock().unwrap().is_empty());
}

#[test]
fn greedy_rows_give_their_lowest_best_real_token_and_the_others_come_whole() {
    const WIDTH: usize = 2500;
    let cuda = Cuda::new(Host::default());
    // With one input, each row's logits are the weights times that input.
    let mut weights = vec![0.5f32; WIDTH];
    (weights[1500], weights[2100], weights[77], weights[WIDTH - 1]) = (3.0, 3.0, -4.0, 9.0);
    let table =
        Tensor::from_slice(&weights, (WIDTH, 1), &Device::Cpu).unwrap().to_dtype(DType::BF16).unwrap();
    let inputs = [[1.0, 2.0, -1.0, f32::NAN].as_slice(), &[4.0; 30], &[1.0]].concat();
    let is_greedy = Vec::from_iter(inputs.iter().map(|&input| input != 2.0 && input != 4.0));
    let x = Tensor::from_slice(&inputs, (inputs.len(), 1), &Device::Cpu).unwrap();
    let mut out = vec![0.0; inputs.len() * WIDTH];
    let bests = cuda.logits(&x, &table, Greedy { rows: &is_greedy, tokens: WIDTH - 1 }, &mut out).unwrap();

    let bests = Vec::from_iter(bests.iter().flatten().map(|best| (best.token, best.logit)));
    assert_eq!(bests, [(1500, 3.0), (77, 4.0), (0, f32::INFINITY), (1500, 3.0)]);
    for ((row, input), _) in out.chunks(WIDTH).zip(inputs).zip(is_greedy).filter(|(_, is_greedy)| !is_greedy)
    {
        assert!(row.iter().copied().eq(weights.iter().map(|weight| weight * input)));
    }
    assert_eq!(
        *cuda.runtime.log.lock().unwrap(),
        ["prepare_inputs", "cuBLAS", "find_best", "download", "download", "download"]
    );
    let matrix = Synthetic { precision: Precision::Bf16, rows: 2, columns: 32 };
    assert!(cuda.load_linear(&matrix, Some(Quantization::Q8)).is_err());
}

use super::*;
use crate::ops::{BLOCK_TOKENS, Portable};

/// A sequence that takes its first blocks from an earlier one.
#[derive(Clone, Debug)]
struct Fork {
    parent: prop::sample::Index,
    shared_blocks: usize,
    own_tokens: usize,
    rows: usize,
}

fn fork() -> impl Strategy<Value = Fork> {
    let rows = prop_oneof![3 => Just(1usize), 1 => 2..40usize];
    (any::<prop::sample::Index>(), prop_oneof![0..50usize, Just(50)], 0..300usize, rows).prop_map(
        |(parent, shared_blocks, own_tokens, rows)| Fork { parent, shared_blocks, own_tokens, rows },
    )
}

/// Writes noise at these positions. The window of one token spares the work of attending.
fn fill(cpu: &Cpu, cache: &mut Cache, run: Run) {
    if run.rows > 0 {
        let seed = u64::from(*run.blocks.last().unwrap());
        let qkv = synthetic(run.rows, cache.heads.row_width(), seed, &Device::Cpu).unwrap();
        cpu.attention(&qkv, cache, Attention::new(0, 1.0, Some(1)), &[run]).unwrap();
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(12))]

    #[test]
    fn sequences_that_share_blocks_have_the_same_bits_as_alone(
        (key_value, group) in (1..4usize, 1..5usize),
        window in prop::option::weighted(0.4, 200..900usize),
        root_blocks in 8..44usize,
        forks in prop::collection::vec(fork(), 2..9),
        is_causal in prop::bool::weighted(0.8),
    ) {
        let heads = Heads { query: key_value * group, key_value, size: 16 };
        let layer = Attention { is_causal, ..Attention::new(0, 0.5, window) };
        for (alone, together) in caches(1).zip(caches(2)) {
            let mut cache = alone.new_cache(heads, 1, 200).unwrap();
            let mut unused = 0..;
            let mut sequences = vec![(Vec::from_iter(unused.by_ref().take(root_blocks)), root_blocks * BLOCK_TOKENS, 0)];
            fill(&alone, &mut cache, Run { start: 0, rows: sequences[0].1, blocks: &sequences[0].0 });
            for Fork { parent, shared_blocks, own_tokens, rows } in forks.iter().cloned() {
                let (blocks, tokens, _) = parent.get(&sequences);
                let mut blocks = blocks[..shared_blocks.min(tokens / BLOCK_TOKENS)].to_vec();
                let start = blocks.len() * BLOCK_TOKENS;
                blocks.extend(unused.by_ref().take((own_tokens + rows).div_ceil(BLOCK_TOKENS)));
                fill(&alone, &mut cache, Run { start, rows: own_tokens, blocks: &blocks });
                sequences.push((blocks, start + own_tokens, rows));
            }
            // A sequence has given up the blocks before its window.
            for (blocks, start, _) in &mut sequences {
                blocks[..layer.first_visible(*start) / BLOCK_TOKENS].fill(BlockId::MAX);
            }
            let runs = Vec::from_iter(sequences[1..].iter().map(|&(ref blocks, start, rows)| Run { start, rows, blocks }));
            let qkv = synthetic(runs.iter().map(|run| run.rows).sum(), heads.row_width(), 999, &Device::Cpu).unwrap();
            let (shared, mut row) = (together.attention(&qkv, &mut cache, layer, &runs).unwrap(), 0);
            // This leaves out the first rows of some runs, and all of others.
            let only = Tensor::arange_step(1, qkv.dim(0).unwrap() as u32, 2, &Device::Cpu).unwrap();
            let some = together.attention(&qkv, &mut cache, Attention { only: Some(&only), ..layer }, &runs).unwrap();
            let [some, all] = [&some, &shared].map(|out| bits(&out.index_select(&only, 0).unwrap()));
            prop_assert!(some == all, "{}, only some rows", alone.level);
            for run in runs {
                let own = alone.attention(&qkv.narrow(0, row, run.rows).unwrap(), &mut cache, layer, &[run]).unwrap();
                prop_assert!(bits(&own) == bits(&shared.narrow(0, row, run.rows).unwrap()), "{}, row {row}", alone.level);
                row += run.rows;
            }
        }
    }

    #[test]
    fn an_8_bit_cache_is_near_the_portable_ops(
        heads in heads(),
        window in window(),
        sequences in prop::collection::vec((0..300usize, 1..60usize), 1..4),
    ) {
        let case = Case { inputs: 2, outputs: 1, heads, window, sequences };
        for cpu in levels(2).map(|cpu| cpu.with_cache(CacheType::Int8)) {
            prop_assert_eq!(case.check(&cpu).map_err(|error| format!("{}: {error}", cpu.level)), Ok(()));
        }
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(40))]

    #[test]
    fn attention_has_the_same_bits_in_any_chunks_and_over_stale_blocks(
        heads in heads(),
        window in window(),
        tokens in 1..400usize,
        chunk in prop_oneof![Just(1usize), 2..70usize],
    ) {
        let qkv = synthetic(tokens, heads.row_width(), 0, &Device::Cpu).unwrap();
        let stale = Tensor::full(f32::NAN, (13 * 32, heads.row_width()), &Device::Cpu).unwrap().contiguous().unwrap();
        let blocks: Vec<_> = (0..13).rev().collect();
        let layer = Attention::new(0, 0.5, window);
        for (whole, chunked) in caches(1).zip(caches(3)) {
            let mut cache = whole.new_cache(heads, 1, blocks.len()).unwrap();
            let mut attend = |cpu: &Cpu, qkv: &Tensor, start, rows| {
                let run = Run { start, rows, blocks: &blocks };
                bits(&cpu.attention(&qkv.narrow(0, start, rows).unwrap(), &mut cache, layer, &[run]).unwrap())
            };
            let expected = attend(&whole, &qkv, 0, tokens);
            attend(&whole, &stale, 0, tokens.next_multiple_of(32));
            let pieces = (0..tokens).step_by(chunk).flat_map(|start| attend(&chunked, &qkv, start, chunk.min(tokens - start)));
            prop_assert!(pieces.eq(expected), "{}", whole.level);
        }
    }
}

#[test]
fn a_long_context_is_right_and_has_the_same_bits_whether_or_not_threads_share_it() {
    let (heads, tokens) = (Heads { query: 2, key_value: 1, size: 8 }, 2100);
    let (qkv, blocks) =
        (synthetic(tokens, heads.row_width(), 0, &Device::Cpu).unwrap(), Vec::from_iter(0..66));
    for (cpu, window) in
        [None, Some(1030)].into_iter().flat_map(|window| caches(2).map(move |cpu| (cpu, window)))
    {
        let case = Case { inputs: 2, outputs: 1, heads, window, sequences: vec![(2040, 14), (1023, 2)] };
        case.check(&cpu).unwrap();
        let (mut cache, layer) = (cpu.new_cache(heads, 1, 66).unwrap(), Attention::new(0, 2.0, window));
        let mut attend = |start, rows| {
            cpu.attention(
                &qkv.narrow(0, start, rows).unwrap(),
                &mut cache,
                layer,
                &[Run { start, rows, blocks: &blocks }],
            )
            .unwrap()
        };
        let whole = attend(0, tokens);
        for (start, rows) in [(1023, 1), (1024, 1), (1020, 9), (2047, 2), (2050, 6), (2099, 1)] {
            assert!(
                bits(&attend(start, rows)) == bits(&whole.narrow(0, start, rows).unwrap()),
                "{}, {start}",
                cpu.level
            );
        }
    }
}

#[test]
fn a_query_key_or_value_that_is_not_finite_reaches_the_output() {
    let heads = Heads { query: 1, key_value: 1, size: 64 };
    let layer = Attention::new(0, 0.125, None);
    for cpu in caches(1) {
        for (part, bad) in (0..3).flat_map(|part| [(part, f32::NAN), (part, f32::INFINITY)]) {
            let mut values = vec![1.0; 2 * heads.row_width()];
            values[heads.row_width() + part * heads.size + 7] = bad;
            let qkv = Tensor::from_vec(values, (2, heads.row_width()), &Device::Cpu).unwrap();
            let mut cache = cpu.new_cache(heads, 1, 1).unwrap();
            let out = cpu.attention(&qkv, &mut cache, layer, &[Run { start: 0, rows: 2, blocks: &[0] }]);
            let rows = out.unwrap().to_vec2::<f32>().unwrap();
            assert!(rows[0][7].is_finite() && !rows[1][7].is_finite(), "{}, {bad} in {part}", cpu.level);
        }
    }
}

/// Equal weights on equal values give the largest sums, and each query meets a key in line with it.
#[test]
fn attention_over_equal_tokens_gives_their_value() {
    let (heads, tokens) = (Heads { query: 1, key_value: 1, size: 64 }, 260);
    let (layer, blocks) = (Attention::new(0, 0.125, None), Vec::from_iter(0..9));
    for cpu in caches(1) {
        let mut cache = cpu.new_cache(heads, 1, blocks.len()).unwrap();
        for size in [0.0, 0.9997, -1.9995, 1.0, 1e-12, 1e6] {
            // A score that overflowed would give the weight to this first token, which is all zeros.
            let mut values = vec![size; tokens * heads.row_width()];
            values[..heads.row_width()].fill(0.0);
            let qkv = Tensor::from_vec(values, (tokens, heads.row_width()), &Device::Cpu).unwrap();
            let out =
                cpu.attention(&qkv, &mut cache, layer, &[Run { start: 0, rows: tokens, blocks: &blocks }]);
            for (equals, row) in out.unwrap().to_vec2::<f32>().unwrap().iter().enumerate().skip(1) {
                let expected = size * equals as f32 / (equals as f32 + (-8.0 * size * size).exp());
                assert!((row[5] - expected).abs() <= 1e-3 * size.abs(), "{}, {equals} of {size}", cpu.level);
            }
        }
    }
}

#[test]
fn a_block_is_imported_only_whole_and_with_finite_scales() {
    let heads = Heads { query: 2, key_value: 2, size: 64 };
    for cpu in caches(1) {
        let mut cache = cpu.new_cache(heads, 2, 1).unwrap();
        let len = cpu.block_bytes(heads, 2);
        let mut import =
            |bytes: &[u8]| cpu.import_block(&mut cache, 0, bytes).map_err(|error| error.to_string());
        assert_eq!(import(&vec![0x7E; len]), Ok(()));
        assert_eq!(import(&vec![0xFF; len]), Err("the KV block holds NaN or infinity".to_owned()));
        assert_eq!(import(&vec![0; len - 1]), Err("the KV block is of another size".to_owned()));

        // Only the last value scale of the last page.
        let mut bytes = vec![0; len];
        let values = 2 * BLOCK_TOKENS * 64 * if cpu.cache_type == CacheType::Int8 { 1 } else { 2 };
        bytes[len - values - 4..].fill(0xFF);
        assert!(import(&bytes).is_err());
        bytes[len - values - 4..][..4].fill(0);
        assert_eq!(import(&bytes), Ok(()));
    }
}

/// The output of a prompt of these rows.
fn prompt(ops: &impl Ops, heads: Heads, qkv: &Tensor) -> Tensor {
    let rows = qkv.dim(0).unwrap();
    let blocks = Vec::from_iter(0..rows.div_ceil(BLOCK_TOKENS) as BlockId);
    let (mut cache, layer) = (ops.new_cache(heads, 1, blocks.len()).unwrap(), Attention::new(0, 0.1, None));
    ops.attention(qkv, &mut cache, layer, &[Run { start: 0, rows, blocks: &blocks }]).unwrap()
}

#[test]
fn the_width_of_the_vectors_changes_no_bit() {
    let heads = Heads { query: 2, key_value: 1, size: 72 };
    let qkv = synthetic(300, heads.row_width(), 0, &Device::Cpu).unwrap();
    let results = Vec::from_iter(caches(1).map(|cpu| (bits(&prompt(&cpu, heads, &qkv)), cpu)));
    for (own, cpu) in &results {
        for (others, other) in &results {
            let is_alike = cpu.cache_type == other.cache_type;
            assert!(!is_alike || own == others, "{} and {}", cpu.level, other.level);
        }
    }
}

/// Without the rotation, the other channels would be rounded to two or three bits.
#[test]
fn one_huge_channel_in_every_key_costs_an_8_bit_cache_little() {
    let heads = Heads { query: 1, key_value: 1, size: 128 };
    let mut rows = synthetic(64, heads.row_width(), 0, &Device::Cpu).unwrap().to_vec2::<f32>().unwrap();
    for row in &mut rows {
        (row[5], row[heads.size + 5]) = (0.0, 100.0);
    }
    let qkv = Tensor::new(rows, &Device::Cpu).unwrap();
    let expected = prompt(&Portable(Device::Cpu), heads, &qkv);
    for cpu in levels(1).map(|cpu| cpu.with_cache(CacheType::Int8)) {
        let errors = (prompt(&cpu, heads, &qkv) - &expected).unwrap();
        let error = errors.sqr().unwrap().mean_all().unwrap().to_scalar::<f32>().unwrap().sqrt();
        assert!(error < 0.02, "{}: {error}", cpu.level);
    }
}

#[test]
fn an_exported_block_gives_the_same_bits_in_another_cache() {
    let (heads, layer) = (Heads { query: 4, key_value: 2, size: 24 }, Attention::new(1, 0.2, None));
    let qkv = synthetic(BLOCK_TOKENS + 1, heads.row_width(), 0, &Device::Cpu).unwrap();
    for cpu in caches(1) {
        let [mut source, mut target] = [(); 2].map(|()| cpu.new_cache(heads, 2, 2).unwrap());
        let whole = Run { start: 0, rows: BLOCK_TOKENS + 1, blocks: &[0, 1] };
        let expected = cpu.attention(&qkv, &mut source, layer, &[whole]).unwrap().get(BLOCK_TOKENS).unwrap();
        cpu.import_block(&mut target, 1, &cpu.export_block(&source, 0).unwrap()).unwrap();
        let last = Run { start: BLOCK_TOKENS, rows: 1, blocks: &[1, 0] };
        let actual = cpu.attention(&qkv.narrow(0, BLOCK_TOKENS, 1).unwrap(), &mut target, layer, &[last]);
        assert_eq!(bits(&actual.unwrap()), bits(&expected), "{}", cpu.level);
    }
}

#[test]
fn the_only_rows_that_are_wanted_have_the_same_bits_as_among_all() {
    let (heads, blocks) = (Heads { query: 2, key_value: 1, size: 136 }, Vec::from_iter(0..10));
    let qkv = synthetic(300, heads.row_width(), 0, &Device::Cpu).unwrap();
    for (cpu, rows) in caches(2).zip([&[0u32, 40, 41, 299][..], &[299]].into_iter().cycle()) {
        let (only, mut cache) =
            (Tensor::new(rows, &Device::Cpu).unwrap(), cpu.new_cache(heads, 1, 10).unwrap());
        let layer = Attention { only: Some(&only), ..Attention::new(0, 0.1, None) };
        let some = cpu.attention(&qkv, &mut cache, layer, &[Run { start: 0, rows: 300, blocks: &blocks }]);
        let [some, all] =
            [some.unwrap(), prompt(&cpu, heads, &qkv)].map(|out| out.index_select(&only, 0).unwrap());
        assert_eq!(bits(&some), bits(&all), "{}", cpu.level);
    }
}

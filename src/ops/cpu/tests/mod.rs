mod attention;
mod int16;
mod quantized;
mod recurrence;

use proptest::prelude::*;

use super::*;
use crate::ops::{Precision, Synthetic, synthetic};

fn levels(threads: usize) -> impl Iterator<Item = Cpu> {
    let workers = Arc::new(Workers::new(threads).unwrap());
    let chosen = Level::available().into_iter().map(|level| (level, level.kernels().unwrap()));
    chosen
        .chain(other_variants())
        .map(move |(level, kernels)| Cpu { kernels, ..Cpu::new(level, Arc::clone(&workers)).unwrap() })
}

/// A CPU with AVX-512 can also run the kernels that are chosen only on others.
fn other_variants() -> Vec<(Level, Box<dyn Kernels>)> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = isa::x86::Avx512::<false>::detect() {
        let avx2 = isa::x86::Avx2::<true>::detect().map(|avx2| (Level::Avx2, Box::new(avx2) as _));
        return avx2.into_iter().chain([(Level::Avx512, Box::new(avx512) as _)]).collect();
    }
    Vec::new()
}

/// Each level, with each type of cache.
fn caches(threads: usize) -> impl Iterator<Item = Cpu> {
    levels(threads).chain(levels(threads).map(|cpu| cpu.with_cache(CacheType::Int8)))
}

fn bits(tensor: &Tensor) -> Vec<u32> {
    tensor.flatten_all().unwrap().to_vec1::<f32>().unwrap().into_iter().map(f32::to_bits).collect()
}

fn heads() -> impl Strategy<Value = Heads> {
    (1..4usize, 1..9usize, prop::sample::select(vec![2, 16, 24, 64, 80]))
        .prop_map(|(key_value, group, size)| Heads { query: key_value * group, key_value, size })
}

fn window() -> impl Strategy<Value = Option<usize>> {
    prop::option::of(1..300usize)
}

proptest! {
    #![proptest_config(crate::testing::seeded(40))]

    #[test]
    fn every_level_matches_the_portable_ops(
        pairs in prop_oneof![1..600usize, (1..150usize).prop_map(|turns| 4 * turns), (1..5usize).prop_map(|super_blocks| 128 * super_blocks)],
        outputs in 1..150usize,
        heads in heads(),
        window in window(),
        sequences in prop::collection::vec((0..300usize, 1..60usize), 1..4),
    ) {
        let case = Case { inputs: 2 * pairs, outputs, heads, window, sequences };
        for cpu in levels(2) {
            prop_assert_eq!(case.check(&cpu).map_err(|error| format!("{}: {error}", cpu.level)), Ok(()));
        }
    }

    #[test]
    fn every_level_gives_the_same_bits(
        pairs in prop_oneof![1..300usize, (1..20usize).prop_map(|blocks| 16 * blocks), Just(256)],
        outputs in 1..90usize,
        heads in heads(),
        window in window(),
        sequences in prop::collection::vec((0..100usize, 1..8usize), 1..3),
    ) {
        let case = Case { inputs: 2 * pairs, outputs, heads, window, sequences };
        let results = |cpu: Cpu| {
            let (mut results, x) = (case.results(&cpu).unwrap(), synthetic(5, 2 * pairs, 0, &Device::Cpu).unwrap());
            for (precision, quantization) in Precision::ALL.into_iter().zip([Quantization::Q4, Quantization::Q8, Quantization::Q4]) {
                let weights = cpu.load_linear(&Synthetic { precision, rows: outputs, columns: 2 * pairs }, Some(quantization));
                results.push((format!("{precision} as {quantization:?}"), cpu.linear(&x, &weights.unwrap()).unwrap()));
            }
            (cpu.level, results)
        };
        let results = Vec::from_iter(levels(2).map(results));
        for (level, own) in &results[1..] {
            for ((name, own), (_, first)) in own.iter().zip(&results[0].1) {
                prop_assert!(bits(own) == bits(first), "{name} on {level}");
            }
        }
    }

    #[test]
    fn a_product_has_the_same_bits_alone_and_in_any_batch(
        pairs in prop_oneof![1..900usize, (1..130usize).prop_map(|blocks| 16 * blocks), (1..5usize).prop_map(|super_blocks| 128 * super_blocks)],
        quantization in prop::sample::select(vec![None, Some(Quantization::Q8), Some(Quantization::Q4)]),
        rows in prop_oneof![3 => 1..120usize, 1 => 185..200usize],
        precision in prop::sample::select(Precision::ALL.to_vec()),
    ) {
        let x = synthetic(rows, 2 * pairs, 0, &Device::Cpu).unwrap();
        for (alone, crowded) in levels(1).zip(levels(3)) {
            let weights = alone.load_linear(&Synthetic { precision, rows: 330, columns: 2 * pairs }, quantization).unwrap();
            let singly = (0..rows).flat_map(|row| bits(&alone.linear(&x.narrow(0, row, 1).unwrap(), &weights).unwrap()));
            prop_assert!(singly.eq(bits(&crowded.linear(&x, &weights).unwrap())), "{}", alone.level);
        }
    }
}

#[test]
fn a_nan_comes_through_every_activation() {
    let [gate, factor] =
        [[f32::NAN, 1.0], [1.0, f32::NAN]].map(|row| Tensor::new(&[row], &Device::Cpu).unwrap());
    for cpu in levels(1) {
        for activation in Activation::ALL {
            for result in [cpu.activate(&gate, activation), cpu.gated(&factor, activation)] {
                assert!(
                    f32::from_bits(bits(&result.unwrap())[0]).is_nan(),
                    "{activation:?} on {}",
                    cpu.level
                );
            }
        }
    }
}

#[test]
fn every_level_passes_the_start_up_check() {
    for cpu in caches(2) {
        let level = cpu.level;
        assert_eq!(cpu.checked().unwrap().level, level);
    }
}

#[test]
fn kernels_that_compute_wrongly_give_way_to_the_generic_ones() {
    #[derive(Clone, Copy)]
    struct SwapsPairs;
    impl isa::Isa for SwapsPairs {
        type Simd = pulp::Scalar128b;
        const TILE_ROWS: usize = 1;
        const PANEL_VECTORS: usize = 1;

        fn simd(self) -> Self::Simd {
            pulp::Scalar128b
        }

        fn split_pairs(self, pairs: isa::Pairs<Self>) -> [isa::Floats<Self>; 2] {
            let [earlier, later] = isa::Generic.split_pairs(pairs);
            [later, earlier]
        }
    }
    let broken = Cpu { level: Level::Avx512, kernels: Box::new(SwapsPairs), ..levels(1).next().unwrap() };
    assert_eq!(broken.checked().unwrap().level, Level::Generic);
}

#[test]
fn work_on_blocks_of_rows_has_the_bits_of_work_on_all_and_passes_on_an_error() {
    let [x, stream] =
        [(32, 0), (40, 1)].map(|(width, seed)| synthetic(203, width, seed, &Device::Cpu).unwrap());
    for cpu in levels(3) {
        let matrix = Synthetic { precision: Precision::Bf16, rows: 40, columns: 32 };
        let weights = cpu.load_linear(&matrix, None).unwrap();
        let work =
            |cpu: &Cpu, [x, stream]: [&Tensor; 2]| cpu.add_scaled(stream, &cpu.linear(x, &weights)?, 1.0);
        let in_blocks = cpu.by_rows([&x, &stream], 40, |cpu, parts| {
            assert!(parts[0].dim(0)? < 100);
            work(cpu, parts)
        });
        assert_eq!(bits(&in_blocks.unwrap()), bits(&work(&cpu, [&x, &stream]).unwrap()), "{}", cpu.level);
        assert!(cpu.by_rows([&x, &stream], 41, work).is_err());
    }
}

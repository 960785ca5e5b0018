use proptest::prelude::*;

use super::*;
use crate::ops::recurrence::Sample;
use crate::ops::{Portable, StateHeads};

fn state_heads() -> impl Strategy<Value = StateHeads> {
    let value_sizes = prop::sample::select(vec![1, 6, 16, 32, 40, 56, 80, 128]);
    (1..4usize, 1..3usize, 1..40usize, value_sizes, any::<bool>()).prop_map(
        |(key_heads, group, key_size, value_size, are_tiled)| StateHeads {
            key_heads,
            value_heads: key_heads * group,
            key_size,
            value_size,
            are_tiled,
        },
    )
}

/// A pool of four slots, and the operations to run on it.
struct Bench<'a, O: Ops> {
    ops: &'a O,
    sample: &'a Sample,
    states: O::States,
}

impl<'a, O: Ops> Bench<'a, O> {
    fn new(ops: &'a O, sample: &'a Sample) -> Self {
        Self { ops, sample, states: ops.new_states(&sample.parts().unwrap(), 4).unwrap() }
    }

    /// The results of all the operations, side by side.
    fn run(&mut self, input: &Tensor, runs: &[StateRun]) -> Result<Tensor> {
        let ops = self.sample.ops(input);
        let results =
            ops.iter().enumerate().map(|(part, op)| self.ops.recur(op, &mut self.states, part, runs));
        Ok(Tensor::cat(&results.collect::<Result<Vec<_>>>()?, 1)?)
    }
}

fn new_run(rows: usize, slot: SlotId) -> StateRun<'static> {
    StateRun { rows, slot, is_new: true, snapshots: &[] }
}

fn input(sample: &Sample, rows: usize, seed: u64) -> Tensor {
    synthetic(rows, sample.input_width(), seed, &Device::Cpu).unwrap()
}

proptest! {
    #![proptest_config(crate::testing::seeded(24))]

    #[test]
    fn recurrences_match_their_definitions_with_the_same_bits_in_any_chunks_and_crowd(
        heads in state_heads(),
        taps in 1..6usize,
        tokens in 1..80usize,
        chunk in prop_oneof![Just(1usize), 2..40usize],
    ) {
        let sample = Sample::new(heads, taps, &Device::Cpu).unwrap();
        let (own, other) = (input(&sample, tokens, 0), input(&sample, 2, 1));
        let defined = Bench::new(&Portable(Device::Cpu), &sample).run(&own, &[new_run(tokens, 0)]).unwrap();
        let mut by_level = Vec::new();
        for (whole, chunked) in levels(1).zip(levels(3)) {
            let expected = Bench::new(&whole, &sample).run(&own, &[new_run(tokens, 0)]).unwrap();
            let errors = (&expected - &defined).unwrap().abs().unwrap().flatten_all().unwrap();
            prop_assert!(errors.to_vec1::<f32>().unwrap().iter().all(|&error| error < 1e-4), "{}", whole.level);

            let mut bench = Bench::new(&chunked, &sample);
            // What an earlier sequence left in the slot must not show.
            bench.run(&(&other * f64::NAN).unwrap(), &[new_run(2, 1)]).unwrap();
            let pieces = (0..tokens).step_by(chunk).flat_map(|start| {
                let rows = chunk.min(tokens - start);
                let crowd = Tensor::cat(&[&other, &own.narrow(0, start, rows).unwrap(), &other], 0).unwrap();
                let runs = [new_run(2, 2), StateRun { is_new: start == 0, ..new_run(rows, 1) }, new_run(2, 0)];
                bits(&bench.run(&crowd, &runs).unwrap().narrow(0, 2, rows).unwrap())
            });
            prop_assert!(pieces.eq(bits(&expected)), "{}", whole.level);
            by_level.push((whole.level, bits(&expected)));
        }
        for (level, bits) in &by_level {
            prop_assert!(*bits == by_level[0].1, "{level}");
        }
    }

    #[test]
    fn a_sequence_goes_on_from_a_snapshot_or_a_copy_with_the_same_bits(
        heads in state_heads(),
        (rows, first, second) in (1..45usize).prop_flat_map(|rows| (Just(rows), 1..=rows, 1..=rows)),
    ) {
        let (sample, tokens) = (Sample::new(heads, 4, &Device::Cpu).unwrap(), rows + 2);
        let (own, snapshots) = (input(&sample, tokens, 0), [(first.min(second), 2), (first.max(second), 0)]);
        for cpu in levels(2) {
            let mut bench = Bench::new(&cpu, &sample);
            let expected = bench.run(&own, &[new_run(tokens, 1)]).unwrap();
            let head = bench.run(&own.narrow(0, 0, rows).unwrap(), &[StateRun { snapshots: &snapshots, ..new_run(rows, 1) }]);
            prop_assert!(bits(&head.unwrap()) == bits(&expected.narrow(0, 0, rows).unwrap()), "{}", cpu.level);
            cpu.copy_state(&mut bench.states, 1, 3).unwrap();
            for (done, slot) in snapshots.into_iter().chain([(rows, 1), (rows, 3)]) {
                let rest = |x: &Tensor| x.narrow(0, done, tokens - done).unwrap();
                let tail = bench.run(&rest(&own), &[StateRun { is_new: false, ..new_run(tokens - done, slot) }]);
                prop_assert!(bits(&tail.unwrap()) == bits(&rest(&expected)), "{}, slot {slot}", cpu.level);
            }
        }
    }
}

#[test]
fn runs_that_do_not_fit_the_pool_or_the_rows_are_errors() {
    fn check(ops: &impl Ops) {
        let heads = StateHeads { key_heads: 1, value_heads: 1, key_size: 2, value_size: 2, are_tiled: false };
        let sample = Sample::new(heads, 2, &Device::Cpu).unwrap();
        let (mut bench, input) = (Bench::new(ops, &sample), input(&sample, 3, 0));
        let with = |snapshots| vec![StateRun { snapshots, ..new_run(3, 0) }];
        for (runs, message) in [
            (vec![new_run(2, 0)], "over 2 rows"),
            (vec![new_run(3, 4)], "no state slot 4"),
            (vec![new_run(2, 1), new_run(1, 1)], "slot 1 occurs twice"),
            (with(&[(1, 0)]), "slot 0 occurs twice"),
            (with(&[(0, 1)]), "snapshots"),
            (with(&[(4, 1)]), "snapshots"),
            (with(&[(2, 1), (1, 2)]), "snapshots"),
        ] {
            let error = bench.run(&input, &runs).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
        bench.run(&input, &[new_run(3, 0)]).unwrap();
        assert!(ops.copy_state(&mut bench.states, 0, 4).is_err());
    }
    check(&Portable(Device::Cpu));
    check(&levels(1).next().unwrap());
}

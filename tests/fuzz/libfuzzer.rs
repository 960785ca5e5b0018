//! The fuzz targets under libFuzzer. `scripts/fuzz` builds and runs this.
#![no_main]
// The scripted tests use the rest of their helpers.
#![allow(dead_code)]

#[path = "../scripted/fuzzing/mod.rs"]
mod fuzzing;
#[path = "../scripted/model.rs"]
mod model;
mod mutator;
#[path = "../scripted/server.rs"]
mod server;
#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;
use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

use self::fuzzing::{TARGETS, Target};
use self::mutator::Parts;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});
static PARTS: LazyLock<Parts> = LazyLock::new(|| Parts::of(&(TARGET.seeds)()));

fn prepare() {
    // libFuzzer's hook aborts at every panic, even one in a library that we turn into a clear error.
    drop(std::panic::take_hook());
    let corpus = PathBuf::from(std::env::var("FUZZ_CORPUS").unwrap());
    for (index, seed) in (TARGET.seeds)().iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{index}")), seed).unwrap();
    }
}

fuzz_target!(init: prepare(), |input: &[u8]| {
    (TARGET.run)(input);
});

fuzz_mutator!(|input: &mut [u8], len: usize, most: usize, seed: u32| {
    match PARTS.mutate(&input[..len], seed).filter(|mutant| mutant.len() <= most) {
        Some(mutant) => {
            input[..mutant.len()].copy_from_slice(&mutant);
            mutant.len()
        }
        None => fuzzer_mutate(input, len, most),
    }
});

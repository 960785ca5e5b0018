//! Shares out rows, where each operation by itself would share out its panels.
//!
//! A thread takes a block of rows through several operations, and what passes between those stays in its
//! own cache. In return every thread reads all the weights, so this needs many rows.

use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};

use super::storage::with_values;
use super::tile::{Grid, split_evenly};
use crate::ops::Workers;

/// The rows that a thread claims at least: whole tiles on every level.
const UNIT_ROWS: usize = 12;
const BLOCK_UNITS: usize = 6;
const LEAST_ROWS_PER_THREAD: usize = 64;

/// See [`Ops::by_rows`](crate::ops::Ops::by_rows).
pub fn in_blocks<const N: usize>(
    workers: &Workers,
    inputs: [&Tensor; N],
    width: usize,
    work: impl Fn([&Tensor; N]) -> Result<Tensor> + Sync,
) -> Result<Tensor> {
    let rows = inputs[0].dim(0)?;
    if rows < LEAST_ROWS_PER_THREAD * workers.threads() {
        return work(inputs);
    }
    let mut values = Vec::<f32>::with_capacity(rows * width);
    let (out, outcome) = (Grid::new(values.as_mut_ptr(), width), Mutex::new(Ok(())));
    let block = |first: usize, count: usize| {
        let parts =
            inputs.iter().map(|input| input.narrow(0, first, count)).collect::<Result<Vec<_>, _>>()?;
        with_values(&work(std::array::from_fn(|index| &parts[index]))?, |result| {
            ensure!(result.len() == count * width, "a block of rows has a result of the wrong size");
            // SAFETY: these rows lie within the capacity, and go to one thread.
            unsafe { out.at(first, 0).copy_from_nonoverlapping(result.as_ptr(), result.len()) };
            Ok(())
        })
    };
    workers.for_ranges(rows.div_ceil(UNIT_ROWS), |claimed| {
        for units in split_evenly(claimed, BLOCK_UNITS) {
            let first = units.start * UNIT_ROWS;
            if let Err(error) = block(first, rows.min(units.end * UNIT_ROWS) - first) {
                *outcome.lock().unwrap_or_else(PoisonError::into_inner) = Err(error);
            }
        }
    });
    outcome.into_inner().unwrap_or_else(PoisonError::into_inner)?;
    // SAFETY: no block failed, so every row was written.
    unsafe { values.set_len(rows * width) };
    Ok(Tensor::from_vec(values, (rows, width), &Device::Cpu)?)
}

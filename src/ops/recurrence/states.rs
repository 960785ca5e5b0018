//! The pool of recurrent states. A *slot* holds one sequence's state, in a *part* for each operation.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor};

pub type SlotId = u32;

/// Consecutive rows of one sequence, as a recurrence sees them. No slot may occur twice in a batch.
#[derive(Clone, Copy, Debug)]
pub struct StateRun<'a> {
    pub rows: usize,
    /// The state that these rows go on from, and that they update in place.
    pub slot: SlotId,
    /// Whether the state starts from zeros, whatever the slot holds.
    pub is_new: bool,
    /// In order: a number of rows, from 1 to all of them, and a slot that gets the state after so many.
    pub snapshots: &'a [(usize, SlotId)],
}

impl StateRun<'_> {
    /// The rows up to each snapshot, with its slot, and then those after the last. Some may be empty.
    pub(in crate::ops) fn segments(&self) -> impl Iterator<Item = (Range<usize>, Option<SlotId>)> {
        let ends = self.snapshots.iter().map(|&(done, slot)| (done, Some(slot))).chain([(self.rows, None)]);
        ends.scan(0, |start, (end, slot)| Some((std::mem::replace(start, end)..end, slot)))
    }

    pub(in crate::ops) fn slots(&self) -> impl Iterator<Item = SlotId> {
        self.snapshots.iter().map(|&(_, slot)| slot).chain([self.slot])
    }
}

pub struct StateShape {
    /// The floats in each part of a slot.
    pub parts: Vec<usize>,
    pub slots: usize,
}

impl StateShape {
    pub fn check_slot(&self, slot: SlotId) -> Result<()> {
        ensure!((slot as usize) < self.slots, "there is no state slot {slot}");
        Ok(())
    }

    /// The bytes of each part of an exported state.
    pub fn split<'a>(&self, mut bytes: &'a [u8]) -> Result<Vec<&'a [u8]>> {
        let parts = self.parts.iter().map(|floats| bytes.split_off(..floats * size_of::<f32>()));
        parts.collect::<Option<_>>().filter(|_| bytes.is_empty()).context("the state is of another size")
    }

    pub(super) fn check_runs(&self, runs: &[StateRun]) -> Result<()> {
        let mut seen = HashSet::new();
        for run in runs {
            ensure!(
                run.segments().all(|(rows, _)| rows.start <= rows.end && rows.end > 0),
                "a run of {} rows cannot have the snapshots {:?}",
                run.rows,
                run.snapshots
            );
            for slot in run.slots() {
                self.check_slot(slot)?;
                ensure!(seen.insert(slot), "state slot {slot} occurs twice in a batch");
            }
        }
        Ok(())
    }
}

/// The pool of the portable operations, on any device.
pub struct TensorStates {
    pub(super) shape: StateShape,
    /// By slot and part. A tensor is replaced and never changed, so copies can share it.
    tensors: HashMap<(SlotId, usize), Tensor>,
}

impl TensorStates {
    pub fn new(parts: &[usize], slots: usize) -> Self {
        Self { shape: StateShape { parts: parts.to_vec(), slots }, tensors: HashMap::new() }
    }

    pub fn copy(&mut self, from: SlotId, to: SlotId) -> Result<()> {
        self.shape.check_slot(to)?;
        for part in 0..self.shape.parts.len() {
            self.tensors.insert((to, part), self.get(from, part)?);
        }
        Ok(())
    }

    pub fn export(&self, slot: SlotId) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for part in 0..self.shape.parts.len() {
            let floats: Vec<f32> = self.get(slot, part)?.flatten_all()?.to_vec1()?;
            bytes.extend_from_slice(bytemuck::cast_slice(&floats));
        }
        Ok(bytes)
    }

    pub fn import(&mut self, slot: SlotId, bytes: &[u8], device: &Device) -> Result<()> {
        self.shape.check_slot(slot)?;
        for (part, bytes) in self.shape.split(bytes)?.into_iter().enumerate() {
            let floats = bytes.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes));
            self.tensors.insert((slot, part), Tensor::from_iter(floats, device)?);
        }
        Ok(())
    }

    fn get(&self, slot: SlotId, part: usize) -> Result<Tensor> {
        self.tensors.get(&(slot, part)).cloned().context("a state was read before it was written")
    }

    /// Has `step` turn each stretch of rows into their results, and replace the state.
    pub(super) fn advance(
        &mut self,
        part: usize,
        runs: &[StateRun],
        device: &Device,
        step: impl Fn(Range<usize>, &mut Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (mut results, mut first_row) = (Vec::new(), 0);
        for run in runs {
            let mut state = match run.is_new {
                true => Tensor::zeros(self.shape.parts[part], DType::F32, device)?,
                false => self.get(run.slot, part)?,
            };
            for (rows, snapshot) in run.segments() {
                if !rows.is_empty() {
                    results.push(step(first_row + rows.start..first_row + rows.end, &mut state)?);
                }
                self.tensors.insert((snapshot.unwrap_or(run.slot), part), state.clone());
            }
            first_row += run.rows;
        }
        Ok(Tensor::cat(&results, 0)?.contiguous()?)
    }
}

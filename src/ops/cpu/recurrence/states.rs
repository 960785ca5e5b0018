//! The pool of states, and how a batch's work on one of its parts is shared out.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};

use crate::ops::cache_line::CACHE_LINE;
use crate::ops::cpu::memory::Buffer;
use crate::ops::recurrence::StateShape;
use crate::ops::{SlotId, StateRun, Workers};

pub struct States {
    pub(super) shape: StateShape,
    /// Where each part starts within a slot, in floats. Each is aligned to a cache line.
    starts: Vec<usize>,
    slot_floats: usize,
    buffer: Buffer,
}

impl States {
    pub fn new(parts: &[usize], slots: usize) -> Result<Self> {
        const TOO_LARGE: &str = "the recurrent states are too large";
        let (mut starts, mut slot_floats) = (Vec::new(), 0usize);
        for floats in parts {
            starts.push(slot_floats);
            let padded = floats.checked_next_multiple_of(CACHE_LINE / size_of::<f32>());
            slot_floats = padded.and_then(|padded| slot_floats.checked_add(padded)).context(TOO_LARGE)?;
        }
        let bytes = slot_floats.checked_mul(slots).and_then(|floats| floats.checked_mul(size_of::<f32>()));
        let buffer = Buffer::new(bytes.context(TOO_LARGE)?)?;
        Ok(Self { shape: StateShape { parts: parts.to_vec(), slots }, starts, slot_floats, buffer })
    }

    pub fn copy(&mut self, from: SlotId, to: SlotId) -> Result<()> {
        self.shape.check_slot(from)?;
        self.shape.check_slot(to)?;
        let [from, to] = [from, to].map(|slot| slot as usize * self.slot_floats);
        self.buffer.as_mut_slice::<f32>().copy_within(from..from + self.slot_floats, to);
        Ok(())
    }

    pub fn export(&self, slot: SlotId) -> Result<Vec<u8>> {
        self.shape.check_slot(slot)?;
        let floats = &self.buffer.as_slice::<f32>()[slot as usize * self.slot_floats..];
        let parts = self.starts.iter().zip(&self.shape.parts).map(|(&start, &len)| &floats[start..][..len]);
        Ok(Vec::from_iter(parts.map(bytemuck::cast_slice::<_, u8>)).concat())
    }

    pub fn import(&mut self, slot: SlotId, bytes: &[u8]) -> Result<()> {
        self.shape.check_slot(slot)?;
        let floats = &mut self.buffer.as_mut_slice::<f32>()[slot as usize * self.slot_floats..];
        for (&start, part) in self.starts.iter().zip(self.shape.split(bytes)?) {
            bytemuck::cast_slice_mut(&mut floats[start..])[..part.len()].copy_from_slice(part);
        }
        Ok(())
    }

    /// For runs that have been checked, and a result of `width` columns.
    pub(super) fn pass<'a>(
        &'a mut self,
        workers: &'a Workers,
        part: usize,
        runs: &'a [StateRun],
        width: usize,
    ) -> Pass<'a> {
        let floats = self.shape.parts[part];
        let (mut parts, mut rest, mut passed) = (HashMap::new(), self.buffer.as_mut_slice::<f32>(), 0);
        for slot in BTreeSet::from_iter(runs.iter().flat_map(StateRun::slots)) {
            let (start, own);
            start = slot as usize * self.slot_floats + self.starts[part];
            (own, rest) = rest[start - passed..].split_at_mut(floats);
            parts.insert(slot, own);
            passed = start + floats;
        }
        Pass { workers, runs, width, depth: floats / width, parts }
    }
}

/// One operation's way through a batch.
pub(super) struct Pass<'a> {
    workers: &'a Workers,
    runs: &'a [StateRun<'a>],
    width: usize,
    /// The floats of state for each column.
    depth: usize,
    /// For each slot of the batch, what no strip has yet taken of the operation's part.
    parts: HashMap<SlotId, &'a mut [f32]>,
}

/// Some columns of some consecutive rows of one sequence.
pub(super) struct Strip<'a, 'b> {
    pub first_row: usize,
    pub first_column: usize,
    /// That of these columns, laid out as the kernel likes.
    pub state: &'a mut [f32],
    /// These columns of each row of the result, which start as zeros.
    pub out: &'a mut [&'b mut [f32]],
}

impl Pass<'_> {
    /// The result, of which `kernel` computes strips of up to `strip_width` columns.
    pub fn for_strips(&mut self, strip_width: usize, kernel: impl Fn(Strip) + Sync) -> Vec<f32> {
        let mut result = vec![0.0; self.runs.iter().map(|run| run.rows).sum::<usize>() * self.width];
        let (mut items, mut rows, mut first_row) = (Vec::new(), result.chunks_exact_mut(self.width), 0);
        for run in self.runs {
            let mut pieces =
                Vec::from_iter(rows.by_ref().take(run.rows).map(|row| row.chunks_mut(strip_width)));
            for first_column in (0..self.width).step_by(strip_width) {
                let floats = self.depth * strip_width.min(self.width - first_column);
                let states =
                    run.slots().filter_map(|slot| self.parts.get_mut(&slot)?.split_off_mut(..floats));
                let out = pieces.iter_mut().filter_map(Iterator::next);
                items.push((run, first_row, first_column, Vec::from_iter(states), Vec::from_iter(out)));
            }
            first_row += run.rows;
        }
        self.workers.for_each(items, |(run, first_row, first_column, mut states, mut out)| {
            let Some((state, snapshots)) = states.split_last_mut() else { return };
            if run.is_new {
                state.fill(0.0);
            }
            for (index, (rows, _)) in run.segments().enumerate() {
                if !rows.is_empty() {
                    kernel(Strip {
                        first_row: first_row + rows.start,
                        first_column,
                        state,
                        out: &mut out[rows],
                    });
                }
                if let Some(snapshot) = snapshots.get_mut(index) {
                    snapshot.copy_from_slice(state);
                }
            }
        });
        result
    }
}

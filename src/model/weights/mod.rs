//! The tensors of a checkpoint, whatever the format of its files.
//!
//! The files are read, not mapped: mapped pages would count as our memory beside their repacked
//! copy, and a file that shrinks under a map kills the process.

mod checksums;
mod experts;
mod gguf;
mod safetensors;
mod stack;
mod stored;
#[cfg(test)]
mod tests;
mod torch;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use self::checksums::Checksums;
pub use self::stack::Stack;
use self::stored::Stored;
use super::file::{ensure_fetched, read_at};
use super::folder::Folder;

/// The modules that guess further tokens, which no family runs.
const DRAFT_HEADS: [&str; 1] = ["mtp"];
/// The modules that encode images or sound.
const TOWERS: [&str; 7] = [
    "visual",
    "vision_tower",
    "vision_model",
    "audio_tower",
    "embed_vision",
    "embed_audio",
    "multi_modal_projector",
];

pub struct Weights {
    tensors: HashMap<String, Stored>,
    checksums: Checksums,
    /// Whether the portable kernels are to read each matrix at each use, and not hold it.
    pub stay_in_files: bool,
    /// See [`Matrix::may_be_rounded`](crate::ops::Matrix::may_be_rounded).
    pub may_be_rounded: bool,
}

impl Weights {
    pub fn open(folder: &Folder) -> Result<Self> {
        if let Some(gguf) = folder.gguf() {
            return Ok(Self {
                tensors: gguf::list(gguf)?.into_iter().collect(),
                checksums: Checksums::default(),
                stay_in_files: false,
                may_be_rounded: false,
            });
        }
        let mut tensors = HashMap::new();
        for name in folder.weight_files()? {
            ensure!(folder.has(&name), folder.lacks(&name));
            let path = folder.path(&name);
            let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
            match list(&name, &Arc::new(file)) {
                Ok(listed) => tensors.extend(listed),
                Err(error) => {
                    // In the hub's cache the name is a link, and it is the target that must go.
                    let target = path.canonicalize().unwrap_or(path);
                    bail!("{name} {error:#}; delete {} and download it again", target.display());
                }
            }
        }
        tensors.retain(|name, _| !is_under(name, &DRAFT_HEADS));
        experts::split(&mut tensors)?;
        Ok(Self { tensors, checksums: Checksums::default(), stay_in_files: false, may_be_rounded: false })
    }

    /// For a model that is loaded for text alone: forgets its towers, so that they count in no size.
    pub fn without_towers(mut self) -> Self {
        self.tensors.retain(|name, _| !is_under(name, &TOWERS));
        self
    }

    /// With the first part of each pair replaced by the second, in every name.
    pub fn respelled(self, pairs: &[(&str, &str)]) -> Self {
        let respell = |name: String| pairs.iter().fold(name, |name, (from, to)| name.replace(from, to));
        let tensors = self.tensors.into_iter().map(|(name, tensor)| (respell(name), tensor)).collect();
        Self { tensors, ..self }
    }

    /// A hash of all the weights that have been read.
    pub fn digest(&self) -> blake3::Hash {
        self.checksums.digest()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes_under("")
    }

    /// Of the tensors whose names start with `prefix`.
    pub fn bytes_under(&self, prefix: &str) -> u64 {
        let tensors = self.tensors.iter().filter(|(name, _)| name.starts_with(prefix));
        tensors.map(|(_, tensor)| tensor.loaded_bytes()).fold(0, u64::saturating_add)
    }

    /// The first dimension of a tensor, if there is one of that name.
    pub fn rows_of(&self, name: &str) -> Option<usize> {
        self.tensors.get(name)?.shape.first().copied()
    }

    /// Whether the file holds quantized tensors.
    pub fn has_blocks(&self) -> bool {
        self.tensors.values().any(|tensor| tensor.conversion.blocks.is_some())
    }

    /// The names of the tensors' types, from the one that holds the most weights down.
    pub fn types(&self) -> Vec<String> {
        let mut totals = BTreeMap::<String, u64>::new();
        for tensor in self.tensors.values() {
            let total = totals.entry(tensor.type_name()).or_default();
            *total = total.saturating_add(tensor.elements());
        }
        let mut totals = Vec::from_iter(totals);
        totals.sort_by_key(|&(_, total)| Reverse(total));
        totals.into_iter().map(|(name, _)| name).collect()
    }

    pub fn elements(&self) -> u64 {
        self.tensors.values().map(Stored::elements).fold(0, u64::saturating_add)
    }

    /// What this checkpoint has in front of `name`, such as `model.`, `transformer.` or nothing.
    pub fn prefix_of(&self, name: &str) -> Option<&str> {
        let prefixes = self.tensors.keys().filter_map(|whole| whole.strip_suffix(name));
        prefixes
            .filter(|prefix| prefix.is_empty() || prefix.ends_with('.'))
            .min_by_key(|&prefix| (prefix.len(), prefix))
    }

    /// Tensors of these names and shapes, one below the other. A vector counts as a column, and
    /// the dimensions after the first as one.
    pub fn stack(&self, tensors: &[(String, Vec<usize>)]) -> Result<Stack> {
        let pieces = tensors.iter().map(|(name, shape)| self.pieces(name, shape));
        let pieces = pieces.collect::<Result<Vec<_>>>()?.into_iter().flatten();
        Stack::new(
            &self.checksums,
            (self.stay_in_files, self.may_be_rounded),
            pieces.map(|(name, stored)| Ok((name, stored.clone()))),
        )
    }

    /// As [`Weights::stack`], of matrices that are stored with their columns as rows.
    pub fn stack_transposed(&self, tensors: &[(String, Vec<usize>)]) -> Result<Stack> {
        Stack::new(
            &self.checksums,
            (self.stay_in_files, self.may_be_rounded),
            tensors.iter().map(|(name, shape)| {
                let stored = self.get(name, &Vec::from_iter(shape.iter().rev().copied()))?;
                ensure!(
                    stored.conversion.blocks.is_none(),
                    "tensor {name} cannot be both quantized and transposed"
                );
                let strides = Some(stored.strides().into_iter().rev().collect());
                Ok((name.as_str(), Stored { shape: shape.clone(), strides, ..stored.clone() }))
            }),
        )
    }

    /// A tensor, or the pieces `module#0.weight`, `module#1.weight` and so on that GGUF has cut it into.
    fn pieces<'a>(&'a self, name: &'a str, shape: &[usize]) -> Result<Vec<(&'a str, &'a Stored)>> {
        let (module, ending) = name.rsplit_once('.').unwrap_or_default();
        let numbered =
            (0..).map_while(|piece| self.tensors.get_key_value(&format!("{module}#{piece}.{ending}")));
        let pieces = Vec::from_iter(numbered.map(|(name, stored)| (name.as_str(), stored)));
        if pieces.is_empty() {
            return Ok(vec![(name, self.get(name, shape)?)]);
        }
        let rows = pieces.iter().try_fold(0usize, |rows, (_, piece)| {
            let (own_rows, rest) = piece.shape.split_first()?;
            rows.checked_add(*own_rows).filter(|_| shape.get(1..) == Some(rest))
        });
        let fit = rows.is_some() && rows.as_ref() == shape.first();
        ensure!(fit, "the pieces of tensor {name} do not make up its shape {shape:?}; the file is broken");
        Ok(pieces)
    }

    fn get(&self, name: &str, shape: &[usize]) -> Result<&Stored> {
        let tensor = self.tensors.get(name).with_context(|| {
            format!("the weights have no tensor {name}; check that they and config.json are of one model")
        })?;
        ensure!(
            tensor.shape == shape,
            "tensor {name} has shape {:?} where config.json implies {shape:?}; check that they are of one model",
            tensor.shape
        );
        Ok(tensor)
    }
}

fn is_under(name: &str, modules: &[&str]) -> bool {
    name.split('.').any(|module| modules.contains(&module))
}

/// The tensors of a file. Here and in each format, errors complete the sentence "The file …".
fn list(name: &str, file: &Arc<File>) -> Result<Vec<(String, Stored)>> {
    ensure_fetched(&read_at(file, 0, 8)?)?;
    if name.ends_with(".bin") { torch::list(file) } else { safetensors::list(file) }
}

/// Whether the file has a header that can be read, and is as long as that says.
pub fn is_readable(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| list(&path.to_string_lossy(), &Arc::new(file)).is_ok())
}

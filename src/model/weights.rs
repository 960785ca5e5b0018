//! Tensors in safetensors files.
//!
//! The files are read, not mapped: mapped pages would count as our memory beside their repacked
//! copy, and a file that shrinks under a map kills the process.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::folder::Folder;
use crate::ops::{Matrix, Precision};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub struct Weights {
    tensors: HashMap<String, Stored>,
}

struct Stored {
    file: Arc<File>,
    bytes: Range<u64>,
    dtype: Dtype,
    shape: Vec<usize>,
}

impl Weights {
    pub fn open(folder: &Folder) -> Result<Self> {
        let mut tensors = HashMap::new();
        for name in folder.weight_files()? {
            ensure!(folder.has(&name), folder.lacks(&name));
            let path = folder.path(&name);
            let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
            match read_header(&Arc::new(file)) {
                Ok(listed) => tensors.extend(listed),
                Err(error) => {
                    // In the hub's cache the name is a link, and it is the target that must go.
                    let target = path.canonicalize().unwrap_or(path);
                    bail!("{name} {error:#}; delete {} and download it again", target.display());
                }
            }
        }
        Ok(Self { tensors })
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub fn bytes(&self) -> u64 {
        self.tensors.values().map(|tensor| tensor.bytes.end - tensor.bytes.start).sum()
    }

    /// Tensors of these names and shapes, one below the other. A vector counts as a column.
    pub fn stack(&self, parts: &[(String, Vec<usize>)]) -> Result<Stack<'_>> {
        let parts = parts
            .iter()
            .map(|(name, shape)| Ok((name, self.get(name, shape)?)))
            .collect::<Result<Vec<_>>>()?;
        let &(first_name, first) = parts.first().context("a layer has no tensors")?;
        let precision = match first.dtype {
            Dtype::BF16 => Precision::Bf16,
            Dtype::F16 => Precision::F16,
            Dtype::F32 => Precision::F32,
            other => bail!("tensor {first_name} is stored as {other}; use a checkpoint in bf16, f16 or f32"),
        };
        if let Some((name, _)) = parts.iter().find(|(_, part)| part.dtype != first.dtype) {
            bail!("tensors {first_name} and {name} differ in type; save the checkpoint in one type");
        }
        let columns = first.shape.get(1).copied().unwrap_or(1);
        Ok(Stack { precision, columns, parts: parts.into_iter().map(|(_, part)| part).collect() })
    }

    fn get(&self, name: &str, shape: &[usize]) -> Result<&Stored> {
        let Some(tensor) = self.tensors.get(name) else {
            let ending = name.strip_prefix("model.").unwrap_or(name);
            match self.tensors.keys().filter(|other| other.ends_with(ending)).min() {
                Some(other) => {
                    bail!("the weights have {other} in place of {name}; save the model with its usual names")
                }
                None => bail!(
                    "the weights have no tensor {name}; check that they and config.json are of one model"
                ),
            }
        };
        ensure!(
            tensor.shape == shape,
            "tensor {name} has shape {:?} where config.json implies {shape:?}; check that they are of one model",
            tensor.shape
        );
        Ok(tensor)
    }
}

/// Errors complete the sentence "The file …".
fn read_header(file: &Arc<File>) -> Result<Vec<(String, Stored)>> {
    let size = file.metadata().context("cannot be read")?.len();
    let ensure_holds = |needed: u64| {
        ensure!(size >= needed, "is cut off: it has {size} of at least {needed} bytes");
        Ok(())
    };
    let mut start = [0; 8];
    ensure_holds(8)?;
    file.read_exact_at(&mut start, 0).context("cannot be read")?;
    ensure!(&start != b"version ", "is a Git LFS pointer, not the weights (`git lfs pull` fetches them)");
    let header_len = u64::from_le_bytes(start);
    ensure!(header_len <= MAX_HEADER_BYTES, "is not a safetensors file");
    let data = 8 + header_len;
    ensure_holds(data)?;
    let mut header = vec![0; header_len as usize];
    file.read_exact_at(&mut header, 8).context("cannot be read")?;
    let metadata: Metadata = serde_json::from_slice(&header).context("has a broken header")?;
    ensure_holds(data.saturating_add(metadata.data_len() as u64))?;
    let tensors = metadata.tensors().into_iter().map(|(name, info)| {
        let bytes = data + info.data_offsets.0 as u64..data + info.data_offsets.1 as u64;
        (name, Stored { file: Arc::clone(file), bytes, dtype: info.dtype, shape: info.shape.clone() })
    });
    Ok(tensors.collect())
}

pub struct Stack<'a> {
    precision: Precision,
    columns: usize,
    parts: Vec<&'a Stored>,
}

impl Matrix for Stack<'_> {
    fn precision(&self) -> Precision {
        self.precision
    }

    fn shape(&self) -> (usize, usize) {
        (self.parts.iter().map(|part| part.shape[0]).sum(), self.columns)
    }

    fn read(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        let row_bytes = self.columns * self.precision.bytes();
        let mut top = 0;
        for part in &self.parts {
            let overlap = rows.start.max(top)..rows.end.min(top + part.shape[0]);
            if !overlap.is_empty() {
                let target =
                    &mut bytes[(overlap.start - rows.start) * row_bytes..][..overlap.len() * row_bytes];
                let offset = part.bytes.start + ((overlap.start - top) * row_bytes) as u64;
                part.file.read_exact_at(target, offset).context("cannot read the weights")?;
            }
            top += part.shape[0];
        }
        Ok(())
    }
}

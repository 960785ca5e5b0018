//! The start of a GGUF file: its metadata, and where its tensors lie.

use std::fs::File;
use std::io::BufReader;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::quantized::GgmlDType;
use candle_core::quantized::gguf_file::{self, Content, TensorInfo};
use serde_json::{Map, Value};

use crate::model::file::{ensure_fetched, ensure_holds, size_of_file};

/// A file's metadata. What is missing or of another type reads as null.
pub struct Keys(pub Map<String, Value>);

impl Keys {
    pub fn get(&self, key: &str) -> &Value {
        self.0.get(key).unwrap_or(&Value::Null)
    }
}

pub struct Tensor {
    pub file: Arc<File>,
    pub bytes: Range<u64>,
    pub kind: GgmlDType,
    /// Outermost first, as in PyTorch.
    pub shape: Vec<usize>,
}

/// Errors complete the sentence "The file …".
pub fn read(file: &Arc<File>) -> Result<(Keys, Vec<(String, Tensor)>)> {
    let size = size_of_file(file)?;
    let mut start = [0; 8];
    file.read_exact_at(&mut start, 0).map_err(|_| anyhow!("is cut off: it has only {size} bytes"))?;
    ensure_fetched(&start)?;
    ensure!(start.starts_with(b"GGUF"), "is not a GGUF file; give one, or a model's folder");
    // candle divides by the file's alignment, which may be zero.
    let content = std::panic::catch_unwind(|| Content::read(&mut BufReader::new(&**file)));
    let content = content.map_err(|_| anyhow!("has a broken header"))?.map_err(explain)?;

    let mut tensors = Vec::new();
    for (name, info) in &content.tensor_infos {
        let bytes = extent(info, content.tensor_data_offset);
        let bytes =
            bytes.with_context(|| format!("has a broken header: tensor {name:?} has an impossible size"))?;
        ensure_holds(file, bytes.end)?;
        let (kind, shape) = (info.ggml_dtype, info.shape.dims().to_vec());
        tensors.push((name.clone(), Tensor { file: Arc::clone(file), bytes, kind, shape }));
    }
    Ok((Keys(content.metadata.into_iter().map(|(key, value)| (key, to_json(value))).collect()), tensors))
}

fn explain(error: candle_core::Error) -> anyhow::Error {
    let error = error.to_string();
    let error = error.lines().next().unwrap_or_default();
    match error.strip_prefix("unknown dtype for tensor ") {
        Some(number) => anyhow!(
            "has tensors of GGML type {number} (an IQ, TQ or MXFP type), which cannot be read; choose its Q4_K_M or Q8_0"
        ),
        None if error.contains("remaining") || error.contains("fill whole buffer") => {
            anyhow!("is cut off, or has a broken header ({error})")
        }
        None => anyhow!("has a broken header ({error})"),
    }
}

fn extent(info: &TensorInfo, data: u64) -> Option<Range<u64>> {
    let (kind, shape) = (info.ggml_dtype, info.shape.dims());
    shape.last().filter(|columns| columns.is_multiple_of(kind.block_size()))?;
    let elements = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size))?;
    let (start, len) =
        (data.checked_add(info.offset)?, (elements / kind.block_size()).checked_mul(kind.type_size())?);
    Some(start..start.checked_add(len as u64)?).filter(|_| len > 0)
}

fn to_json(value: gguf_file::Value) -> Value {
    use gguf_file::Value::*;
    match value {
        U8(number) => number.into(),
        I8(number) => number.into(),
        U16(number) => number.into(),
        I16(number) => number.into(),
        U32(number) => number.into(),
        I32(number) => number.into(),
        U64(number) => number.into(),
        I64(number) => number.into(),
        F32(number) => number.into(),
        F64(number) => number.into(),
        Bool(flag) => flag.into(),
        String(text) => text.into(),
        Array(items) => items.into_iter().map(to_json).collect(),
    }
}

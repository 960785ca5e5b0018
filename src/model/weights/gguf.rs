//! The tensors of a GGUF file under their Hugging Face names, and what conversion did to them.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::stored::{Conversion, MAX_TENSORS, Stored};
use crate::model::gguf::{Gguf, Metadata, Tensor, TensorType};
use crate::model::settings::MAX_COUNT;
use crate::ops::Precision;

pub fn list(gguf: &Gguf) -> Result<Vec<(String, Stored)>> {
    let (metadata, mut listed) = (gguf.metadata()?, Vec::new());
    for (own_name, tensor) in &gguf.tensors {
        let in_layer = own_name.strip_prefix("blk.").and_then(|rest| rest.split_once('.'));
        let in_layer = in_layer.and_then(|(layer, name)| Some((layer.parse::<usize>().ok()?, name)));
        let (layer, short_name) = in_layer.map_or((None, &**own_name), |(layer, name)| (Some(layer), name));
        if layer.is_some_and(|layer| layer >= metadata.layers) {
            continue;
        }
        let broken = || {
            let Tensor { shape, kind, .. } = tensor;
            format!(
                "tensor {own_name:?} cannot be of shape {shape:?} and type {kind}; the GGUF file is broken"
            )
        };
        for (part, rows) in parts(&metadata, layer, short_name, &tensor.shape).with_context(broken)? {
            let Some(name) = gguf.architecture.rename(&part) else {
                // Other tensors outside the layers are settings, or an image encoder's.
                let module = part.rsplit_once('.').and_then(|(module, _)| gguf.architecture.rename(module));
                let is_harmless = !own_name.starts_with("blk.") && module.is_none();
                ensure!(is_harmless, "tensor {own_name:?} is for a feature that is not supported");
                continue;
            };
            let prefix =
                layer.map(|layer| format!("{}.{layer}.", gguf.architecture.layers)).unwrap_or_default();
            for (name, stored) in by_expert(&name, whole(tensor)).with_context(broken)? {
                let stored = rows.clone().map_or(stored.clone(), |rows| stored.rows(rows));
                let stored = as_published(gguf, &metadata, &name, stored).with_context(broken)?;
                listed.push((format!("{prefix}{name}"), stored));
            }
            ensure!(
                listed.len() < MAX_TENSORS,
                "the GGUF file has more than {MAX_TENSORS} tensors and experts"
            );
        }
    }
    Ok(listed)
}

fn whole(tensor: &Tensor) -> Stored {
    let (precision, blocks) = match tensor.kind {
        TensorType::Floats(precision) => (precision, None),
        TensorType::Blocks(kind) => (Precision::F32, Some(kind)),
    };
    Stored {
        file: Arc::clone(&tensor.file),
        bytes: tensor.bytes.clone(),
        precision: Ok(precision),
        shape: tensor.shape.clone(),
        strides: None,
        scales: None,
        conversion: Conversion { blocks, ..Conversion::default() },
    }
}

/// A name in GGUF, and its rows of a fused tensor.
type Part = (String, Option<Range<usize>>);

/// The tensors that conversion fused into this one, or else itself.
fn parts(metadata: &Metadata, layer: Option<usize>, name: &str, shape: &[usize]) -> Option<Vec<Part>> {
    let (module, ending) = name.rsplit_once('.').unwrap_or_default();
    let part = |module: &str, rows| (format!("{module}.{ending}"), Some(rows));
    match (layer, module) {
        // Gated DeltaNet's input projection has this name too.
        (Some(layer), "attn_qkv") if !metadata.layer_has(layer, "ssm_a") => {
            let (rows, keys) = (*shape.first()?, key_rows(metadata, layer)?);
            let queries =
                rows.checked_sub(keys.checked_mul(2)?).filter(|&queries| queries > 0 && keys > 0)?;
            let values = queries + keys;
            Some(vec![
                part("attn_q", 0..queries),
                part("attn_k", queries..values),
                part("attn_v", values..rows),
            ])
        }
        (Some(_), "ffn_gate_up_exps") => {
            let rows = *shape.get(1).filter(|rows| rows.is_multiple_of(2))?;
            Some(vec![part("ffn_gate_exps", 0..rows / 2), part("ffn_up_exps", rows / 2..rows)])
        }
        _ => Some(vec![(name.to_owned(), None)]),
    }
}

/// The width of a layer's keys. The size of a head may differ by layer, and the output projection shows it.
fn key_rows(metadata: &Metadata, layer: usize) -> Option<usize> {
    let heads = metadata.of_layer("attention.head_count", layer).ok()? as usize;
    let key_heads = metadata.of_layer("attention.head_count_kv", layer).map_or(heads, |count| count as usize);
    let output = metadata.tensor(&format!("blk.{layer}.attn_output.weight"))?;
    output.shape.last()?.checked_div(heads)?.checked_mul(key_heads)
}

/// Each expert's share of a tensor whose name has a star for its number, or else the whole.
fn by_expert(name: &str, stored: Stored) -> Option<Vec<(String, Stored)>> {
    if !name.contains('*') {
        return Some(vec![(name.to_owned(), stored)]);
    }
    let (&experts, shape) = stored.shape.split_first()?;
    let share = |expert: usize| {
        let stored = Stored { shape: shape.to_vec(), ..stored.rows(expert..expert + 1) };
        (name.replace('*', &expert.to_string()), stored)
    };
    (experts <= MAX_COUNT && !shape.is_empty()).then(|| (0..experts).map(share).collect())
}

/// Gives a tensor the shape and the values that it had under this name, if it can have had them.
fn as_published(gguf: &Gguf, metadata: &Metadata, name: &str, mut stored: Stored) -> Option<Stored> {
    let is = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let elements = stored.elements() as usize;
    let shape = match stored.shape[..] {
        [channels, taps] if is(&["conv1d.weight", "conv.conv.weight"]) => vec![channels, 1, taps],
        [_, _] if is(&[".A_log", ".D", "norm.weight"]) => vec![elements],
        [_] if is(&[
            "shared_expert_gate.weight",
            "type_embeddings.weight",
            "classifier.weight",
            "score.weight",
        ]) =>
        {
            vec![1, elements]
        }
        _ => stored.shape.clone(),
    };
    let is_rotated = name.contains(".q_proj.") || name.contains(".k_proj.");
    let head = metadata.head_size().filter(|_| is_rotated && gguf.architecture.interleaves_heads);
    let conversion = Conversion {
        blocks: stored.conversion.blocks,
        interleaved_head: head.map(|size| size as usize),
        is_raised_by_one: (gguf.architecture.is_raised_by_one)(name),
        is_negated_exponential: is(&[".A_log"]),
    };

    let rows = *shape.first()?;
    let is_plain_f32 = conversion.blocks.is_none() && stored.precision == Ok(Precision::F32);
    let is_sound =
        conversion.interleaved_head.is_none_or(|size| size.is_multiple_of(2) && rows.is_multiple_of(size))
            && (is_plain_f32 || !(conversion.is_raised_by_one || conversion.is_negated_exponential))
            && (conversion.blocks.is_none() || shape.len() > 1 && shape == stored.shape);
    (stored.shape, stored.conversion) = (shape, conversion);
    is_sound.then_some(stored)
}

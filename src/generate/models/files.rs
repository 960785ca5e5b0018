//! Opens a model's real files.

use std::sync::Arc;

use anyhow::Result;

use super::facts::Facts;
use super::options::{Opened, Reach};
use super::served::Served;
use crate::generate::loaded::{LoadedModel, ModelOptions, Speculate};
use crate::generate::retrieval::{RetrievalModel, Signs};
use crate::generate::task::ModelTask;
use crate::model::{self, Folder, Footprint, Workers};

/// A tokenizer with its tables for grammars, and a step's activations and logits. The allocator takes seconds to
/// return those of an unloaded model, and meanwhile the next one has its own, so this is twice their size.
const WORKING_BYTES: u64 = 192 << 20;

pub fn open_files(options: &ModelOptions, reach: Reach) -> Result<Opened> {
    let folder = locate(&options.source, reach)?;
    let signs = Signs::read(&folder, &options.source)?;
    let (task, weights) = (signs.task(), options.weights.limited(signs.max_tokens));
    let generates = task == ModelTask::Generate;
    let Footprint {
        architecture,
        format,
        weight_type,
        parameters,
        file_bytes,
        modified,
        context_len,
        hidden_size,
        sees_images,
        mut bytes,
    } = Footprint::read(&folder, &weights, !generates)?;
    if generates && let Speculate::DraftModel(draft) = &options.speculate {
        bytes = bytes.saturating_add(Footprint::read(&locate(draft, reach)?, &weights, false)?.bytes);
    }
    let facts = Facts {
        task,
        architecture,
        format,
        weight_type,
        parameters,
        file_bytes,
        modified,
        context_len,
        hidden_size,
        sees_images,
        weight_bytes: bytes.saturating_add(WORKING_BYTES),
    };
    Ok(Opened { folder, facts, load: Box::new(if generates { load } else { load_retrieval }) })
}

fn locate(source: &str, reach: Reach) -> Result<Folder> {
    match reach == Reach::Hub || reach == Reach::Disk && std::path::Path::new(source).exists() {
        true => model::locate(source),
        false => model::find_cached(source)?.folder(),
    }
}

fn load(options: &ModelOptions, folder: &Folder, workers: &Arc<Workers>) -> Result<Served> {
    let model =
        LoadedModel::assemble(options, folder, workers, |weights| model::load(folder, weights, workers));
    Ok(Served::Generating(Arc::new(model?)))
}

fn load_retrieval(options: &ModelOptions, folder: &Folder, workers: &Arc<Workers>) -> Result<Served> {
    Ok(Served::Retrieval(Arc::new(RetrievalModel::load(options, folder, workers)?)))
}

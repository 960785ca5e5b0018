//! Puts a model, its text files and an engine together into the service that the routes use.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use super::flags::{ServeFlags, Speculate};
use super::metadata::{Metadata, read_tokenizer};
use crate::api::{Connector, Metrics, Queue, Service};
use crate::chat::tools::ToolFormat;
use crate::chat::{ChatFormat, TemplateSources};
use crate::engine::{Engine, Limits, Speculation, Stepper};
use crate::grammar::Compiler;
use crate::model::{self, Folder, LoadOptions, Model, Workers};
use crate::sampling::Registry;
use crate::text::Tokenizer;

pub fn load(flags: &ServeFlags, registry: Registry) -> Result<Service> {
    let folder = model::locate(&flags.model)?;
    assemble(flags, &folder, registry, |options, workers| model::load(&folder, options, workers))
}

/// The service for the text files of `folder` and the model that `load` gives.
pub fn assemble(
    flags: &ServeFlags,
    folder: &Folder,
    registry: Registry,
    load: impl FnOnce(&LoadOptions, &Arc<Workers>) -> Result<Box<dyn Model>>,
) -> Result<Service> {
    let own_template = flags.chat_template.as_deref().map(read_template).transpose()?;
    let workers = flags.load.device.start_workers()?;
    // The tokenizer is parsed while the weights load, unless they need it first.
    let mut parsed = None;
    let options = flags.load.load_options(|| Ok(&*parsed.insert(read_tokenizer(folder)?)))?;
    let (model, metadata) = std::thread::scope(|scope| {
        let metadata =
            scope.spawn(|| Metadata::read(folder, parsed.map_or_else(|| read_tokenizer(folder), Ok)?));
        (load(&options, &workers), metadata.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let (model, Metadata { tokenizer, eos, mut templates, defaults }) = (model?, metadata?);
    if own_template.is_some() {
        templates = TemplateSources { default: own_template, tool_use: None, ..templates };
    }
    let tool_format = match &flags.tool_call_parser {
        Some(name) => ToolFormat::by_name(name, &tokenizer),
        None => templates.tool_use.as_deref().or(templates.default.as_deref()).and_then(ToolFormat::detect),
    };
    let chat = ChatFormat::new(templates, &tokenizer, flags.trust_message_tokens).map_err(|error| {
        anyhow!("the chat template is broken ({error}); give a working one with --chat-template")
    })?;
    let limits = Limits { sequences: flags.max_num_seqs, batch_tokens: flags.max_num_batched_tokens };
    let speculation = match (&flags.draft_model, flags.speculate) {
        (Some(name), _) => {
            ensure_drafts(model.as_ref(), &flags.model)?;
            ensure!(
                model.info().free_rows > 1,
                "--draft-model needs the CPU's tuned kernels; drop it, or use --device cpu without --kernels portable"
            );
            Speculation::DraftModel(load_draft_model(name, flags, model.info().blocks, &tokenizer, &workers)?)
        }
        (None, Speculate::Ngram) => Speculation::Ngram,
        (None, Speculate::Off) => Speculation::Off,
    };
    let mut stepper = Stepper::new(model, workers, limits);
    (stepper.appends_forced, stepper.speculation) = (!flags.no_forced_tokens, speculation);
    let tokenizer = Arc::new(tokenizer);
    let root = flags.model.clone();
    let names =
        if flags.served_model_name.is_empty() { vec![root.clone()] } else { flags.served_model_name.clone() };
    let connector = flags.transfer_options()?.map(|options| {
        let probe = stepper.probe_block().context("--kv-address and --kv-peers cannot be used")?;
        Connector::new(options, &probe, &folder.text("config.json").ok().flatten().unwrap_or_default())
    });
    let connector = connector.transpose()?;
    let engine = Engine::start(stepper)?;
    Ok(Service {
        metrics: Metrics::new(&names[0], &engine),
        queue: Queue::new(flags.limits.max_queue, flags.limits.max_queue_size),
        limits: flags.limits.for_requests(),
        images: flags.images.reader(),
        keep_alive: flags.life.sse_keep_alive,
        connector,
        names,
        root,
        created: chrono::Utc::now().timestamp(),
        engine,
        compiler: Compiler::new(Arc::clone(&tokenizer)),
        tokenizer,
        chat,
        tool_format,
        eos,
        defaults,
        registry,
        max_logprobs: flags.max_logprobs.try_into().ok(),
    })
}

fn load_draft_model(
    name: &str,
    flags: &ServeFlags,
    blocks: usize,
    tokenizer: &Tokenizer,
    workers: &Arc<Workers>,
) -> Result<Box<dyn Model>> {
    let folder = model::locate(name)?;
    let own = read_tokenizer(&folder)?;
    ensure!(
        own.ids()
            .zip(tokenizer.ids())
            .all(|(token, _)| own.is_special(token) || own.bytes(token) == tokenizer.bytes(token)),
        "{name} has other tokens than {}; give --draft-model a model of the same family",
        flags.model
    );
    let options =
        LoadOptions { blocks: Some(blocks), context_len: None, ..flags.load.load_options(|| Ok(&own))? };
    let model = model::load(&folder, &options, workers)?;
    ensure_drafts(model.as_ref(), name)?;
    Ok(model)
}

fn ensure_drafts(model: &dyn Model, name: &str) -> Result<()> {
    ensure!(
        model.info().drops_tails,
        "{name} is a Mamba, which cannot take back a wrong guess; drop --draft-model"
    );
    Ok(())
}

fn read_template(flag: &str) -> Result<String> {
    if flag.contains("{{") || flag.contains("{%") {
        return Ok(flag.to_owned());
    }
    let text = Folder::new("").text(flag)?;
    text.with_context(|| {
        format!("there is no file {flag}; give --chat-template a Jinja file, or the template's text")
    })
}

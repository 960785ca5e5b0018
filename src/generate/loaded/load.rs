//! Puts a model's weights, its text files and an engine together.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::chat_format::{chat_format, own_template};
use super::metadata::Metadata;
use super::model::LoadedModel;
use super::options::{ModelOptions, Speculate};
use super::tokenizer_files::read_tokenizer;
use crate::engine::{Engine, Speculation, Stepper};
use crate::generate::metrics::Metrics;
use crate::generate::transfer::Connector;
use crate::grammar::Compiler;
use crate::model::{self, Folder, LoadOptions, Model, Workers};
use crate::text::Tokenizer;

impl LoadedModel {
    pub fn load(options: &ModelOptions, workers: &Arc<Workers>) -> Result<Self> {
        let folder = model::locate(&options.source)?;
        Self::assemble(options, &folder, workers, |weights| model::load(&folder, weights, workers))
    }

    /// From the text files of `folder`, and the weights that `load` gives.
    pub fn assemble(
        options: &ModelOptions,
        folder: &Folder,
        workers: &Arc<Workers>,
        load: impl FnOnce(&LoadOptions) -> Result<Box<dyn Model>>,
    ) -> Result<Self> {
        let own_template = own_template(options)?;
        // The tokenizer is parsed while the weights load.
        let (weights, sample_maker) = options.weights.calibrated_later();
        let read_metadata = move || {
            let tokenizer = read_tokenizer(folder)?;
            sample_maker.make(|text| tokenizer.encode(text, true))?;
            Metadata::read(folder, tokenizer)
        };
        let (model, metadata) = std::thread::scope(|scope| {
            let metadata = scope.spawn(read_metadata);
            let model = load(&weights);
            (model, metadata.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let (model, Metadata { mut tokenizer, eos, templates, defaults }) = (model?, metadata?);
        let chat = chat_format(options, own_template, templates, &tokenizer)?;
        (tokenizer.reasoning_markers, tokenizer.channels) = (chat.reasoning_markers(), chat.channels());

        let speculation = speculation(options, model.as_ref(), &tokenizer, workers)?;
        let fingerprint = fingerprint(folder, model.as_ref())?;
        let mut stepper = Stepper::new(model, Arc::clone(workers), options.batch);
        stepper.appends_forced = options.appends_forced;
        stepper.speculate(speculation);
        if let Some(disk) = &options.disk {
            // How pixels are normalised decides the blocks of an image too.
            let settings =
                model::PREPROCESSING_FILES.into_iter().filter_map(|name| folder.text(name).transpose());
            stepper
                .use_disk(disk, (fingerprint.clone() + &settings.collect::<Result<String>>()?).as_bytes())?;
        }
        let connector = options.transfer.clone().map(|transfer| {
            let probe = stepper.probe_block().context("--kv-address and --kv-peers cannot be used")?;
            Connector::new(transfer, fingerprint.clone(), probe.len())
        });
        let connector = connector.transpose()?;
        let (engine, tokenizer) = (Engine::start(stepper)?, Arc::new(tokenizer));
        Ok(Self {
            metrics: Metrics::new(options.name(), &engine),
            name: options.name().to_owned(),
            fingerprint,
            engine,
            tool_format: chat.tool_format(),
            connector,
            compiler: Compiler::new(Arc::clone(&tokenizer)),
            tokenizer,
            chat,
            eos,
            defaults: options.sampling.or(defaults),
        })
    }
}

fn fingerprint(folder: &Folder, model: &dyn Model) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    hasher.update(env!("CARGO_PKG_VERSION").as_bytes()).update(&model.digest());
    hasher.update(folder.text("config.json")?.unwrap_or_default().as_bytes());
    Ok(hasher.finalize().to_hex()[..32].to_owned())
}

fn speculation(
    options: &ModelOptions,
    target: &dyn Model,
    tokenizer: &Tokenizer,
    workers: &Arc<Workers>,
) -> Result<Speculation> {
    let name = match &options.speculate {
        Speculate::Off => return Ok(Speculation::Off),
        Speculate::Ngram => return Ok(Speculation::Ngram),
        Speculate::DraftModel(name) => name,
    };
    ensure!(
        target.info().free_rows > 1,
        "--draft-model needs the CPU's tuned kernels; drop it, or use --device cpu without --kernels portable"
    );
    let folder = model::locate(name)?;
    let own = read_tokenizer(&folder)?;
    ensure!(
        own.ids()
            .zip(tokenizer.ids())
            .all(|(token, _)| own.is_special(token) || own.bytes(token) == tokenizer.bytes(token)),
        "{name} has other tokens than {}; give --draft-model a model of the same family",
        options.source
    );
    let weights = options.weights.calibrated(|text| own.encode(text, true))?;
    let follows = Some((target.info().cache, target.info().context_len));
    let weights = LoadOptions { follows, context_len: None, ..weights };
    Ok(Speculation::DraftModel(model::load(&folder, &weights, workers)?))
}

//! `sconce serve`.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use super::flags::{ServeFlags, Speculate};
use super::metadata::{Metadata, read_tokenizer};
use crate::api::{self, Service, ServiceSlot};
use crate::chat::tools::ToolFormat;
use crate::chat::{ChatFormat, TemplateSources};
use crate::engine::{Engine, Limits, Speculation, Stepper};
use crate::grammar::Compiler;
use crate::model::{self, Folder, LoadOptions, Model, Workers};
use crate::sampling::Registry;
use crate::text::Tokenizer;

/// They only move bytes, and compete with the model's threads for cores.
const HTTP_THREADS: usize = 2;

pub fn serve(flags: &ServeFlags, registry: Registry) -> Result<()> {
    // Before the model, so that a busy port is known at once and early clients are told to retry.
    let listener = bind(&flags.host, flags.port)?;
    let address = listener.local_addr()?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(HTTP_THREADS).enable_all().build()?;
    let slot = ServiceSlot::default();
    let server = runtime.spawn({
        let slot = Arc::clone(&slot);
        async move { api::serve(tokio::net::TcpListener::from_std(listener)?, slot).await }
    });

    let folder = model::locate(&flags.model)?;
    let service = assemble(flags, &folder, registry, |workers| {
        model::load(&folder, &flags.load.load_options(&folder)?, workers)
    })?;
    announce(slot.get_or_init(|| Arc::new(service)), flags.load.threads(), address);
    Ok(runtime.block_on(server)??)
}

fn bind(host: &str, port: u16) -> Result<TcpListener> {
    let listener = TcpListener::bind((host, port)).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("port {port} on {host} is in use; stop what uses it, or choose another with --port")
        }
        _ => anyhow!("cannot listen on {host} port {port} ({error}); check --host and --port"),
    })?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// The service for the text files of `folder` and the model that `load` gives.
pub fn assemble(
    flags: &ServeFlags,
    folder: &Folder,
    registry: Registry,
    load: impl FnOnce(&Arc<Workers>) -> Result<Box<dyn Model>>,
) -> Result<Service> {
    let own_template = flags.chat_template.as_deref().map(read_template).transpose()?;
    let workers = flags.load.start_workers()?;
    let (model, metadata) = std::thread::scope(|scope| {
        let metadata = scope.spawn(|| Metadata::read(folder));
        (load(&workers), metadata.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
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
            ensure!(
                model.info().free_rows > 1,
                "--draft-model needs the tuned kernels; drop it or --kernels portable"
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
    Ok(Service {
        names: if flags.served_model_name.is_empty() {
            vec![root.clone()]
        } else {
            flags.served_model_name.clone()
        },
        root,
        created: chrono::Utc::now().timestamp(),
        engine: Engine::start(stepper)?,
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
    model::load(
        &folder,
        &LoadOptions { blocks: Some(blocks), context_len: None, ..flags.load.load_options(&folder)? },
        workers,
    )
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

fn announce(service: &Service, threads: usize, mut address: SocketAddr) {
    let info = service.engine.info();
    tracing::info!(
        "kernels: {}, threads: {threads}, KV cache: {} ({} tokens), context: {} tokens",
        info.kernels,
        indicatif::HumanBytes(info.blocks as u64 * info.block_bytes),
        info.blocks * info.block_tokens,
        info.context_len,
    );
    if let Some(format) = service.tool_format {
        tracing::info!("tool calls: {}", format.name());
    }
    tracing::info!("serving {} on http://{address}", service.names[0]);
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let (route, body) = match service.chat.has_template() {
        true => ("chat/completions", r#"{"messages": [{"role": "user", "content": "Hello!"}]}"#),
        false => ("completions", r#"{"prompt": "Once upon a time"}"#),
    };
    tracing::info!("try it: curl http://{address}/v1/{route} -d '{body}'");
}

//! Starts the server, loads its models, and waits for a signal to stop.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};

use super::flags::ServeFlags;
use crate::generate::{
    DiskOptions, Hold, LoadedModel, ModelTask, RetrievalModel, Served, Server, default_threads, open_files,
};
use crate::http;
use crate::sampling::Registry;

/// The connections that may wait to be accepted. The system may allow fewer.
const BACKLOG: i32 = 4096;

/// They only move bytes, and compete with the model's threads for cores.
const HTTP_THREADS: usize = 2;
/// In effect no limit. A request that waits to be compiled sleeps on a thread, and must not keep one
/// from a request that could go ahead. `--max-queue` bounds how many wait.
const MAX_BLOCKING_THREADS: usize = 1 << 20;

pub fn serve(flags: ServeFlags, registry: Registry) -> Result<()> {
    // Each client takes a descriptor, and the usual soft limit is below the length of the queue.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(HTTP_THREADS)
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(run(flags, registry));
    // A model that is still loading is not waited for.
    runtime.shutdown_background();
    outcome
}

async fn run(flags: ServeFlags, registry: Registry) -> Result<()> {
    // Before the model, so that a busy port is known at once and early clients are told to retry.
    let listener = tokio::net::TcpListener::from_std(bind(&flags.host, flags.port)?)?;
    let (address, threads) =
        (listener.local_addr()?, flags.load.device.threads().unwrap_or_else(default_threads));
    let (options, set) = (flags.http_options(address.ip())?, flags.set_options()?);
    flags.disk.survive_file_size_limit()?;
    let has_key = options.access.key.is_some();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut signalled = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    let server = Arc::new(Server::new(flags.server_options(registry))?);
    let (stop, stopped) = tokio::sync::oneshot::channel();
    // A start that fails drops the sender, and that is no shutdown to announce.
    let stopped = async {
        if stopped.await.is_err() {
            std::future::pending().await
        }
    };
    let serving = tokio::spawn(http::serve(listener, Arc::clone(&server), options, stopped));
    let (starting, budget, offers_cache) = (Arc::clone(&server), set.budget, set.cached.is_some());
    let loading = tokio::task::spawn_blocking(move || starting.models.start(set, Box::new(open_files)));
    let loaded = tokio::select! {
        loaded = loading => loaded.context("loading the model met a bug")??,
        () = signalled() => return Ok(()),
    };
    if let Some(DiskOptions { folder, bytes }) = flags.disk.options() {
        tracing::info!("disk cache: {}, up to {}", folder.display(), indicatif::HumanBytes(bytes));
    }
    if let Some(bytes) = budget {
        tracing::info!("memory budget: {}", indicatif::HumanBytes(bytes));
    }
    announce(loaded, offers_cache, threads, address, has_key);
    let signals = async {
        signalled().await;
        let _ = stop.send(());
        signalled().await;
    };
    let serving = async {
        let outcome = serving.await;
        let _ = tokio::task::spawn_blocking(move || server.models.flush()).await;
        outcome
    };
    tokio::select! {
        outcome = serving => outcome?,
        () = signals => Err(anyhow!("stopped by a second signal, with requests unfinished")),
    }
}

fn bind(host: &str, port: u16) -> Result<TcpListener> {
    let listener = TcpListener::bind((host, port)).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("port {port} on {host} is in use; stop what uses it, or choose another with --port")
        }
        _ => anyhow!("cannot listen on {host} port {port} ({error}); check --host and --port"),
    })?;
    // The standard library asks for 128, and in a burst, each client beyond those waits a second to try again.
    socket2::SockRef::from(&listener).listen(BACKLOG)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

fn describe(model: &LoadedModel, threads: usize) {
    let info = model.engine.info();
    let (cache, tokens) = (info.cache, |blocks: usize| blocks * info.block_tokens);
    let states = if cache.states.count == 1 { "state" } else { "states" };
    let stores = [
        (cache.full.bytes > 0).then(|| format!("{} tokens", tokens(cache.full.count))),
        (cache.window.count > 0).then(|| format!("{} tokens in windows", tokens(cache.window.count))),
        (cache.states.count > 0).then(|| format!("{} {states}", cache.states.count)),
    ];
    tracing::info!(
        "kernels: {}, threads: {threads}, KV cache: {} ({}), context: {} tokens",
        info.kernels,
        indicatif::HumanBytes(cache.bytes()),
        Vec::from_iter(stores.into_iter().flatten()).join(", "),
        info.context_len,
    );
    if let Some(format) = model.tool_format {
        tracing::info!("tool calls: {}", format.name());
    }
    if model.connector.is_some() {
        tracing::info!("KV transfer: fingerprint {}", model.fingerprint);
    }
}

fn describe_retrieval(model: &RetrievalModel, threads: usize) {
    let (kernels, context) = (&model.info.kernels, model.context_len());
    let result = match model.task {
        ModelTask::Embed => format!("embeddings: {} dimensions", model.dimensions()),
        _ => "reranking".to_owned(),
    };
    tracing::info!("kernels: {kernels}, threads: {threads}, {result}, context: {context} tokens");
}

fn announce(loaded: Vec<Hold>, offers_cache: bool, threads: usize, mut address: SocketAddr, has_key: bool) {
    loaded.iter().for_each(|hold| match hold.model() {
        Served::Generating(model) => describe(model, threads),
        Served::Retrieval(model) => describe_retrieval(model, threads),
    });
    let names = loaded.iter().map(|hold| hold.model().name());
    let names = Vec::from_iter(names.chain(offers_cache.then_some("the models in the hub's cache")));
    tracing::info!("serving {} on http://{address}", names.join(", "));
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let key = if has_key { r#" -H "Authorization: Bearer $SCONCE_API_KEY""# } else { "" };
    let request = match loaded.first().map(Hold::model) {
        Some(Served::Generating(model)) if model.has_chat_template() => {
            format!(r#"chat/completions{key} -d '{{"messages": [{{"role": "user", "content": "Hello!"}}]}}'"#)
        }
        Some(model) if model.task() == ModelTask::Embed => {
            format!(r#"embeddings{key} -d '{{"input": "Hello!"}}'"#)
        }
        Some(model) if model.task() == ModelTask::Rerank => {
            format!(r#"rerank{key} -d '{{"query": "Which is a bird?", "documents": ["An oak", "An owl"]}}'"#)
        }
        Some(_) => format!(r#"completions{key} -d '{{"prompt": "Once upon a time"}}'"#),
        None => format!("models{key}"),
    };
    tracing::info!("playground: http://{address}/");
    tracing::info!("try it: curl http://{address}/v1/{request}");
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::TcpStream;
    use std::time::Duration;

    #[test]
    fn a_burst_of_clients_can_connect_before_any_is_accepted() {
        let allowed: usize =
            std::fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap().trim().parse().unwrap();
        let listener = super::bind("127.0.0.1", 0).unwrap();
        let connect =
            |_| TcpStream::connect_timeout(&listener.local_addr().unwrap(), Duration::from_secs(10));
        (0..allowed.min(300)).map(connect).collect::<Result<Vec<_>, _>>().unwrap();
    }
}

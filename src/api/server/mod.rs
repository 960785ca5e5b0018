//! Connections, and the server's life from the first to the last of them.

mod access;
mod layers;
mod socket;

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, ensure};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::time::timeout;

pub use self::access::{Access, ApiKey};
use self::socket::Socket;
use super::ServiceSlot;

const MAX_HEADER_BYTES: usize = 64 << 10;
/// For the requests that are cut off at the deadline to be told so.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct ServerOptions {
    pub access: Access,
    /// For a request's headers, and again for its body.
    pub read_timeout: Duration,
    /// For a client that reads nothing of its reply.
    pub write_timeout: Duration,
    /// For accepted requests to finish, once the server is told to stop.
    pub shutdown_timeout: Duration,
}

/// Serves until `stop` resolves or the engine dies, which is an error, and then drains.
pub async fn serve(
    mut listener: TcpListener,
    slot: ServiceSlot,
    options: ServerOptions,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let ServerOptions { access, read_timeout, write_timeout, shutdown_timeout } = options;
    let routes = TowerToHyperService::new(layers::router(&slot, access, read_timeout));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(read_timeout).max_header_size(MAX_HEADER_BYTES);
    let connect = |http: &http1::Builder, stream| {
        http.serve_connection(TokioIo::new(Socket::new(stream, write_timeout)), routes.clone())
    };
    // Unlike the listener's own method, this waits and tries again when descriptors run out.
    let mut accept = async || axum::serve::Listener::accept(&mut listener).await.0;

    let connections = GracefulShutdown::new();
    tokio::select! {
        () = stop => tracing::info!("shutting down, within {shutdown_timeout:?}"),
        () = async { slot.wait().await.engine.stopped().await } => {}
        () = async { loop { tokio::spawn(connections.watch(connect(&http, accept().await))); } } => {}
    }
    http.keep_alive(false);
    tokio::select! {
        () = drain(connections, &slot, shutdown_timeout) => {}
        // Latecomers get a 503, which a router knows to take elsewhere, and metrics can still be read.
        () = async { loop { tokio::spawn(connect(&http, accept().await)); } } => {}
    }
    ensure!(slot.get().is_none_or(|service| service.engine.is_alive()), "the engine has died");
    Ok(())
}

async fn drain(connections: GracefulShutdown, slot: &ServiceSlot, deadline: Duration) {
    slot.get().inspect(|service| service.queue.close());
    let mut closed = pin!(connections.shutdown());
    if timeout(deadline, &mut closed).await.is_err() {
        tracing::warn!("ending the requests that have not finished within --shutdown-timeout");
        slot.get().inspect(|service| service.engine.halt());
        let _ = timeout(LAST_WORDS, closed).await;
    }
}

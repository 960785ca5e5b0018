//! Connections, and the server's life from the first to the last of them.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::access::Access;
use super::app::App;
use super::layers;
use super::socket::Socket;
use crate::dialects::BodyLimits;
use crate::generate::Server;

const MAX_HEADER_BYTES: usize = 64 << 10;
/// For the requests that are cut off at the deadline to be told so.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct HttpOptions {
    pub access: Access,
    pub limits: BodyLimits,
    /// The silence after which a stream sends a comment.
    pub keep_alive: Duration,
    /// For a request's headers, and again for its body.
    pub read_timeout: Duration,
    /// For a client that reads nothing of its reply.
    pub write_timeout: Duration,
    /// For accepted requests to finish, once the server is told to stop.
    pub shutdown_timeout: Duration,
}

/// Serves until `stop` resolves or the engine of a lone model dies, which is an error, and then drains.
pub async fn serve(
    mut listener: TcpListener,
    server: Arc<Server>,
    options: HttpOptions,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let HttpOptions { access, limits, keep_alive, read_timeout, write_timeout, shutdown_timeout } = options;
    let app = App { server: Arc::clone(&server), limits, keep_alive };
    let routes = TowerToHyperService::new(layers::router(app, access, read_timeout));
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
        () = server.models.died() => {}
        () = async { loop { tokio::spawn(connections.watch(connect(&http, accept().await))); } } => {}
    }
    http.keep_alive(false);
    tokio::select! {
        () = drain(connections, &server, shutdown_timeout) => {}
        // Latecomers get a 503, which a router knows to take elsewhere, and metrics can still be read.
        () = async { loop { tokio::spawn(connect(&http, accept().await)); } } => {}
    }
    ensure!(!server.models.has_died(), "the engine has died");
    Ok(())
}

async fn drain(connections: GracefulShutdown, server: &Server, deadline: Duration) {
    server.close();
    let mut closed = pin!(connections.shutdown());
    if timeout(deadline, &mut closed).await.is_err() {
        tracing::warn!("ending the requests that have not finished within --shutdown-timeout");
        server.models.halt();
        let _ = timeout(LAST_WORDS, closed).await;
    }
}

//! Sockets, access, routing and the limits on uploads. It does not know what a request means: a
//! dialect reads the body, and writes the reply.

mod access;
mod answering;
mod app;
mod awaiting;
mod connections;
mod error;
mod framing;
mod generating;
mod layers;
mod ollama;
mod openapi;
mod playground;
mod preparing;
mod routes;
mod socket;
mod streaming;
mod transfer;
mod upload;

pub use self::access::{Access, ApiKey};
pub use self::connections::{HttpOptions, serve};

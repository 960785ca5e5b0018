//! What every route has at hand.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use crate::dialects::{ApiError, BodyLimits};
use crate::generate::Server;

#[derive(Clone)]
pub struct App {
    pub server: Arc<Server>,
    pub limits: BodyLimits,
    /// The silence after which a stream sends a keep-alive.
    pub keep_alive: Duration,
}

/// For the routes that answer 503 until the first models have loaded, and again once the server shuts down.
pub struct Serving(pub App);

impl FromRequestParts<App> for Serving {
    type Rejection = ApiError;

    async fn from_request_parts(_: &mut Parts, app: &App) -> Result<Self, ApiError> {
        app.server.check_ready()?;
        Ok(Self(app.clone()))
    }
}

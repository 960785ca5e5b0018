//! The route from which another replica pulls KV blocks.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use futures_util::StreamExt;

use super::app::App;
use super::error::Result;
use super::preparing::blocking;
use super::upload::Upload;
use crate::dialects::ApiError;
use crate::generate::{self, Claim, ClaimError};

/// Goes on answering while the server shuts down, and takes no place in the queue.
pub async fn supply(State(app): State<App>, mut upload: Upload) -> Result<Body> {
    if !app.server.models.offers_blocks()? {
        return Err(refusal(ClaimError::NothingOffered));
    }
    upload.ticket.wait_to_prepare().await;
    let claim: Claim = blocking(move || upload.parse(app.limits)?.read()).await?;
    // The blocks of a model that has been unloaded are gone, so none is loaded for this.
    let hold = app.server.models.hold_any(|model| model.fingerprint() == claim.fingerprint);
    let hold = hold.ok_or_else(|| refusal(ClaimError::OtherModel))?;
    let frames = generate::supply(Arc::clone(hold.model().generating()?), claim).await.map_err(refusal)?;
    Ok(Body::from_stream(frames.inspect(move |_| _ = &hold)))
}

fn refusal(error: ClaimError) -> ApiError {
    match error {
        ClaimError::NothingOffered => ApiError::new(StatusCode::NOT_FOUND, error),
        ClaimError::OtherModel => ApiError::new(StatusCode::CONFLICT, error).param("fingerprint"),
        ClaimError::OtherPrompt => ApiError::new(StatusCode::FORBIDDEN, error).param("signature"),
        ClaimError::Expired => ApiError::new(StatusCode::GONE, error).param("expiry"),
    }
}

//! The prefill replica's side of a pull.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use futures_util::{TryStreamExt, stream};

use super::frames::frame;
use super::offer::Claim;
use crate::api::ServiceSlot;
use crate::api::body::RawBody;
use crate::api::error::{ApiError, Result};
use crate::api::service::{blocking, loaded};
use crate::engine::Prefix;

/// Goes on answering while the server shuts down, and takes no place in the queue.
pub async fn supply(State(slot): State<ServiceSlot>, body: RawBody) -> Result<Body> {
    let service = Arc::clone(loaded(&slot)?);
    let connector = service.connector.as_ref().filter(|connector| connector.options.address.is_some());
    let connector = connector.ok_or_else(|| {
        ApiError::new(StatusCode::NOT_FOUND, "this server offers no blocks; see --kv-address")
    })?;
    let (limits, turn) = (service.limits, body.admission.ticket.turn().await);
    let Claim { fingerprint, expiry, signature, tokens, cache_salt, first_block } = blocking(move || {
        let _held = turn;
        body.parse(&limits)?.read()
    })
    .await?;

    let prefix = Prefix { tokens: tokens.into(), salt: cache_salt };
    if fingerprint != connector.fingerprint {
        return Err(ApiError::new(StatusCode::CONFLICT, "the model differs").param("fingerprint"));
    } else if blake3::Hash::from_hex(&signature).ok() != Some(connector.sign(&prefix, expiry)) {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "this prompt was not offered").param("signature"));
    } else if expiry < chrono::Utc::now().timestamp_millis() {
        return Err(ApiError::new(StatusCode::GONE, "the offer has expired (--kv-expiry)").param("expiry"));
    }

    let (batch, turn) = (connector.batch_blocks(), Arc::clone(&connector.supplies).acquire_owned().await);
    let batches = stream::try_unfold((first_block as usize, turn), move |(first, turn)| {
        let (service, prefix, signature) = (Arc::clone(&service), prefix.clone(), signature.clone());
        async move {
            let block_tokens = service.engine.info().block_tokens;
            if first >= prefix.blocks(block_tokens) {
                return anyhow::Ok(None);
            }
            let blocks =
                service.engine.call(move |stepper| stepper.export(&prefix, first..first + batch)).await?;
            let count = blocks.len();
            service.metrics.sent_tokens.inc_by((count * block_tokens) as u64);
            let frames = blocks
                .into_iter()
                .zip(first..)
                .map(move |(block, number)| anyhow::Ok(frame(&signature, number, block)));
            Ok((count > 0).then(|| (stream::iter(frames), (first + count, turn))))
        }
    });
    Ok(Body::from_stream(batches.try_flatten()))
}

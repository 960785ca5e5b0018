//! What the two replicas tell each other in JSON.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Connector, Transfer};
use crate::engine::{Prefix, PromptInput};
use crate::text::TokenId;

/// The `kv_transfer_params` of a prefill reply.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "TransferOffer")]
pub struct Offer {
    do_remote_prefill: bool,
    do_remote_decode: bool,
    pub remote_host: String,
    pub remote_port: u16,
    pub remote_fingerprint: String,
    /// In Unix milliseconds. Only the prefill replica's clock is compared with it.
    pub remote_expiry: i64,
    /// One for each prompt.
    pub remote_signatures: Vec<Option<String>>,
}

/// The body of a pull. It shows the prompt, so it gets blocks for that prompt or none.
#[derive(Deserialize, Serialize)]
pub struct Claim {
    pub fingerprint: String,
    pub expiry: i64,
    pub signature: String,
    pub tokens: Vec<TokenId>,
    pub cache_salt: Option<String>,
    pub first_block: u32,
}

/// For a request whose prompts have just been read.
pub fn offer(connector: &Connector, transfer: &Transfer, prompts: &[PromptInput]) -> Option<Offer> {
    let address = connector.options.address.as_ref().filter(|_| transfer.is_prefill)?;
    let expiry = chrono::Utc::now().timestamp_millis() + connector.options.expiry.as_millis() as i64;
    let sign = |prompt| Some(connector.sign(&transfer.prefix(prompt)?, expiry).to_string());
    Some(Offer {
        do_remote_prefill: true,
        do_remote_decode: false,
        remote_host: address.host_str()?.to_owned(),
        remote_port: address.port_or_known_default()?,
        remote_fingerprint: connector.fingerprint.clone(),
        remote_expiry: expiry,
        remote_signatures: prompts.iter().map(sign).collect(),
    })
}

impl Connector {
    /// Hashes compare in constant time.
    pub(super) fn sign(&self, prefix: &Prefix, expiry: i64) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new_keyed(&self.secret);
        hasher.update(&expiry.to_le_bytes()).update(&prefix.tokens.len().to_le_bytes());
        hasher.update(bytemuck::cast_slice(&prefix.tokens));
        prefix.salt.as_ref().map(|salt| hasher.update(b"salt").update(salt.as_bytes()));
        hasher.finalize()
    }
}

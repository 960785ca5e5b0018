//! `kv_transfer_params`: one replica reads a prompt, and another pulls its KV blocks and decodes.
//!
//! The prefill replica answers with an offer, which a router copies into the decode replica's request.
//! That replica pulls the blocks into its prefix cache, and then runs the request like any other, so
//! whatever did not arrive is simply computed.

mod frames;
mod offer;
mod pull;
mod supply;

use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::Semaphore;

pub use self::frames::{FrameReader, frame};
pub use self::offer::{Offer, offer};
pub use self::pull::pull;
pub use self::supply::supply;
use super::body::Body;
use super::error::Result;
use super::{ApiKey, Service};
use crate::engine::{Prefix, PromptInput};

pub const ROUTE: &str = "/kv_transfer/blocks";
/// Blocks pass through the engine's thread between two steps, about this many bytes at a time.
const BATCH_BYTES: usize = 8 << 20;
const PULLS_AT_ONCE: usize = 4;
const SUPPLIES_AT_ONCE: usize = 16;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct TransferOptions {
    /// Where peers reach this server. Without it, nothing is offered.
    pub address: Option<Url>,
    /// The only servers that this one contacts.
    pub peers: Vec<Url>,
    pub key: Option<ApiKey>,
    /// How long an offer holds.
    pub expiry: Duration,
    /// For all of one request's pulls.
    pub timeout: Duration,
}

pub struct Connector {
    options: TransferOptions,
    fingerprint: String,
    block_bytes: usize,
    /// Signs offers, so that none has to be stored.
    secret: [u8; 32],
    http: reqwest::Client,
    pulls: Semaphore,
    supplies: Arc<Semaphore>,
}

impl Connector {
    /// `probe` is the model's block for a fixed prompt, and `config` what that block may not show.
    pub fn new(options: TransferOptions, probe: &[u8], config: &str) -> anyhow::Result<Self> {
        let mut fingerprint = blake3::Hasher::new();
        fingerprint.update(env!("CARGO_PKG_VERSION").as_bytes()).update(probe).update(config.as_bytes());
        // A redirect or a proxy would take the key to a host that the operator did not list.
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
        Ok(Self {
            options,
            fingerprint: fingerprint.finalize().to_hex()[..32].to_owned(),
            block_bytes: probe.len(),
            secret: rand::random(),
            // A kept connection may have been closed by the peer, and a failed pull is not tried again.
            http: http.connect_timeout(CONNECT_TIMEOUT).pool_max_idle_per_host(0).build()?,
            pulls: Semaphore::new(PULLS_AT_ONCE),
            supplies: Semaphore::new(SUPPLIES_AT_ONCE).into(),
        })
    }

    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    fn batch_blocks(&self) -> usize {
        BATCH_BYTES.div_ceil(self.block_bytes)
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct TransferFields {
    /// Set by a router that splits prefill from decode.
    kv_transfer_params: Option<Map<String, Value>>,
}

/// A request's part in a split.
#[derive(Default)]
pub struct Transfer {
    /// Whether another replica will write the reply, from this request's prompts.
    pub is_prefill: bool,
    /// What the prefill replica answered, not yet checked.
    offer: Option<Map<String, Value>>,
    salt: Option<String>,
}

impl Transfer {
    /// Any object is accepted: a request must not fail because its transfer cannot happen.
    pub fn read(service: &Service, body: &mut Body, salt: Option<&str>) -> Result<Self> {
        let Some(params) = body.read::<TransferFields>()?.kv_transfer_params else {
            return Ok(Self::default());
        };
        let [is_prefill, is_decode] = ["do_remote_decode", "do_remote_prefill"]
            .map(|name| params.get(name) == Some(&Value::Bool(true)));
        let options = service.connector.as_ref().map(|connector| &connector.options);
        let offers = is_prefill && options.is_some_and(|options| options.address.is_some());
        let pulls = is_decode && options.is_some_and(|options| !options.peers.is_empty());
        if !offers && !pulls {
            body.ignore("kv_transfer_params");
        }
        Ok(Self { is_prefill, offer: pulls.then_some(params), salt: salt.map(str::to_owned) })
    }

    pub fn pulls(&self) -> bool {
        self.offer.is_some()
    }

    /// Absent for a prompt that its tokens alone do not describe.
    fn prefix(&self, prompt: &PromptInput) -> Option<Prefix> {
        let PromptInput::Tokens(tokens) = prompt else { return None };
        Some(Prefix { tokens: tokens.clone(), salt: self.salt.clone() })
    }
}

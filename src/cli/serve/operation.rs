//! The flags for running a server in front of other people: access, limits, life cycle and peers.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::uri::{Authority, Uri};
use clap::Args;
use reqwest::Url;

use crate::cli::logging::LogFormat;
use crate::cli::values::{positive, seconds, size};
use crate::dialects::BodyLimits;
use crate::generate::{Limits, TransferOptions};
use crate::grammar::MAX_GRAMMAR_BYTES;
use crate::http::{Access, ApiKey};

/// The JSON parser's own limit.
const DEEPEST_JSON: i64 = 127;

#[derive(Args)]
#[command(next_help_heading = "Access")]
pub struct AccessFlags {
    /// The key that clients must send as a bearer token
    #[arg(long, value_name = "KEY", env = "SCONCE_API_KEY", hide_env_values = true)]
    api_key: Option<String>,

    /// Web pages that may call the server, such as https://app.example.com, or * for any
    #[arg(long, value_name = "ORIGINS", value_delimiter = ',', value_parser = origin)]
    allowed_origins: Vec<String>,

    /// Host names to answer to besides the local ones, or * for any [default: any, unless on loopback with no key]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = host_name)]
    allowed_hosts: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitFlags {
    /// Prompts that may wait for their first token; more are refused with a 503
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = positive)]
    max_queue: usize,

    /// The bodies and inputs of all unfinished requests; past it, large ones are refused with a 503
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = size)]
    max_queue_size: usize,

    /// The largest request body
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = size)]
    max_body_size: usize,

    /// The deepest nesting in a body
    #[arg(long, value_name = "N", default_value_t = 120, value_parser = clap::value_parser!(u8).range(1..=DEEPEST_JSON))]
    max_json_depth: u8,

    /// The most keys and values in a body
    #[arg(long, value_name = "N", default_value_t = 1 << 20, value_parser = positive)]
    max_json_values: usize,

    /// The longest text of one prompt
    #[arg(long, value_name = "SIZE", default_value = "4MiB", value_parser = size)]
    max_prompt_size: usize,

    /// The most choices in one request, which is its prompts times n
    #[arg(long, value_name = "N", default_value_t = 2048, value_parser = positive)]
    max_choices: usize,

    /// The largest schema, grammar or list of tools
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = schema_size)]
    max_schema_size: usize,

    /// The time that a client has to send its headers, and again its body
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub read_timeout: Duration,

    /// The time after which a client that has stopped reading is dropped
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub write_timeout: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Life cycle")]
pub struct LifeFlags {
    /// The time that requests have to finish after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value = "25", value_parser = seconds)]
    pub shutdown_timeout: Duration,

    /// The silence after which a stream sends an empty event, so that proxies and clients keep it open
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = seconds)]
    pub sse_keep_alive: Duration,

    /// How to write logs
    #[arg(long, value_enum, default_value_t = LogFormat::Text)]
    pub log_format: LogFormat,
}

#[derive(Args)]
#[command(next_help_heading = "Prefill and decode on different replicas")]
pub struct TransferFlags {
    /// Offer KV blocks to decode replicas, which list this address in their --kv-peers
    #[arg(long, value_name = "HOST:PORT", value_parser = replica)]
    kv_address: Option<Url>,

    /// The prefill replicas that KV blocks may be pulled from; they are sent this server's API key
    #[arg(long, value_name = "ADDRESSES", value_delimiter = ',', value_parser = replica, conflicts_with = "draft_model")]
    kv_peers: Vec<Url>,

    /// The time for which an offer of blocks holds
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    kv_expiry: Duration,

    /// The time after which a request stops pulling, and computes the rest of its prompt
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    kv_timeout: Duration,
}

impl AccessFlags {
    /// Checked here, since the flag parser's errors would print it.
    pub fn key(&self) -> Result<Option<ApiKey>> {
        let key = self.api_key.as_deref().map(ApiKey::new);
        key.map(|key| {
            key.context("--api-key or SCONCE_API_KEY must be printable ASCII, with no spaces, and not empty")
        })
        .transpose()
    }

    /// For a server that listens on `address`.
    pub fn options(&self, address: IpAddr) -> Result<Access> {
        let (key, hosts) = (self.key()?, &self.allowed_hosts);
        let is_loopback = address.to_canonical().is_loopback();
        if key.is_none() && !is_loopback {
            tracing::warn!(
                "listening on {address} with no key: anyone who can reach it can use it; set --api-key"
            );
        }
        let checks_hosts = !hosts.is_empty() || key.is_none() && is_loopback;
        Ok(Access { key, origins: self.allowed_origins.clone(), hosts: checks_hosts.then(|| hosts.clone()) })
    }
}

impl LimitFlags {
    pub fn for_requests(&self, alternatives: Option<usize>) -> Limits {
        Limits {
            queue_prompts: self.max_queue,
            queue_bytes: self.max_queue_size,
            prompt_bytes: self.max_prompt_size,
            choices: self.max_choices,
            alternatives,
        }
    }

    pub fn for_bodies(&self) -> BodyLimits {
        BodyLimits {
            body_bytes: self.max_body_size,
            json_depth: self.max_json_depth.into(),
            json_values: self.max_json_values,
            schema_bytes: self.max_schema_size,
        }
    }
}

impl TransferFlags {
    /// Absent unless the server offers or pulls blocks.
    pub fn options(&self, key: Option<ApiKey>) -> Option<TransferOptions> {
        (self.kv_address.is_some() || !self.kv_peers.is_empty()).then(|| TransferOptions {
            address: self.kv_address.clone(),
            peers: self.kv_peers.clone(),
            key: key.map(ApiKey::into_secret),
            expiry: self.kv_expiry,
            timeout: self.kv_timeout,
        })
    }
}

/// As a browser writes it: with no path, and no port that is the scheme's own.
fn origin(text: &str) -> Result<String, &'static str> {
    let origin = text.trim().trim_end_matches('/');
    let has_no_path = |uri: Uri| uri.scheme().is_some() && uri.path() == "/" && uri.query().is_none();
    if origin != "*" && (origin.contains('*') || !origin.parse().is_ok_and(has_no_path)) {
        return Err(
            "expected an origin with no path, such as https://app.example.com or http://localhost:3000",
        );
    }
    let usual_port = if origin.starts_with("https:") { ":443" } else { ":80" };
    Ok(origin.strip_suffix(usual_port).unwrap_or(origin).to_owned())
}

fn host_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_name = |authority: Authority| authority.host() == name && !name.contains('*');
    (name == "*" || name.parse().is_ok_and(is_name))
        .then(|| name.trim_end_matches('.').to_owned())
        .ok_or("expected a host name with no scheme or port, such as llm.example.com")
}

fn replica(text: &str) -> Result<Url, &'static str> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let is_bare = |url: &Url| url.as_str() == format!("{}/", url.origin().ascii_serialization());
    let url = Url::parse(&format!("{scheme}{}", text.trim())).ok();
    url.filter(|url| is_bare(url) && url.scheme().starts_with("http"))
        .ok_or("expected an address such as prefill-0:8000 or https://prefill.example.com")
}

fn schema_size(text: &str) -> Result<usize, &'static str> {
    Some(size(text)?).filter(|&size| size <= MAX_GRAMMAR_BYTES).ok_or("expected at most 4MiB")
}

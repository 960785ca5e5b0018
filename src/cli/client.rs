//! Talks to a running server, for `bench` and `run --url`.

use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::Response;
use serde_json::Value;

/// For a server that has gone silent. Reading a long prompt beside many others can take minutes.
const PATIENCE: Duration = Duration::from_secs(1800);

pub struct Client {
    http: reqwest::Client,
    /// Without `/v1`.
    root: String,
    key: Option<String>,
    /// The one that gave the address.
    flag: &'static str,
}

impl Client {
    pub fn new(flag: &'static str, address: &str, key: Option<String>) -> Result<Self> {
        let scheme = if address.contains("://") { "" } else { "http://" };
        let root = format!("{scheme}{}", address.trim_end_matches('/').trim_end_matches("/v1"));
        Ok(Self { http: reqwest::Client::builder().read_timeout(PATIENCE).build()?, root, key, flag })
    }

    /// A GET, or with a body a POST. A refusal is no error here.
    pub async fn send(&self, path: &str, body: Option<&Value>) -> Result<Response> {
        let url = format!("{}{path}", self.root);
        let mut request = body.map_or_else(|| self.http.get(&url), |body| self.http.post(&url).json(body));
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        request.send().await.map_err(|error| {
            let cause = anyhow::Error::new(error).root_cause().to_string();
            anyhow!("cannot reach {url} ({cause}); start the server, or set {}", self.flag)
        })
    }
}

/// The lines of a stream of server-sent events.
pub struct Lines {
    response: Response,
    unread: Vec<u8>,
}

impl Lines {
    pub fn new(response: Response) -> Self {
        Self { response, unread: Vec::new() }
    }

    /// Without its ending.
    pub async fn next(&mut self) -> Result<Option<String>> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line = Vec::from_iter(self.unread.drain(..=end));
                return Ok(Some(String::from_utf8_lossy(line.trim_ascii_end()).into_owned()));
            }
            let broke = |error| {
                anyhow!("the connection to the server broke ({})", anyhow::Error::new(error).root_cause())
            };
            let Some(bytes) = self.response.chunk().await.map_err(broke)? else { return Ok(None) };
            self.unread.extend_from_slice(&bytes);
        }
    }
}

/// The JSON object of a line that has one.
pub fn chunk_of(line: &str) -> Option<Value> {
    serde_json::from_str(line.strip_prefix("data:")?).ok().filter(Value::is_object)
}

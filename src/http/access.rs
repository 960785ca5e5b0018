//! Who may use the server: the key, and the checks that keep foreign web pages out.

use std::net::IpAddr;
use std::str::FromStr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use subtle::ConstantTimeEq;

use super::error::Result;
use crate::dialects::ApiError;

pub struct Access {
    pub key: Option<ApiKey>,
    /// Besides our own. `*` is any.
    pub origins: Vec<String>,
    /// Besides the local ones. Absent when any host name will do.
    pub hosts: Option<Vec<String>>,
}

/// It has no `Debug` or `Display`, so that it cannot reach a log.
#[derive(Clone)]
pub struct ApiKey(String);

impl ApiKey {
    /// Absent if the text could not be sent as a bearer token.
    pub fn new(text: &str) -> Option<Self> {
        (!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())).then(|| Self(text.to_owned()))
    }

    /// For sending it to a peer.
    pub fn into_secret(self) -> String {
        self.0
    }

    /// Compares digests, so that the time tells nothing of the key's length either.
    fn matches(&self, offered: &str) -> bool {
        let [own, offered] = [&self.0, offered].map(|key| blake3::hash(key.as_bytes()));
        own.as_bytes().ct_eq(offered.as_bytes()).into()
    }
}

impl Access {
    pub(super) fn check_key(&self, headers: &HeaderMap) -> Result<()> {
        let Some(key) = &self.key else { return Ok(()) };
        let credentials = headers.get(header::AUTHORIZATION).and_then(|value| text(value).split_once(' '));
        let bearer =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| key);
        // A client may send both, with a placeholder in one.
        let offers = [bearer, headers.get("x-api-key").map(text)];
        if offers.into_iter().flatten().any(|offered| key.matches(offered.trim())) {
            return Ok(());
        }
        let message = match offers {
            [None, None] => "this server needs its API key, in the header `Authorization: Bearer KEY`",
            _ => "the API key is wrong",
        };
        Err(ApiError::new(StatusCode::UNAUTHORIZED, message).code("invalid_api_key"))
    }

    /// A browser names the page behind a request in `Origin`. A page can pass for our own by pointing
    /// its domain at our address, but then `Host` names that domain.
    pub(super) fn check_site(&self, headers: &HeaderMap) -> Result<()> {
        let [host, origin] = [header::HOST, header::ORIGIN].map(|name| headers.get(name).map(text));
        let forbid = |message: String| Err(ApiError::new(StatusCode::FORBIDDEN, message));
        if let Some(host) = host.filter(|host| !self.allows_host(host)) {
            return forbid(format!("the host name {host:?} is not allowed; list it in --allowed-hosts"));
        }
        let is_own = |origin: &str| {
            let authority = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
            authority.zip(host).is_some_and(|(authority, host)| authority.eq_ignore_ascii_case(host))
        };
        match origin.filter(|origin| !is_own(origin) && !lists(&self.origins, origin)) {
            Some(origin) => {
                forbid(format!("the origin {origin:?} is not allowed; list it in --allowed-origins"))
            }
            None => Ok(()),
        }
    }

    fn allows_host(&self, host: &str) -> bool {
        let Some(hosts) = &self.hosts else { return true };
        Authority::from_str(host).is_ok_and(|authority| {
            let name = authority.host().trim_end_matches('.').to_ascii_lowercase();
            is_local(&name) || lists(hosts, &name)
        })
    }
}

fn text(value: &HeaderValue) -> &str {
    value.to_str().unwrap_or_default()
}

fn lists(list: &[String], item: &str) -> bool {
    list.iter().any(|listed| listed == "*" || listed.eq_ignore_ascii_case(item))
}

fn is_local(name: &str) -> bool {
    match name.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => ["localhost", "host.docker.internal"].contains(&name) || name.ends_with(".localhost"),
    }
}

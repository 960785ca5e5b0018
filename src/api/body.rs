//! A request's JSON, from which each typed group of fields takes its own. What is left over is unknown.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::Response;
use futures_util::StreamExt;
use serde::de::{self, DeserializeOwned, Visitor};
use serde_json::{Map, Value};
use tokio::runtime::Handle;
use tokio::sync::OwnedSemaphorePermit;

use super::error::{ApiError, Result};
use super::queue::Ticket;
use super::service::loaded;
use super::{RequestLimits, Service, ServiceSlot};
use crate::json;

const MAX_IGNORED_NAMES: usize = 32;
const MAX_IGNORED_NAME_BYTES: usize = 64;

/// When a request's headers came, and by when its body must.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub time: Instant,
    pub deadline: tokio::time::Instant,
}

/// What a request holds from its arrival to its end.
pub struct Admission {
    pub arrived: Instant,
    pub ticket: Ticket,
}

/// A body that is not parsed yet, since that is too slow for the threads that serve connections.
pub struct RawBody {
    bytes: Vec<u8>,
    request_id: Option<String>,
    pub admission: Arc<Admission>,
}

pub fn request_id(headers: &HeaderMap) -> Option<String> {
    headers.get("x-request-id").map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned())
}

impl FromRequest<ServiceSlot> for RawBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, slot: &ServiceSlot) -> Result<Self> {
        let (service, (head, body)) = (loaded(slot)?, request.into_parts());
        let Arrival { time, deadline } = *head.extensions.get().expect("the outermost layer notes it");
        let announced =
            head.headers.get(header::CONTENT_LENGTH).and_then(|len| len.to_str().ok()?.parse().ok());
        service.limits.check_body(announced.unwrap_or(0))?;
        let (ticket, mut bytes, mut pieces) = (service.queue.ticket(), Vec::new(), body.into_data_stream());
        let too_slow = |_| {
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time (--read-timeout)")
        };
        while let Some(piece) = tokio::time::timeout_at(deadline, pieces.next()).await.map_err(too_slow)? {
            let piece = piece.map_err(|error| {
                ApiError::new(StatusCode::BAD_REQUEST, format!("the body is cut off: {error}"))
            })?;
            service.limits.check_body(bytes.len() + piece.len())?;
            ticket.hold(piece.len())?;
            bytes.extend_from_slice(&piece);
        }
        let admission = Arc::new(Admission { arrived: time, ticket });
        Ok(Self { bytes, request_id: request_id(&head.headers), admission })
    }
}

impl RawBody {
    /// For a request from inside the process.
    pub fn local(service: &Service, body: &Value) -> Self {
        let admission = Arc::new(Admission { arrived: Instant::now(), ticket: service.queue.ticket() });
        Self { bytes: body.to_string().into_bytes(), request_id: None, admission }
    }

    pub fn parse(&self, limits: &RequestLimits) -> Result<Body> {
        let broken = |problem| {
            ApiError::new(StatusCode::BAD_REQUEST, format!("the body is not a JSON object: {problem}"))
        };
        limits.check_json(&self.bytes)?;
        match json::parse(&self.bytes).map_err(|error| broken(error.to_string()))? {
            Value::Object(mut fields) => {
                json::tidy(&mut fields);
                limits.check_schemas(&fields)?;
                Ok(Body {
                    fields,
                    ignored: Vec::new(),
                    request_id: self.request_id.clone(),
                    most_tokens: None,
                    admission: Arc::clone(&self.admission),
                    turn: None,
                })
            }
            _ => Err(broken("it is JSON of another kind".to_owned())),
        }
    }
}

pub struct Body {
    fields: Map<String, Value>,
    ignored: Vec<String>,
    /// From the `X-Request-Id` header.
    pub request_id: Option<String>,
    /// The longest prompt that the request can use. Absent if it truncates, or only counts tokens.
    pub most_tokens: Option<usize>,
    /// Preparing goes on if the client leaves, so these two stay taken for as long as the body lives.
    admission: Arc<Admission>,
    pub turn: Option<OwnedSemaphorePermit>,
}

impl Body {
    /// Lets another request be prepared during `wait`, and then waits for a new turn.
    pub fn without_turn(&mut self, wait: impl FnOnce(&Ticket) -> Result<()>) -> Result<()> {
        self.turn = None;
        wait(&self.admission.ticket)?;
        self.turn = Handle::current().block_on(self.admission.ticket.turn());
        Ok(())
    }

    /// Takes the fields that the struct `T` declares.
    pub fn read<T: DeserializeOwned>(&mut self) -> Result<T> {
        let fields = field_names::<T>().iter().filter_map(|&name| self.fields.shift_remove_entry(name));
        Ok(json::read(fields.collect())?)
    }

    pub fn has(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.fields.shift_remove(name)
    }

    /// Adds a field as if the client had sent it, unless the value is null.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.fields.extend(
            Some(value.into()).filter(|value| !value.is_null()).map(|value| (name.to_owned(), value)),
        );
    }

    /// A count that a later step will read and check.
    pub fn peek_count(&self, name: &str) -> Option<usize> {
        self.fields.get(name)?.as_u64()?.try_into().ok()
    }

    /// Notes something that was read but has no effect.
    pub fn ignore(&mut self, name: impl Into<String>) {
        self.ignored.push(name.into());
    }

    /// Notes the keys that the object in the field `parent` does not declare.
    pub fn ignore_within(&mut self, parent: &str, unknown: &Map<String, Value>) {
        let given = unknown.iter().filter(|(_, value)| !value.is_null());
        self.ignored.extend(given.map(|(key, _)| format!("{parent}.{key}")));
    }

    pub fn into_ignored(self) -> Ignored {
        Ignored(
            self.fields
                .into_iter()
                .map(|(name, _)| name)
                .chain(self.ignored)
                .take(MAX_IGNORED_NAMES)
                .collect(),
        )
    }
}

/// The names for a reply's `x-sconce-ignored` header.
pub struct Ignored(pub Vec<String>);

impl Ignored {
    pub fn add_to(self, mut response: Response) -> Response {
        let names: Vec<_> = self.0.iter().map(|name| percent_encoded(name)).collect();
        if let (false, Ok(value)) = (names.is_empty(), HeaderValue::try_from(names.join(", "))) {
            response.headers_mut().insert("x-sconce-ignored", value);
        }
        response
    }
}

fn percent_encoded(name: &str) -> String {
    name.bytes().take(MAX_IGNORED_NAME_BYTES).fold(String::new(), |mut text, byte| {
        let is_plain = byte.is_ascii_alphanumeric() || b"_-.$[]".contains(&byte);
        let _ = if is_plain { text.write_char(byte.into()) } else { write!(text, "%{byte:02X}") };
        text
    })
}

/// The names of a struct's fields, as its derived `Deserialize` lists them.
pub fn field_names<T: DeserializeOwned>() -> &'static [&'static str] {
    struct Probe<'a>(&'a mut &'static [&'static str]);

    impl<'de> de::Deserializer<'de> for Probe<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("only the names are wanted"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &str,
            names: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = names;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
            newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut names: &[&str] = &[];
    let _ = T::deserialize(Probe(&mut names));
    names
}

//! A request's JSON, from which each typed group of fields takes its own. What is left over is unknown.

use std::fmt::Write;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use serde::de::{self, DeserializeOwned, Visitor};
use serde_json::{Map, Value};

use super::error::{ApiError, Result};
use crate::json;

pub const MAX_BYTES: usize = 32 << 20;
const MAX_IGNORED_NAMES: usize = 32;
const MAX_IGNORED_NAME_BYTES: usize = 64;

/// A body that is not parsed yet, since that is too slow for the threads that serve connections.
pub struct RawBody {
    bytes: Bytes,
    request_id: Option<String>,
}

impl<S: Send + Sync> FromRequest<S> for RawBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let request_id = request
            .headers()
            .get("x-request-id")
            .map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned());
        let bytes =
            Bytes::from_request(request, state).await.map_err(|rejection| match rejection.status() {
                status @ StatusCode::PAYLOAD_TOO_LARGE => {
                    ApiError::new(status, format!("the body is over {MAX_BYTES} bytes"))
                }
                _ => ApiError::new(StatusCode::BAD_REQUEST, rejection.body_text()),
            })?;
        Ok(Self { bytes, request_id })
    }
}

impl RawBody {
    pub fn parse(self) -> Result<Body> {
        let broken = |problem| {
            ApiError::new(StatusCode::BAD_REQUEST, format!("the body is not a JSON object: {problem}"))
        };
        match json::parse(&self.bytes).map_err(|error| broken(error.to_string()))? {
            Value::Object(mut fields) => {
                json::tidy(&mut fields);
                Ok(Body { fields, ignored: Vec::new(), request_id: self.request_id })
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
}

impl Body {
    /// Takes the fields that the struct `T` declares.
    pub fn read<T: DeserializeOwned>(&mut self) -> Result<T> {
        let fields = field_names::<T>().iter().filter_map(|&name| self.fields.shift_remove_entry(name));
        Ok(json::read(fields.collect())?)
    }

    pub fn has(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    /// Notes something that was read but has no effect.
    pub fn ignore(&mut self, name: impl Into<String>) {
        self.ignored.push(name.into());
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
pub struct Ignored(Vec<String>);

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

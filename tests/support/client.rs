//! An HTTP client that reads both generating routes, streamed or not, into one shape.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub const COMPLETIONS: &str = "/v1/completions";
pub const CHAT: &str = "/v1/chat/completions";

pub struct Client {
    pub port: u16,
}

pub struct Response {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub text: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct Reply {
    pub choices: Vec<Choice>,
    pub usage: Value,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choice {
    pub text: String,
    pub reasoning: String,
    /// Each call's name and arguments.
    pub calls: Vec<(String, String)>,
    pub finish_reason: String,
    pub stop_reason: Value,
    pub token_ids: Vec<u32>,
    /// For each token, its label and its logprob.
    pub labels: Vec<String>,
    pub logprobs: Vec<Option<f64>>,
    pub prompt_logprobs: Value,
    pub withdrawn: Vec<Value>,
}

/// The object `base` with the fields of `more`.
pub fn with(base: &Value, more: Value) -> Value {
    let mut fields = base.as_object().unwrap().clone();
    fields.extend(more.as_object().unwrap().clone());
    fields.into()
}

pub fn user(content: &str) -> Value {
    json!({"messages": [{"role": "user", "content": content}]})
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Waits for something that another thread will bring about. The deadline only ends a failing test.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// All that the server sends until it closes the connection.
pub fn rest(mut socket: TcpStream) -> String {
    let mut text = String::new();
    socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    socket.read_to_string(&mut text).unwrap();
    text
}

impl Client {
    pub fn agent() -> ureq::Agent {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        config.timeout_global(Some(Duration::from_secs(600))).build().into()
    }

    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub fn get(&self, path: &str) -> Response {
        self.ask("GET", path, &[])
    }

    /// A request with no body.
    pub fn ask(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> Response {
        let request = ureq::http::Request::builder().method(method).uri(self.url(path));
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        Response::read(Self::agent().run(request.body(()).unwrap()).unwrap())
    }

    /// The value of `name` or `name{labels}`, where the labels that every series has are left out.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
        let text = self.get("/metrics").text;
        let samples =
            text.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once(' '));
        let values: Vec<_> =
            samples.filter(|(own, _)| own.ends_with(labels)).map(|(_, value)| value).collect();
        assert_eq!(values.len(), 1, "{series} in {text}");
        values[0].parse().unwrap()
    }

    pub fn send(&self, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Response {
        let request = headers
            .iter()
            .fold(Self::agent().post(self.url(path)), |request, &(name, value)| request.header(name, value));
        Response::read(request.send(body).unwrap())
    }

    pub fn post(&self, path: &str, body: &Value) -> Response {
        self.send(path, &[], body.to_string().as_bytes())
    }

    /// Sends a request and reads nothing. Dropping the socket is a client that leaves.
    pub fn open(&self, path: &str, body: &Value) -> TcpStream {
        let (mut socket, body) = (TcpStream::connect(("127.0.0.1", self.port)).unwrap(), body.to_string());
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {}",
            body.len()
        );
        write!(socket, "{head}\r\n\r\n{body}").unwrap();
        socket
    }

    /// Opens a streamed completion, and returns once the engine has been given it.
    #[track_caller]
    pub fn started(&self, body: &Value) -> TcpStream {
        let (mut socket, mut status) =
            (self.open(COMPLETIONS, &with(body, json!({"stream": true}))), [0; 12]);
        socket.read_exact(&mut status).unwrap();
        assert_eq!(String::from_utf8_lossy(&status), "HTTP/1.1 200");
        socket
    }

    #[track_caller]
    pub fn generate(&self, path: &str, body: &Value) -> Reply {
        let mut reply = Reply::default();
        if body["stream"] != true {
            reply.absorb(&self.post(path, body).json());
            return reply;
        }
        let body = with(&json!({"stream_options": {"include_usage": true}}), body.clone());
        self.post(path, &body).chunks().iter().for_each(|chunk| reply.absorb(chunk));
        reply
    }

    /// The choices of a repeatable request, which must be the same streamed and not.
    #[track_caller]
    pub fn both_ways(&self, path: &str, body: &Value) -> Vec<Choice> {
        let (whole, streamed) =
            (self.generate(path, body), self.generate(path, &with(body, json!({"stream": true}))));
        assert_eq!(whole.choices, streamed.choices, "{body}");
        assert_eq!(whole.usage["total_tokens"], streamed.usage["total_tokens"]);
        whole.choices
    }
}

impl Response {
    fn read(mut response: ureq::http::Response<ureq::Body>) -> Self {
        let text = response.body_mut().with_config().limit(1 << 28).read_to_string().unwrap();
        Self { status: response.status().as_u16(), headers: response.headers().clone(), text }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub fn chunks(&self) -> Vec<Value> {
        assert_eq!(
            (self.status, self.header("content-type")),
            (200, Some("text/event-stream")),
            "{}",
            self.text
        );
        let events = self.text.strip_suffix("data: [DONE]\n\n").unwrap().split_terminator("\n\n");
        let events = events.filter(|event| !event.starts_with(':'));
        events.map(|event| serde_json::from_str(event.strip_prefix("data: ").unwrap()).unwrap()).collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The error object, which must have OpenAI's shape.
    #[track_caller]
    pub fn error(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        let error = serde_json::from_str::<Value>(&self.text).unwrap()["error"].take();
        assert_eq!(
            error.as_object().unwrap().keys().collect::<Vec<_>>(),
            ["message", "type", "param", "code"]
        );
        assert_eq!(error["type"], if status < 500 { "invalid_request_error" } else { "server_error" });
        error
    }

    /// Asserts a 400 that names `param` and whose message has `words`.
    #[track_caller]
    pub fn refuses(&self, param: &str, words: &str) {
        let error = self.error(400);
        assert!(
            error["param"] == param && error["message"].as_str().unwrap().contains(words),
            "not {param}, {words}: {error}"
        );
    }
}

impl Reply {
    #[track_caller]
    fn absorb(&mut self, chunk: &Value) {
        assert!(chunk["error"].is_null(), "{chunk}");
        self.usage = chunk["usage"].clone();
        for part in items(&chunk["choices"]) {
            let index = part["index"].as_u64().unwrap() as usize;
            self.choices.resize(self.choices.len().max(index + 1), Choice::default());
            self.choices[index].absorb(part, chunk);
        }
    }
}

impl Choice {
    fn absorb(&mut self, part: &Value, chunk: &Value) {
        assert_eq!(self.finish_reason, "", "only a choice's last chunk has a finish_reason");
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let message = part.get("message").unwrap_or(&part["delta"]);
        self.text += &(text(&part["text"]) + &text(&message["content"]));
        self.reasoning += &text(&message["reasoning"]);
        assert_eq!(message["reasoning"], message["reasoning_content"]);
        for call in items(&message["tool_calls"]) {
            if call["id"].is_string() {
                self.calls.push((text(&call["function"]["name"]), String::new()));
            }
            assert!(part.get("message").is_some() || call["index"] == self.calls.len() - 1);
            self.calls.last_mut().unwrap().1 += &text(&call["function"]["arguments"]);
        }
        (self.finish_reason, self.stop_reason) = (text(&part["finish_reason"]), part["stop_reason"].clone());
        self.token_ids.extend(items(&part["token_ids"]).map(|id| id.as_u64().unwrap() as u32));
        self.withdrawn.extend(items(&part["withdrawn"]).cloned());
        let (logprobs, entries) = (&part["logprobs"], || items(&part["logprobs"]["content"]));
        self.labels
            .extend(items(&logprobs["tokens"]).chain(entries().map(|entry| &entry["token"])).map(text));
        self.logprobs.extend(
            items(&logprobs["token_logprobs"])
                .chain(entries().map(|entry| &entry["logprob"]))
                .map(Value::as_f64),
        );
        if let Some(scores) =
            [&part["prompt_logprobs"], &chunk["prompt_logprobs"]].into_iter().find(|scores| !scores.is_null())
        {
            self.prompt_logprobs = scores.clone();
        }
    }
}

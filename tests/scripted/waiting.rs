//! What streams and the log tell while a request has nothing to show.

use std::io::{BufRead, BufReader, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use sconce::{History, LogitsProcessor};
use serde_json::{Value, json};

use crate::model::{Gate, letters, says, spoken};
use crate::server::{Server, Setup};
use crate::support::{CHAT, COMPLETIONS, Client, eventually, items, user, with};

const RESPONSES: &str = "/v1/responses";
const IMPATIENT: [&str; 2] = ["--sse-keep-alive", "0.01"];

/// A stream that is read as it comes.
struct Stream {
    lines: Box<dyn Iterator<Item = String>>,
    events: Vec<Value>,
    comments: Vec<String>,
}

impl Stream {
    fn open(server: &Server, path: &str, body: &Value) -> Self {
        let body = with(body, json!({"stream": true, "temperature": 0})).to_string();
        let response =
            Client::agent().post(format!("http://127.0.0.1:{}{path}", server.port)).send(body).unwrap();
        assert_eq!(response.status(), 200);
        let lines = BufReader::new(response.into_body().into_reader()).lines().map(Result::unwrap);
        Self { lines: Box::new(lines), events: Vec::new(), comments: Vec::new() }
    }

    fn next(&mut self) -> Option<&Value> {
        for line in &mut self.lines {
            self.comments.extend(line.strip_prefix(": ").map(str::to_owned));
            if let Some(data) = line.strip_prefix("data: ").filter(|data| data.starts_with('{')) {
                return Some(self.events.push_mut(data.parse().unwrap()));
            }
        }
        None
    }

    /// Reads on until three events have come that add nothing.
    #[track_caller]
    fn outwait(&mut self) {
        for _ in 0..3 {
            while !is_keep_alive(self.next().expect("the stream has ended")) {}
        }
    }

    /// The text of the whole reply, which must be one reply in its events' ids and numbers too.
    fn text(&mut self) -> String {
        while self.next().is_some() {}
        let replies = self.events.iter().map(|event| event.get("response").unwrap_or(event));
        let mut names = Vec::from_iter(
            replies
                .filter(|it| it["id"].is_string())
                .map(|it| [&it["id"], &it["created"], &it["created_at"]]),
        );
        names.dedup();
        assert!(names.len() <= 1, "{names:?}");
        for (number, event) in self.events.iter().enumerate() {
            assert!(event.get("sequence_number").is_none_or(|own| own == number), "{event}");
        }
        let places = ["/choices/0/text", "/choices/0/delta/content", "/delta", "/delta/text"];
        self.events
            .iter()
            .flat_map(|event| places.map(|place| event.pointer(place)?.as_str()))
            .flatten()
            .collect()
    }
}

fn is_keep_alive(event: &Value) -> bool {
    let choice = &event["choices"][0];
    let is_blank =
        choice["finish_reason"].is_null() && (choice["text"] == "" || choice["delta"] == json!({}));
    is_blank || matches!(event["type"].as_str(), Some("response.in_progress" | "keepalive" | "ping"))
}

fn routes(more: Value) -> [(&'static str, Value); 4] {
    [
        (COMPLETIONS, json!({"prompt": "<|bot|>"})),
        (CHAT, user("hi")),
        (RESPONSES, json!({"input": "hi"})),
        ("/v1/messages", user("hi")),
    ]
    .map(|(path, body)| (path, with(&body, more.clone())))
}

#[test]
fn every_stream_sends_events_while_its_prompt_is_read_or_waits_in_the_queue() {
    let gate = Gate::closed();
    let server = Setup::new(gate.before(says(&["да"]))).flags(&IMPATIENT).start();
    let mut streams = routes(json!({})).map(|(path, body)| Stream::open(&server, path, &body));
    streams.iter_mut().for_each(Stream::outwait);
    gate.open();
    for mut stream in streams {
        assert_eq!(stream.text(), "да");
        let roles = stream.events.iter().filter(|event| event["choices"][0]["delta"]["role"].is_string());
        assert!(roles.count() <= 1, "SDKs join a role that is repeated");
    }
}

#[test]
fn every_stream_sends_events_while_its_text_is_held_back() {
    let server = Setup::new(letters()).blocks(1 << 14).flags(&IMPATIENT).start();
    for (path, body) in routes(json!({"stop": "a".repeat(60_000), "max_tokens": 60_000})) {
        let (before, mut stream) =
            (server.metric("vllm:generation_tokens_total"), Stream::open(&server, path, &body));
        eventually(|| server.metric("vllm:generation_tokens_total") > before);
        stream.outwait();
    }
}

#[test]
fn a_response_with_an_open_item_is_not_announced_again() {
    let (gate, script) = (Gate::closed(), says(&["ab"]));
    let held = gate.before(Arc::clone(&script));
    let script = Arc::new(
        move |history: &[_]| if spoken(history).is_empty() { script(history) } else { held(history) },
    );
    let server = Setup::new(script).flags(&IMPATIENT).start();
    let mut stream = Stream::open(&server, RESPONSES, &json!({"input": "hi"}));
    while stream.next().unwrap()["delta"] != "a" {}
    assert_eq!(stream.next().unwrap()["type"], "keepalive");
    gate.open();
    assert_eq!(stream.text(), "ab");
}

#[derive(Clone)]
struct Idle;

impl LogitsProcessor for Idle {
    fn apply(&mut self, _: &mut [f32], _: History) {}
}

#[test]
fn a_stream_that_is_slow_to_prepare_begins_early_and_then_goes_on_or_fails() {
    // The larger body is parsed once to be checked, and again in its turn.
    for (padding, is_refused) in [(0, false), (100_000, false), (0, true)] {
        let (mut setup, opened) =
            (Setup::new(says(&["да"])).flags(&IMPATIENT), Arc::<OnceLock<()>>::default());
        let gate = Arc::clone(&opened);
        setup.registry.register("slow", move |_| {
            gate.wait();
            if is_refused { Err("a late refusal".to_owned()) } else { Ok(Idle) }
        });
        let server = setup.start();
        let more = json!({"logits_processors": ["slow"], "length_penalty": 2, "cache_salt": "s", "padding": "x".repeat(padding)});
        let mut streams = routes(more).map(|(path, body)| Stream::open(&server, path, &body));
        streams.iter_mut().for_each(Stream::outwait);
        opened.set(()).unwrap();
        for mut stream in streams {
            assert_eq!(stream.text(), if is_refused { "" } else { "да" });
            assert_eq!(stream.events.last().unwrap().to_string().contains("a late refusal"), is_refused);
            assert_eq!(stream.comments == ["x-sconce-ignored: padding, length_penalty"], !is_refused);
        }
        assert_eq!(server.get("/metrics").text.contains("status=\"400\""), is_refused);
    }
}

#[test]
fn lines_that_began_early_name_what_was_ignored_in_the_last() {
    let (mut setup, opened) = (Setup::new(says(&["да"])).flags(&IMPATIENT), Arc::<OnceLock<()>>::default());
    let gate = Arc::clone(&opened);
    setup.registry.register("slow", move |_| {
        gate.wait();
        Ok(Idle)
    });
    let server = setup.start();
    let options = json!({"logits_processors": ["slow"], "length_penalty": 2, "num_ctx": 8});
    let mut stream = Stream::open(&server, "/api/generate", &json!({"prompt": "hi", "options": options}));
    assert!(stream.lines.next().unwrap().contains(r#""response":"","done":false"#));
    opened.set(()).unwrap();
    let lines = Vec::from_iter(stream.lines.map(|line| line.parse::<Value>().unwrap()));
    assert_eq!(String::from_iter(lines.iter().filter_map(|line| line["response"].as_str())), "да");
    assert_eq!(lines.last().unwrap()["ignored"], json!(["options.num_ctx", "options.length_penalty"]));
}

#[test]
fn a_response_that_overflows_after_its_stream_has_begun_keeps_the_code_for_that() {
    let (preparing, opened) = (Arc::new(AtomicUsize::new(0)), Arc::<OnceLock<()>>::default());
    let (count, gate) = (Arc::clone(&preparing), Arc::clone(&opened));
    let mut setup = Setup::new(says(&["да"])).flags(&IMPATIENT);
    setup.registry.register("slow", move |_| {
        count.fetch_add(1, SeqCst);
        gate.wait();
        Ok(Idle)
    });
    let server = setup.start();
    // These take every turn to be prepared.
    let _slow =
        [(); 8].map(|()| server.open(COMPLETIONS, &json!({"prompt": "a", "logits_processors": ["slow"]})));
    eventually(|| preparing.load(SeqCst) == 8);
    let streams = [
        (json!({"input": "я".repeat(1000)}), "context_length_exceeded"),
        (json!({"input": "hi", "top_p": 2}), "invalid_prompt"),
    ]
    .map(|(body, code)| (Stream::open(&server, RESPONSES, &body), code));
    opened.set(()).unwrap();
    for (mut stream, code) in streams {
        assert_eq!(stream.text(), "");
        let last = stream.events.last().unwrap();
        assert_eq!([&last["type"], &last["response"]["error"]["code"]], ["response.failed", code]);
    }
}

#[test]
fn progress_is_reported_on_request_from_the_cached_tokens_to_the_last() {
    let server = Setup::new(letters()).flags(&["--max-num-batched-tokens", "16"]).start();
    let progress = |path, body: Value| {
        let body = with(&json!({"stream": true, "max_tokens": 1, "return_progress": true}), body);
        let chunks = server.post(path, &body).chunks();
        let reports = chunks.iter().filter_map(|chunk| {
            let report = chunk.get("prompt_progress")?;
            assert!(is_keep_alive(chunk) && report["time_ms"].is_u64(), "{chunk}");
            Some(json!([chunk["choices"][0]["index"], report["total"], report["cache"], report["processed"]]))
        });
        reports.collect::<Value>()
    };
    let text = "я".repeat(20);
    let cold = progress(COMPLETIONS, json!({"prompt": text}));
    let read = Vec::from_iter(items(&cold).map(|report| report[3].as_u64().unwrap()));
    assert!(read.len() >= 4 && read.is_sorted_by(|a, b| a < b), "{cold}");
    assert_eq!([&cold[0], &cold[read.len() - 1]], [&json!([0, 40, 0, 0]), &json!([0, 40, 0, 40])]);
    assert_eq!(
        progress(COMPLETIONS, json!({"prompt": text + "ab"})),
        json!([[0, 42, 40, 40], [0, 42, 40, 42]])
    );
    assert_eq!(progress(CHAT, user("a")), json!([[0, 4, 0, 0], [0, 4, 0, 4]]));
    let two = progress(COMPLETIONS, json!({"prompt": ["a", "bc"], "n": 2}));
    assert!(
        [json!([0, 1, 0, 1]), json!([2, 2, 0, 2])].iter().all(|last| items(&two).any(|it| it == last)),
        "{two}"
    );
    assert_eq!(progress(CHAT, with(&user("b"), json!({"return_progress": false}))), json!([]));
    let whole = server.post(COMPLETIONS, &json!({"prompt": "a", "return_progress": true}));
    assert_eq!(whole.header("x-sconce-ignored"), Some("return_progress"));
}

/// What all the servers of this process have logged under this id.
fn logged(id: &str) -> Vec<Value> {
    static TEXT: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    struct Sink;
    impl Write for Sink {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            TEXT.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    static SUBSCRIBED: LazyLock<()> =
        LazyLock::new(|| tracing_subscriber::fmt().json().flatten_event(true).with_writer(|| Sink).init());
    LazyLock::force(&SUBSCRIBED);
    let text = String::from_utf8(TEXT.lock().unwrap().clone()).unwrap();
    text.lines().filter(|line| line.contains(id)).map(|line| line.parse().unwrap()).collect()
}

#[test]
fn the_log_follows_a_long_prompt_and_has_the_cached_tokens_of_one_that_is_given_up() {
    const ID: &str = "the-one-that-is-given-up";
    assert!(logged(ID).is_empty());
    let gate = Gate::closed();
    let held = gate.before(letters());
    let script =
        Arc::new(move |history: &[_]| if history.len() > 100 { held(history) } else { letters()(history) });
    let server = Setup::new(script).blocks(1024).flags(&["--max-num-batched-tokens", "256"]).start();
    server.complete(json!({"prompt": "b".repeat(40), "max_tokens": 1}));
    let client = server.started(&json!({"prompt": "b".repeat(3000), "request_id": ID}));
    eventually(|| logged(ID).len() == 2);
    drop(client);
    eventually(|| logged(ID).len() == 3);
    gate.open();
    let lines = logged(ID);
    for (line, least) in lines.iter().zip([1064, 2088]) {
        assert_eq!(
            line,
            &with(line, json!({"message": "reading", "prompt_tokens": 3000, "cached_tokens": 40}))
        );
        assert!((least..3000).contains(&line["read_tokens"].as_u64().unwrap()), "{line}");
    }
    assert_eq!(
        lines[2],
        with(&lines[2], json!({"outcome": "abort", "cached_tokens": 40, "completion_tokens": 0}))
    );
    assert!(lines[2]["queue_ms"].is_u64());
}

//! Image parts: their place in a prompt, the caches, bad images, and downloads.

use std::io::{BufRead, BufReader, Cursor, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use image::{ImageFormat, Rgb, RgbImage};
use serde_json::{Value, json};

use crate::model::{PIECES, noisy};
use crate::server::{Server, Setup};
use crate::support::{CHAT, data_url, image_file, showing, with};

/// `<bos>` is the scripted model's placeholder.
const TEMPLATE: &str = "{% for m in messages %}<|user|>{% for part in m.content %}\
    {{ '<bos>' if part.type == 'image' else part.text }}{% endfor %}<eot>{% endfor %}<|bot|>";

fn start(flags: &[&str]) -> Server {
    Setup::new(noisy(&["abc"])).seeing().template(TEMPLATE).flags(flags).start()
}

fn png(shade: u8) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    RgbImage::from_pixel(30, 20, Rgb([shade; 3])).write_to(&mut file, ImageFormat::Png).unwrap();
    file.into_inner()
}

fn about(urls: &[String]) -> Value {
    with(&showing(urls, "auto", "what is this?"), json!({"max_tokens": 4}))
}

fn shades(shades: &[u8]) -> Value {
    about(&Vec::from_iter(shades.iter().map(|&shade| data_url(&png(shade)))))
}

#[test]
fn images_take_their_places_and_a_spelled_placeholder_stays_text() {
    let server = start(&[]);
    let image = json!({"type": "image_url", "image_url": data_url(&png(1))});
    let text = |text| json!({"type": "text", "text": text});
    let turns = [json!([text("a<bos>"), image, text("b")]), json!([image])];
    let request = json!({"messages": turns.map(|content| json!({"role": "user", "content": content})), "max_tokens": 1});
    let (prompt, tokens) = server.render(&request);
    let rows = "<bos>".repeat(3);
    assert_eq!(prompt, format!("<|user|>a<bos>{rows}b<eot><|user|>{rows}<eot><|bot|>"));
    assert_eq!(tokens.iter().filter(|&&token| token == crate::model::id("<bos>")).count(), 6);
    assert_eq!(server.generate(CHAT, &request).usage["prompt_tokens"], tokens.len());
}

#[test]
fn a_processors_template_file_wins_over_the_tokenizers() {
    let setup = Setup::new(noisy(&["abc"])).seeing();
    let server = setup.file("chat_template.json", json!({"chat_template": TEMPLATE})).start();
    assert_eq!(server.render(&shades(&[1])), start(&[]).render(&shades(&[1])));
}

#[test]
fn the_responses_route_shows_the_model_the_same_image() {
    let (server, limit) = (start(&[]), json!({"max_tokens": 20}));
    let image = json!({"type": "input_image", "image_url": data_url(&png(1))});
    let content = json!([image, {"type": "input_text", "text": "what is this?"}]);
    let request =
        json!({"input": [{"role": "user", "content": content}], "temperature": 0, "max_output_tokens": 20});
    let expected = server.generate(CHAT, &with(&shades(&[1]), limit)).choices.remove(0).text;
    assert_eq!(server.post("/v1/responses", &request).json()["output"][0]["content"][0]["text"], expected);
    let content = json!([image, {"type": "input_image", "image_url": data_url(b"")}]);
    let request = json!({"input": [{"role": "user", "content": content}]});
    server.post("/v1/responses", &request).refuses("input", "the image is empty (image 2 of 2)");
}

#[test]
fn the_caches_key_on_the_pixels_and_the_salt() {
    let server = start(&[]);
    // The cached tokens, the tiles that the tower ran on, and the answer.
    let ask = |request: &Value| {
        let before = server.pieces();
        let mut reply = server.generate(CHAT, request);
        let cached = reply.usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap();
        ((cached, (server.pieces() - before) / PIECES), reply.choices.remove(0))
    };
    let (work, first) = ask(&shades(&[1, 2]));
    assert_eq!(work, (0, 2));
    assert_eq!(ask(&shades(&[1, 2])), ((20, 0), first.clone()));
    assert_eq!(ask(&with(&shades(&[1, 2]), json!({"cache_salt": "s"}))), ((0, 2), first.clone()));
    for (images, expected) in [([1, 3], (4, 1)), ([2, 1], (0, 0))] {
        let (work, answer) = ask(&shades(&images));
        assert_eq!(work, expected);
        assert_ne!(answer.logprobs, first.logprobs);
        assert_eq!(answer, start(&[]).generate(CHAT, &shades(&images)).choices[0]);
    }
}

#[test]
fn a_bad_image_is_named_with_its_place() {
    let server = start(&["--max-image-size", "7400B", "--max-image-pixels", "100000", "--max-images", "3"]);
    let (house, stop) = (image_file("house.png"), image_file("stop.jpg"));
    let mut damaged = house.clone();
    damaged[500] ^= 1;
    for (url, words) in [
        (data_url(&house[..900]), "the PNG image is cut off"),
        (data_url(&stop[..5000]), "the JPEG image is cut off"),
        (data_url(&damaged), "the PNG image is broken"),
        (data_url(b""), "the image is empty"),
        (data_url(b"<html>"), "the data is not a PNG, JPEG, WebP or GIF image"),
        (data_url(b"GIF89a\x01\0\x01\0\0\0\0 and so on"), "the GIF image is broken"),
        (data_url(b"BM and so on"), "the image is a BMP file"),
        (data_url(&[stop, house].concat()), "the image has more than 7400 bytes"),
        (data_url(&image_file("banner.webp")), "the image takes 700 × 150 pixels, and the limit is 100000"),
        ("data:image/png;base64,*".to_owned(), "the image's base64 is broken"),
        ("data:image/png,abc".to_owned(), "a data URL must have the form"),
        ("house.png".to_owned(), "the URL must start with data:"),
        ("file:///house.png".to_owned(), "the URL must start with data:"),
    ] {
        let request = about(&[data_url(&png(1)), url]);
        server.post(CHAT, &request).refuses("messages", &format!("`messages[0].content[1]`: {words}"));
    }
    server.post(CHAT, &shades(&[1; 4])).refuses("messages", "has 4 images, and the limit is 3");
    server.post(CHAT, &showing(&[data_url(&png(1))], "huge", "")).refuses("messages", "`detail` must be");
    let no_url = json!({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": 3}]}]});
    server.post(CHAT, &no_url).refuses("messages", "an image part must be");
    let truncated = |keep| server.post(CHAT, &with(&shades(&[1]), json!({"truncate_prompt_tokens": keep})));
    truncated(5).refuses("truncate_prompt_tokens", "cannot cut a prompt with images");
    truncated(100).json();
    assert_eq!(server.pieces(), PIECES);
}

#[test]
fn an_image_that_the_model_would_not_see_is_refused() {
    let text_only = Setup::new(noisy(&["abc"])).template(TEMPLATE).start();
    text_only.post(CHAT, &shades(&[1])).refuses("messages", "this model reads only text");
    let blind_template = Setup::new(noisy(&["abc"])).seeing().start();
    blind_template.post(CHAT, &shades(&[1])).refuses("messages", "the chat template wrote <bos> 0 times");
    let small = Setup::new(noisy(&["abc"])).seeing().template(TEMPLATE).blocks(8).start();
    let overflow = small.post(CHAT, &shades(&[1; 20]));
    assert_eq!(overflow.error(400)["code"], "context_length_exceeded");
    overflow.refuses("messages", "this model's maximum context length is");
}

#[test]
fn a_fault_in_the_tower_fails_that_request_alone() {
    let server = start(&[]);
    server.post(CHAT, &shades(&[crate::model::FAULTY_SHADE])).error(500);
    assert_eq!(server.generate(CHAT, &shades(&[1])), start(&[]).generate(CHAT, &shades(&[1])));
}

/// A web server on loopback. `/to/URL` redirects there, and `/stall` never answers.
struct Host {
    address: String,
    /// One for each request, open if it stalls.
    sockets: Arc<Mutex<Vec<Option<TcpStream>>>>,
}

impl Host {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = Self { address: listener.local_addr().unwrap().to_string(), sockets: Arc::default() };
        let sockets = Arc::clone(&host.sockets);
        std::thread::spawn(move || {
            for mut socket in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&socket).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head[0].split(' ').nth(1).unwrap();
                sockets.lock().unwrap().push((path == "/stall").then(|| socket.try_clone().unwrap()));
                let (status, body) = match (path, path.strip_prefix("/to/")) {
                    (_, Some(target)) => (format!("302 Found\r\nLocation: {target}"), Vec::new()),
                    ("/loop", _) => ("302 Found\r\nLocation: /loop".to_owned(), Vec::new()),
                    ("/image", _) => ("200 OK".to_owned(), png(1)),
                    ("/large", _) => ("200 OK".to_owned(), vec![0; 2000]),
                    ("/stall", _) => continue,
                    _ => ("404 Not Found".to_owned(), Vec::new()),
                };
                let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n");
                let _ = socket.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        host
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address)
    }

    fn requests(&self) -> usize {
        self.sockets.lock().unwrap().len()
    }
}

#[test]
fn only_listed_hosts_are_asked_even_through_redirects() {
    let [first, second, unlisted] = std::array::from_fn(|_| Host::start());
    start(&[]).post(CHAT, &about(&[first.url("image")])).refuses("messages", "--allowed-media-domains");
    assert_eq!(first.requests(), 0);

    let listed = format!("{},{}", first.address, second.address);
    let server = start(&["--allowed-media-domains", &listed, "--max-image-size", "1KB"]);
    let via_first = |host: &Host| first.url(&format!("to/{}", host.url("image")));
    for url in [first.url("image"), via_first(&second)] {
        assert_eq!(
            server.generate(CHAT, &about(&[url])).choices,
            server.generate(CHAT, &shades(&[1])).choices
        );
    }
    for (url, words) in [
        (unlisted.url("image"), "fetches no images from 127.0.0.1:"),
        (via_first(&unlisted), "it redirects, and this server fetches no images from 127.0.0.1:"),
        (first.url("loop"), "it redirects more than 5 times"),
        (first.url("missing"), "its host answered 404"),
        (first.url("large"), "more than 1000 bytes"),
    ] {
        server.post(CHAT, &about(&[url])).refuses("messages", words);
    }
    assert_eq!(unlisted.requests(), 0);
}

#[test]
fn a_stalled_host_holds_up_only_its_own_requests() {
    let host = Host::start();
    let stalled = about(&[host.url("stall")]);
    let hasty = start(&["--allowed-media-domains", &host.address, "--image-fetch-timeout", "1"]);
    hasty.post(CHAT, &stalled).refuses("messages", "its host took too long");

    let patient = start(&["--allowed-media-domains", &host.address, "--image-fetch-timeout", "3000"]);
    let _waiting = Vec::from_iter((0..20).map(|_| patient.open(CHAT, &stalled)));
    crate::support::eventually(|| host.requests() == 21);
    patient.generate(CHAT, &shades(&[1]));
    // The server cannot stop while its downloads go on.
    host.sockets.lock().unwrap().clear();
}

#[test]
fn the_disk_cache_knows_an_image_by_its_pixels_and_spares_the_tower() {
    let folder = tempfile::tempdir().unwrap();
    let outcomes = [1, 2, 1].map(|shade| {
        let server = start(&["--disk-cache", folder.path().to_str().unwrap()]);
        let choices =
            server.generate(CHAT, &with(&shades(&[shade]), json!({"seed": 1, "logprobs": true}))).choices;
        server.complete(json!({"max_tokens": 1}));
        crate::support::eventually(|| server.metric("sconce:disk_cache_pending_entries") == 0.0);
        (server.pieces(), choices)
    });
    assert_eq!(outcomes.each_ref().map(|(pieces, _)| *pieces), [PIECES, PIECES, 0]);
    assert!(outcomes[0].1 == outcomes[2].1 && outcomes[0].1 != outcomes[1].1);
}

//! `image_url` parts: from their URLs to tiles in a prompt.

mod fetch;

use std::time::{Duration, Instant};

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use serde::Deserialize;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use self::fetch::Fetcher;
pub use self::fetch::ImageHost;
use super::Service;
use super::body::Body;
use super::error::{ApiError, Result, require};
use super::prompts::too_long;
use super::queue::full;
use crate::engine::{PromptInput, Tile};
use crate::picture::{Detail, Picture, Pixels, Processor};
use crate::text::TokenId;

/// Images that are decoded at once. Each may take several bytes for every pixel of the limit.
const DECODERS: usize = 2;
/// Requests that fetch or decode at once. Each takes a thread.
const READERS: usize = 64;

pub struct ImageLimits {
    /// In one request.
    pub images: usize,
    pub bytes: usize,
    pub pixels: u64,
    /// For all the downloads of one request.
    pub fetch_time: Duration,
}

/// What the requests share to read their images.
pub struct ImageReader {
    limits: ImageLimits,
    fetcher: Fetcher,
    decoders: Semaphore,
    readers: Semaphore,
}

pub struct ImagePart {
    /// Where the request has it, such as `messages[0].content[1]`.
    path: String,
    url: String,
    detail: Detail,
}

impl ImagePart {
    pub fn new(path: String, mut image_url: Value) -> Result<Self, String> {
        let detail = Option::deserialize(&image_url["detail"])
            .map_err(|_| "an image's `detail` must be \"low\", \"high\" or \"auto\"")?;
        match image_url.get_mut("url").map(Value::take).unwrap_or(image_url) {
            Value::String(url) => Ok(Self { path, url, detail: detail.unwrap_or_default() }),
            _ => Err(r#"an image part must be {"type": "image_url", "image_url": {"url": "…"}}"#.to_owned()),
        }
    }

    fn refusal(&self, problem: impl std::fmt::Display) -> ApiError {
        ApiError::invalid(&self.path, problem).param("messages")
    }
}

impl ImageReader {
    pub fn new(limits: ImageLimits, hosts: &[ImageHost]) -> Self {
        Self {
            fetcher: Fetcher::new(hosts),
            decoders: Semaphore::new(DECODERS),
            readers: Semaphore::new(READERS),
            limits,
        }
    }

    /// Blocks, and takes the time of a download from `patience`.
    fn file(&self, url: &str, patience: &mut Duration) -> Result<Vec<u8>, String> {
        if url.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:")) {
            return data_of(url, self.limits.bytes);
        }
        let start = Instant::now();
        let file = Handle::current().block_on(self.fetcher.fetch(url, self.limits.bytes, *patience));
        *patience = patience.saturating_sub(start.elapsed());
        file
    }

    fn picture(
        &self,
        part: &ImagePart,
        processor: &Processor,
        placeholder: &str,
        patience: &mut Duration,
    ) -> Result<Picture, String> {
        let file = self.file(&part.url, patience)?;
        let _turn = Handle::current().block_on(self.decoders.acquire());
        processor.read(&file, part.detail, placeholder, self.limits.pixels).map_err(|error| error.to_string())
    }
}

/// The prompt for `text`, in which the chat template has written one placeholder for each image.
pub fn prompt(
    service: &Service,
    body: &mut Body,
    text: &str,
    parts: Vec<ImagePart>,
    encode: impl FnOnce(&str) -> Result<Vec<TokenId>>,
) -> Result<PromptInput> {
    let Some(first) = parts.first() else { return Ok(PromptInput::Tokens(encode(text)?.into())) };
    let (reader, context) = (&service.images, service.context_len());
    let vision = service.engine.info().vision.as_ref();
    let processor =
        &vision.ok_or_else(|| first.refusal("is an image, and this model reads only text"))?.processor;
    let (count, limit) = (parts.len(), reader.limits.images);
    require!(count <= limit, "messages", "has {count} images, and the limit is {limit} (--max-images)");
    let placeholder = service.tokenizer.entry(processor.placeholder);
    let placeholder =
        placeholder.ok_or_else(|| first.refusal("the model's tokenizer lacks its image token"))?;
    let written = text.matches(&placeholder).count();
    require!(
        written == count,
        "messages",
        "has {count} images, but the chat template wrote {placeholder} {written} times"
    );

    let mut around = text.split(&placeholder);
    let mut text = around.next().unwrap_or_default().to_owned();
    let (mut tiles, mut patience) = (Vec::new(), reader.limits.fetch_time);
    let _seat = reader
        .readers
        .try_acquire()
        .map_err(|_| full(format!("{READERS} requests are reading their images")))?;
    // A slow host or a large image must not keep other requests from being prepared.
    body.without_turn(|ticket| {
        for (number, (part, after)) in (1..).zip(parts.into_iter().zip(around)) {
            let picture = reader.picture(&part, processor, &placeholder, &mut patience);
            // The part's path means nothing to callers that did not send `messages`.
            let which = if count > 1 { format!(" (image {number} of {count})") } else { String::new() };
            let picture = picture.map_err(|problem| part.refusal(problem + &which))?;
            let rows = (tiles.len() + picture.tiles.len()) * processor.rows_per_tile;
            if rows >= context {
                let problem =
                    format!("the images take at least {rows} tokens, and the context has {context}");
                return Err(too_long("messages", problem));
            }
            // A file of a hundred bytes can become megabytes of tiles.
            ticket.hold(picture.tiles.iter().map(|pixels| pixels.len()).sum())?;
            tiles.extend(picture.tiles);
            text.extend([picture.text.as_str(), after]);
        }
        Ok(())
    })?;
    place(&encode(&text)?, tiles, processor)
}

/// Widens each placeholder to the rows of its tile.
fn place(narrow: &[TokenId], tiles: Vec<Pixels>, processor: &Processor) -> Result<PromptInput> {
    let around: Vec<_> = narrow.split(|&token| token == processor.placeholder).collect();
    require!(
        around.len() == tiles.len() + 1,
        "messages",
        "the model's tokenizer does not keep its image token whole"
    );
    let mut tokens = around[0].to_vec();
    let tiles = tiles.into_iter().zip(&around[1..]).map(|(pixels, after)| {
        let positions = tokens.len()..tokens.len() + processor.rows_per_tile;
        tokens.resize(positions.end, processor.placeholder);
        tokens.extend_from_slice(after);
        Tile::new(positions, pixels)
    });
    Ok(PromptInput::Pictured { tiles: tiles.collect(), tokens: tokens.into() })
}

/// The media type is not read: clients often get it wrong, and the file tells its own.
fn data_of(url: &str, max_bytes: usize) -> Result<Vec<u8>, String> {
    let (_, data) = url
        .split_once(',')
        .filter(|(head, _)| head.rsplit(';').next().is_some_and(|last| last.eq_ignore_ascii_case("base64")))
        .ok_or("a data URL must have the form data:image/png;base64,…")?;
    // The `base64` program wraps its lines.
    let data: Vec<u8> = data.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let lenient = GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let file = GeneralPurpose::new(&alphabet::STANDARD, lenient)
        .decode(data)
        .map_err(|error| format!("the image's base64 is broken or cut off: {error}"))?;
    if file.len() > max_bytes { Err(too_many_bytes(max_bytes)) } else { Ok(file) }
}

fn too_many_bytes(limit: usize) -> String {
    format!("the image has more than {limit} bytes (--max-image-size)")
}

//! `sconce bench`: a load of streamed completions, timed at the client.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use super::client::{self, Lines, chunk_of};
use super::values::positive;

/// Common enough to be one token each in most vocabularies.
const WORDS: &str = "time year people way day man thing woman life child world school state family student group \
    country problem hand part place case week company system program question work night point home water";

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sconce bench --concurrency 16 --requests 32 --input-len 128 --output-len 64"
)]
pub struct BenchFlags {
    /// The server, with or without /v1
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:8000")]
    base_url: String,

    /// The model to ask for [default: the first that the server lists]
    #[arg(long)]
    model: Option<String>,

    /// Sent as a bearer token
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,

    /// Requests in flight at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = positive)]
    concurrency: usize,

    /// Requests in all [default: twice the concurrency]
    #[arg(long, value_name = "N", value_parser = positive)]
    requests: Option<usize>,

    /// Random words in each prompt, at about one token a word
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = positive)]
    input_len: usize,

    /// Further words, with which all prompts begin
    #[arg(long, value_name = "N", default_value_t = 0)]
    prefix_len: u32,

    /// Tokens to generate for each
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = positive)]
    output_len: usize,

    /// Greedy text after random words loops, which flatters a server that speculates
    #[arg(long, default_value_t = 1.0)]
    temperature: f64,
}

/// One request, as its client saw it.
struct Timing {
    first_token: Duration,
    /// Between the chunks that had text.
    gaps: Vec<Duration>,
    prompt_tokens: u64,
    output_tokens: u64,
}

struct Client<'a> {
    http: client::Client,
    flags: &'a BenchFlags,
}

pub fn run(flags: &BenchFlags) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let http = client::Client::new("--base-url", &flags.base_url, flags.api_key.clone())?;
    let client = Client { http, flags };
    runtime.block_on(async {
        let model = client.model().await?;
        client.complete(&model, words(4), 2).await?;
        let (prefix, requests) =
            (words(flags.prefix_len as usize), flags.requests.unwrap_or(2 * flags.concurrency));
        let start = Instant::now();
        let jobs = stream::iter(0..requests)
            .map(|_| client.complete(&model, prefix.clone() + &words(flags.input_len), flags.output_len));
        let timings: Vec<_> = jobs.buffer_unordered(flags.concurrency).try_collect().await?;
        println!("{model}: {requests} requests, {} at once", flags.concurrency);
        report(&timings, start.elapsed().as_secs_f64(), (requests * flags.output_len) as u64);
        Ok(())
    })
}

fn words(count: usize) -> String {
    let words: Vec<_> = WORDS.split_whitespace().collect();
    (0..count).filter_map(|_| words.choose(&mut rand::rng())).flat_map(|word| [" ", word]).collect()
}

impl Client<'_> {
    async fn send(&self, route: &str, body: Option<Value>) -> Result<reqwest::Response> {
        let response = self.http.send(&format!("/v1/{route}"), body.as_ref()).await?;
        let (url, status) = (response.url().clone(), response.status());
        if !status.is_success() {
            bail!("{url} answered {status}: {:.300}", response.text().await?.escape_debug().to_string());
        }
        Ok(response)
    }

    async fn model(&self) -> Result<String> {
        if let Some(model) = &self.flags.model {
            return Ok(model.clone());
        }
        let list: Value = self.send("models", None).await?.json().await?;
        Ok(list["data"][0]["id"]
            .as_str()
            .context("the server lists no model; name one with --model")?
            .to_owned())
    }

    async fn complete(&self, model: &str, prompt: String, tokens: usize) -> Result<Timing> {
        let body = json!({
            "model": model, "prompt": prompt, "max_tokens": tokens, "temperature": self.flags.temperature,
            "ignore_eos": true, "stream": true, "stream_options": {"include_usage": true},
        });
        let start = Instant::now();
        let mut lines = Lines::new(self.send("completions", Some(body)).await?);
        let (mut arrivals, mut usage) = (Vec::new(), Value::Null);
        while let Some(line) = lines.next().await? {
            let Some(mut chunk) = chunk_of(&line) else { continue };
            ensure!(chunk["error"].is_null(), "the server failed in mid-stream: {}", chunk["error"]);
            if chunk["choices"][0]["text"].as_str().is_some_and(|text| !text.is_empty()) {
                arrivals.push(start.elapsed());
            }
            if !chunk["usage"].is_null() {
                usage = chunk["usage"].take();
            }
        }
        Ok(Timing {
            first_token: arrivals.first().copied().unwrap_or(start.elapsed()),
            gaps: arrivals.windows(2).map(|pair| pair[1] - pair[0]).collect(),
            prompt_tokens: usage["prompt_tokens"].as_u64().unwrap_or(0),
            output_tokens: usage["completion_tokens"].as_u64().unwrap_or(arrivals.len() as u64),
        })
    }
}

fn report(timings: &[Timing], seconds: f64, tokens_asked: u64) {
    let total = |count: fn(&Timing) -> u64| timings.iter().map(count).sum::<u64>();
    for (name, tokens) in
        [("prompt", total(|timing| timing.prompt_tokens)), ("output", total(|timing| timing.output_tokens))]
    {
        println!("{name} tokens       {tokens:9} {:9.1}/s", tokens as f64 / seconds);
    }
    if total(|timing| timing.output_tokens) < tokens_asked {
        println!("(the server wrote fewer than the {tokens_asked} tokens asked for)");
    }
    println!("milliseconds              p50       p90       p99       max");
    println!(
        "to the first token  {}",
        percentiles(timings.iter().map(|timing| timing.first_token).collect())
    );
    println!(
        "between tokens      {}",
        percentiles(timings.iter().flat_map(|timing| timing.gaps.iter().copied()).collect())
    );
}

/// By nearest rank.
fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort_unstable();
    let at = |percent: usize| match times.get((times.len() * percent).div_ceil(100).saturating_sub(1)) {
        Some(time) => format!("{:9.1}", time.as_secs_f64() * 1e3),
        None => format!("{:>9}", "-"),
    };
    [50, 90, 99, 100].map(at).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let of = |count| {
            percentiles((1..=count).rev().map(Duration::from_millis).collect())
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!([of(200), of(3), of(0)], ["100.0 180.0 198.0 200.0", "2.0 3.0 3.0 3.0", "- - - -"]);
    }
}

//! Measures how much a running server's model repeats itself under three ways of decoding.
//!
//! `cargo run --release --example repetition [-- http://localhost:8000]`

use std::collections::HashSet;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

const TOKENS: usize = 128;
const PROMPTS: [&str; 16] = [
    "The oldest bridge in the city was",
    "Honeybees find their way home by",
    "When the power went out, the whole street",
    "A good loaf of bread needs",
    "The first telegraph cables were laid",
    "She opened the parcel and found",
    "Glaciers move because",
    "In the final minutes of the match,",
    "The trouble with the old timetable was",
    "Most people learn a second language",
    "The expedition turned back when",
    "Before there were refrigerators,",
    "A lighthouse keeper's day began",
    "The committee could not agree on",
    "Volcanic soil is fertile because",
    "On the last evening of the holiday,",
];

#[derive(Deserialize)]
struct Reply {
    choices: Vec<Choice>,
}

#[derive(Deserialize)]
struct Choice {
    token_ids: Vec<u32>,
    logprobs: Logprobs,
}

#[derive(Deserialize)]
struct Logprobs {
    token_logprobs: Vec<f64>,
}

fn generate(server: &str, mut request: Value) -> Result<Vec<Choice>> {
    let shared = json!({"prompt": PROMPTS, "n": 4, "seed": 1, "min_tokens": TOKENS, "max_tokens": TOKENS,
                        "logprobs": 0, "return_token_ids": true});
    shared.as_object().into_iter().flatten().for_each(|(name, value)| request[name] = value.clone());
    let response = ureq::post(format!("{server}/v1/completions")).send(request.to_string())?;
    Ok(serde_json::from_reader::<_, Reply>(response.into_body().into_reader())?.choices)
}

/// The share of the choices' 4-grams that differ from all the others.
fn distinct(choices: &[Choice]) -> f64 {
    let grams: Vec<_> = choices.iter().flat_map(|choice| choice.token_ids.windows(4)).collect();
    grams.iter().collect::<HashSet<_>>().len() as f64 / grams.len() as f64
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

fn main() -> Result<()> {
    let server = std::env::args().nth(1).unwrap_or_else(|| "http://localhost:8000".to_owned());
    println!("| Decoding | Repeated 4-grams | Distinct 4-grams | Mean logprob |\n|---|---|---|---|");
    for (name, settings) in [
        ("Greedy", json!({"temperature": 0})),
        ("Top-p 0.9", json!({"temperature": 1, "top_p": 0.9})),
        (
            "Factual nucleus (0.9, λ 0.9, ω 0.3)",
            json!({"temperature": 1, "top_p": 0.9, "lambda_decay": 0.9, "omega_bound": 0.3}),
        ),
    ] {
        let choices = generate(&server, settings)?;
        let repeated = 1.0 - mean(choices.chunks(1).map(distinct));
        let logprob = mean(choices.iter().flat_map(|choice| choice.logprobs.token_logprobs.iter().copied()));
        println!("| {name} | {:.1}% | {:.1}% | {logprob:.2} |", 100.0 * repeated, 100.0 * distinct(&choices));
    }
    Ok(())
}

//! Writes the answers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use crate::generate::{Decided, Odds, QuestionKind};

/// What an answer repeats of its question.
pub struct Asked {
    pub name: String,
    pub kind: QuestionKind,
    /// By label, in the order of the alternatives.
    pub criteria: Map<String, Value>,
}

#[derive(Serialize, JsonSchema)]
pub struct Decisions {
    id: String,
    model: String,
    #[serde(serialize_with = "in_order")]
    #[schemars(with = "BTreeMap<String, DecisionAnswer>")]
    answers: Vec<(String, DecisionAnswer)>,
    usage: DecisionUsage,
    system_fingerprint: String,
}

#[derive(Serialize, JsonSchema)]
struct DecisionAnswer {
    #[serde(flatten)]
    verdict: Verdict,
    /// How likely the model was to give any of the offered answers.
    option_mass: f64,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Verdict {
    Noul {
        /// The probability of yes.
        noul: f64,
    },
    Choice {
        /// The likeliest label.
        choice: String,
        probabilities: Map<String, Value>,
        /// 0 if all are equally likely, and 1 if one is certain.
        confidence: f64,
    },
    Score {
        /// The expected level, from 0.
        score: f64,
        legend: Map<String, Value>,
        probabilities: Map<String, Value>,
        confidence: f64,
    },
}

#[derive(Serialize, JsonSchema)]
struct DecisionUsage {
    /// The state counts once.
    input_tokens: usize,
    output_tokens: usize,
}

fn in_order<S: Serializer>(answers: &[(String, DecisionAnswer)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(answers.iter().map(|(name, answer)| (name, answer)))
}

pub fn reply(
    id: String,
    asked: Vec<Asked>,
    Decided { model, fingerprint, odds, tokens }: Decided,
) -> Decisions {
    let answer = |(Asked { name, kind, criteria }, Odds { probabilities, mass })| {
        (name, DecisionAnswer { verdict: verdict(kind, criteria, &probabilities), option_mass: mass })
    };
    let (answers, usage) = (
        asked.into_iter().zip(odds).map(answer).collect(),
        DecisionUsage { input_tokens: tokens, output_tokens: 0 },
    );
    Decisions { id, model, answers, usage, system_fingerprint: fingerprint }
}

fn verdict(kind: QuestionKind, criteria: Map<String, Value>, shares: &[f64]) -> Verdict {
    let labelled = || criteria.keys().cloned().zip(shares.iter().copied());
    let probabilities = labelled().map(|(label, share)| (label, share.into())).collect();
    let (choice, peak) =
        labelled().reduce(|best, next| if next.1 > best.1 { next } else { best }).unwrap_or_default();
    let count = shares.len() as f64;
    let confidence = ((count * peak - 1.0) / (count - 1.0)).clamp(0.0, 1.0);
    match kind {
        QuestionKind::YesNo => Verdict::Noul { noul: shares[0] },
        QuestionKind::Choice => Verdict::Choice { choice, probabilities, confidence },
        QuestionKind::Score => {
            let score = shares.iter().enumerate().map(|(level, share)| level as f64 * share).sum();
            Verdict::Score { score, legend: criteria, probabilities, confidence }
        }
    }
}

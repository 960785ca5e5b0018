//! Reads a state and its questions.

use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::reply::{Asked, reply};
use crate::dialects::body::Body;
use crate::dialects::error::{ApiError, Result, require};
use crate::dialects::route::{Promise, Work, to_json};
use crate::dialects::{fields, schemas};
use crate::generate::{
    self, Alternative, Decision, FieldNames, ModelTask, Need, Question, QuestionKind, Served, Server, Ticket,
};

#[derive(Deserialize, JsonSchema)]
struct DecisionFields {
    /// What the questions are about. An object or a list is read as its JSON.
    #[schemars(extend("type" = ["string", "object", "array"]))]
    state: Option<Value>,
    /// The questions, under names that the answers repeat.
    #[schemars(with = "Option<std::collections::BTreeMap<String, QuestionFields>>")]
    questions: Option<Map<String, Value>>,
    /// Lower is admitted first and preempted last; 0 by default.
    priority: Option<i64>,
    /// Becomes the reply's id. The header X-Request-Id wins.
    request_id: Option<String>,
    /// Cached prefixes are shared only between requests with equal salts.
    cache_salt: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct QuestionFields {
    #[serde(rename = "type")]
    kind: QuestionType,
    /// The question. By default it is its name.
    instructions: Option<Value>,
    /// For choice, each label with its description or null. For score, the levels from the lowest up. For
    /// noul, what true and false mean.
    criteria: Option<Value>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum QuestionType {
    Noul,
    Choice,
    Score,
}

pub struct Decide {
    decision: Decision,
    asked: Vec<Asked>,
}

/// The schema of the route's body, by name.
pub fn requests(generator: &mut SchemaGenerator) -> Map<String, Value> {
    let properties = schemas::merged(generator, &[schemas::MODEL, &[schemas::fields::<DecisionFields>]]);
    Map::from_iter([schemas::request("DecisionRequest", properties, &["state", "questions"])])
}

pub fn read(body: &mut Body) -> Result<Decide> {
    let DecisionFields { state, questions, priority, request_id, cache_salt } = body.read()?;
    body.refuse(&[("images", "[]", "the state is read as text")])?;
    let state = state.filter(|state| !state.is_number() && !state.is_boolean());
    let state =
        state.ok_or_else(|| ApiError::invalid("state", "is required, as a text, an object or a list"))?;
    let questions =
        questions.unwrap_or_default().into_iter().map(|(name, given)| question(body, name, given));
    let (questions, asked) = questions.collect::<Result<_>>()?;
    let id = format!("decision-{}", fields::id(body, request_id)?);
    let decision =
        Decision { id, state: text(&state), questions, priority: priority.unwrap_or(0), cache_salt };
    Ok(Decide { decision, asked })
}

fn question(body: &mut Body, name: String, given: Value) -> Result<(Question, Asked)> {
    let path = format!("questions.{name}");
    let QuestionFields { kind, instructions, criteria, unknown } =
        QuestionFields::deserialize(given).map_err(|error| ApiError::invalid(&path, error))?;
    body.ignore_within(&path, &unknown);
    let of_criteria = format!("{path}.criteria");
    let (kind, criteria) = match (kind, criteria) {
        (QuestionType::Noul, None) => (QuestionKind::YesNo, yes_and_no(Map::new(), &of_criteria)?),
        (QuestionType::Noul, Some(Value::Object(given))) => {
            (QuestionKind::YesNo, yes_and_no(given, &of_criteria)?)
        }
        (QuestionType::Choice, Some(Value::Object(labels))) => (QuestionKind::Choice, labels),
        (QuestionType::Score, Some(Value::Array(levels))) => {
            (QuestionKind::Score, (0..).map(|level: usize| level.to_string()).zip(levels).collect())
        }
        (QuestionType::Score, _) => return Err(ApiError::invalid(&of_criteria, "must be a list of levels")),
        _ => return Err(ApiError::invalid(&of_criteria, "must be an object")),
    };
    let alternative = |(label, description): (&String, &Value)| Alternative {
        label: label.clone(),
        description: (!description.is_null()).then(|| text(description)),
    };
    let instructions = instructions.as_ref().map_or_else(|| name.clone(), text);
    let alternatives = criteria.iter().map(alternative).collect();
    Ok((Question { field: path.into(), kind, instructions, alternatives }, Asked { name, kind, criteria }))
}

fn yes_and_no(mut meanings: Map<String, Value>, path: &str) -> Result<Map<String, Value>> {
    let criteria = [("yes", "true"), ("no", "false")]
        .map(|(label, key)| (label.to_owned(), meanings.shift_remove(key).unwrap_or_default()));
    require!(meanings.is_empty(), path, "takes only `true` and `false`");
    Ok(Map::from_iter(criteria))
}

fn text(content: &Value) -> String {
    content.as_str().map_or_else(|| content.to_string(), str::to_owned)
}

fn refusal(error: generate::Error) -> ApiError {
    // The route begins the model's reply for it, so a template that cannot is the model's fault.
    let exceptions = vec![("continue_final_message".into(), "model".to_owned())];
    ApiError::from_core(error, &FieldNames { exceptions, ..FieldNames::new("state") })
}

impl Work for Decide {
    type Output = Promise;

    fn check(&self, server: &Server) -> Result<()> {
        generate::check_decision_limits(server, &self.decision).map_err(refusal)
    }

    fn need(&self) -> Need {
        Need { task: Some(ModelTask::Generate), ..Need::default() }
    }

    fn run(self, server: &Server, model: &Served, ticket: Ticket) -> Result<Promise> {
        let (id, Self { decision, asked }) = (self.decision.id.clone(), self);
        let deciding = generate::decide(server, model.generating()?, ticket, decision).map_err(refusal)?;
        Ok(Promise::new(Vec::new(), async move {
            let decided = deciding.results().await.map_err(refusal)?;
            Ok(move || to_json(&reply(id, asked, decided)))
        }))
    }
}

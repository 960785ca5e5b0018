//! Turns a decision into one request, with a prompt for each fork of each question.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::context::Preparation;
use super::limits::{MAX_PROMPTS, check_text_size};
use super::request::prepare;
use crate::generate::decision::{Deciding, Decision, Probe, Question, Tree, wording};
use crate::generate::error::{Error, Field, Result, require};
use crate::generate::loaded::LoadedModel;
use crate::generate::queue::Ticket;
use crate::generate::request::{Chat, Input, Request, Text};
use crate::generate::server::Server;
use crate::sampling::Boxed;
use crate::text::TokenId;

const MAX_QUESTIONS: usize = 64;
const MAX_ALTERNATIVES: usize = 255;
const MAX_LABEL_BYTES: usize = 1024;

/// Checks the number and the size of the questions. The state is the request's [`Field::Input`].
pub fn check_decision_limits(server: &Server, Decision { state, questions, .. }: &Decision) -> Result<()> {
    let count = questions.len();
    require!(
        (1..=MAX_QUESTIONS).contains(&count),
        "questions",
        "is required, with 1 to {MAX_QUESTIONS} questions, not {count}"
    );
    for Question { field, alternatives, .. } in questions {
        let count = alternatives.len();
        require!(
            (2..=MAX_ALTERNATIVES).contains(&count),
            field.clone(),
            "needs 2 to {MAX_ALTERNATIVES} criteria, not {count}"
        );
        let is_label = |label: &str| !label.trim().is_empty() && label.len() <= MAX_LABEL_BYTES;
        let has_labels = alternatives.iter().all(|alternative| is_label(&alternative.label));
        require!(has_labels, field.clone(), "no label may be blank, or over {MAX_LABEL_BYTES} bytes");
    }
    check_text_size(server, Field::Input, state.len())
}

/// Blocks while it tokenizes, and then hands the request to the engine.
pub fn decide(
    server: &Server,
    model: &Arc<LoadedModel>,
    mut ticket: Ticket,
    decision: Decision,
) -> Result<Deciding> {
    check_decision_limits(server, &decision)?;
    require!(
        model.has_chat_template(),
        "model",
        "has no chat template; start the server with --chat-template"
    );
    let Decision { id, state, questions, priority, cache_salt } = decision;
    let mut preparation = Preparation::new(server, model, &mut ticket);
    preparation.most_tokens = Some(model.context_len());
    let trees: Vec<_> = questions.iter().map(|question| preparation.tree(question)).collect::<Result<_>>()?;
    let (count, most) =
        (trees.iter().map(|tree| tree.forks.len()).sum::<usize>(), MAX_PROMPTS.min(server.limits.choices));
    require!(
        count <= most,
        "questions",
        "their labels take {count} prompts to tell apart, and the limit is {most}; split the request"
    );

    let unasked = preparation.question_prompt(&state, None)?;
    let (mut prompts, mut shared) = (Vec::new(), unasked.len());
    for (question, tree) in questions.iter().zip(&trees) {
        let of_question = |error| Error { field: Some(question.field.clone()), ..error };
        let asked = preparation.question_prompt(&state, Some(question)).map_err(of_question)?;
        shared = asked.iter().zip(&unasked[..shared]).take_while(|(a, b)| a == b).count();
        for fork in &tree.forks {
            let prompt = [&asked[..], &fork.path].concat();
            preparation.check_room(&prompt).map_err(of_question)?;
            // The request below takes them as 64-bit numbers.
            preparation.ticket.hold(prompt.len() * size_of::<i64>())?;
            prompts.push((prompt, fork));
        }
    }

    let mut forks = HashMap::<_, Vec<_>>::new();
    for (prompt, fork) in &prompts {
        forks.entry(prompt[shared..].to_vec()).or_default().push(Arc::clone(fork));
    }
    let tokens = shared + prompts.iter().map(|(prompt, _)| prompt.len() - shared).sum::<usize>();
    let token_ids =
        prompts.into_iter().map(|(prompt, _)| prompt.into_iter().map(i64::from).collect()).collect();
    let mut request =
        Request::new(id, Input::Text(Text { token_ids, likely_partings: vec![shared], ..Text::default() }));
    (request.priority, request.cache_salt) = (priority, cache_salt);
    (request.sampling.temperature, request.output.max_tokens) = (Some(0.0), Some(1));
    request.processors.push(Boxed::new(Probe { shared, forks: Arc::new(forks) }));
    let (header, generation) = prepare(server, model, ticket, request)?.start()?;
    Ok(Deciding { header, generation, trees, tokens })
}

impl Preparation<'_> {
    fn question_prompt(&mut self, state: &str, question: Option<&Question>) -> Result<Vec<TokenId>> {
        let prompt = self.chat_prompt(Chat::new(wording::conversation(state, question)))?.prompt;
        self.check_room(prompt.tokens())?;
        Ok(prompt.tokens().to_vec())
    }

    fn check_room(&self, prompt: &[TokenId]) -> Result<()> {
        let context = self.model.context_len();
        if prompt.len() < context { Ok(()) } else { Err(Error::overflow(prompt.len(), context)) }
    }

    fn tree(&self, Question { field, alternatives, .. }: &Question) -> Result<Tree> {
        let tokenize =
            |text: &str| self.tokenize(field.clone(), text, |tokenizer, text| tokenizer.encode_piece(text));
        let (mut spellings, mut others) = (BTreeMap::new(), Vec::new());
        for (index, alternative) in alternatives.iter().enumerate() {
            let [own, other] = wording::spellings(&alternative.label);
            if let Some(twin) = spellings.insert(tokenize(&own)?, index) {
                let labels = format!("{:?} and {:?}", alternatives[twin].label, alternative.label);
                return Err(Error::invalid(
                    field.clone(),
                    format!("the labels {labels} have the same tokens"),
                ));
            }
            others.push(tokenize(&other)?);
        }
        // A label's own spelling wins over another's in the other case.
        for (index, other) in others.into_iter().enumerate() {
            spellings.entry(other).or_insert(index);
        }
        Ok(Tree::new(&spellings, alternatives.len()))
    }
}

//! Writes the core's events as the choices of a completion or a chat.
//!
//! Each choice has a buffer that gathers its output. A stream takes what is in the buffer after every
//! token, and an unstreamed reply takes it once at the end, so the two cannot differ.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::delivery::Delivery;
use super::envelope::{Choice, Envelope, FinishReason, Object, PromptReport, StopReason, Usage};
use super::error::ErrorBody;
use super::logprobs::Labels;
use crate::dialects::error::ApiError;
use crate::dialects::route::{Frame, Writer, to_json};
use crate::dialects::withdrawn::Withdrawn;
use crate::generate::{Delta, Event, Finish, Header, Offer, ReadPrompt};
use crate::text::{Stop, TokenId};

/// What all the choices of a reply share.
pub struct Reply {
    pub header: Header,
    pub delivery: Delivery,
    pub labels: Labels,
}

/// What a choice has gathered and not yet sent, in one route's shape.
pub trait Buffer: Default + Send + 'static {
    const OBJECT: Object;
    const CHUNK_OBJECT: Object;
    /// Whether the prompt's ids and logprobs go in each choice, or else at the top.
    const PROMPT_IN_CHOICE: bool;
    /// The route's own fields of a choice.
    type Fields: Serialize;

    fn push(&mut self, reply: &Reply, delta: Delta);
    fn has_news(&self) -> bool;
    /// All that was pushed since the buffer was last taken.
    fn take(&mut self, reply: &Reply) -> Self::Fields;
}

pub struct ChoiceWriter<B> {
    reply: Reply,
    choices: BTreeMap<usize, Progress<B>>,
    offer: Option<Offer>,
    usage: Option<Usage>,
}

struct Progress<B> {
    buffer: B,
    prompt: Arc<ReadPrompt>,
    generated: usize,
    finish: Option<Finish>,
    new_tokens: Vec<TokenId>,
    withdrawn: Vec<Withdrawn>,
    was_taken: bool,
}

impl<B: Buffer> ChoiceWriter<B> {
    pub fn boxed(header: Header, delivery: Delivery) -> Box<dyn Writer> {
        let labels = Labels { text: Arc::clone(&header.text), as_ids: delivery.labels_by_id };
        let reply = Reply { header, delivery, labels };
        Box::new(Self { reply, choices: BTreeMap::new(), offer: None, usage: None })
    }

    fn add(&mut self, index: usize, delta: Delta) {
        if let Delta::Start(prompt) = &delta {
            let (buffer, prompt) = (B::default(), Arc::clone(prompt));
            let choice = Progress {
                buffer,
                prompt,
                generated: 0,
                finish: None,
                new_tokens: Vec::new(),
                withdrawn: Vec::new(),
                was_taken: false,
            };
            self.choices.insert(index, choice);
        }
        let Some(choice) = self.choices.get_mut(&index) else { return };
        match &delta {
            Delta::Token { id, .. } => {
                choice.generated += 1;
                choice.new_tokens.extend(self.reply.delivery.lists_token_ids.then_some(id));
            }
            Delta::Withdrawn(withdrawn) => choice.withdrawn.push(withdrawn.clone().into()),
            Delta::Finish(finish) => choice.finish = Some(finish.clone()),
            _ => {}
        }
        choice.buffer.push(&self.reply, delta);
    }

    /// In a stream, what is new in this choice.
    fn chunk(&mut self, index: usize) -> Option<Frame> {
        let (streaming, choice) = (self.reply.delivery.streaming?, self.choices.get(&index)?);
        if !choice.buffer.has_news()
            && choice.finish.is_none()
            && choice.new_tokens.is_empty()
            && choice.withdrawn.is_empty()
        {
            return None;
        }
        let running = Usage::new(choice.prompt.len, choice.prompt.cached_tokens, choice.generated);
        Some(Frame::new(&self.take(&[index], streaming.running_usage.then_some(running))))
    }

    /// The envelope, around what is new in these choices.
    fn take(&mut self, indices: &[usize], usage: Option<Usage>) -> Envelope<B::Fields> {
        let prompt = indices.first().filter(|_| !B::PROMPT_IN_CHOICE).map(|&index| self.prompt_report(index));
        let choices = indices.iter().filter_map(|&index| self.take_choice(index)).collect();
        Envelope { usage, kv_transfer_params: self.offer.take(), prompt, ..self.envelope(choices) }
    }

    /// A chunk that adds nothing to this choice. Many clients fail at a chunk that has no choice at all.
    fn blank(&self, index: usize) -> Envelope<B::Fields> {
        let fields = B::default().take(&self.reply);
        let choice = Choice {
            index,
            fields,
            finish_reason: None,
            stop_reason: None,
            token_ids: None,
            withdrawn: Vec::new(),
            prompt: None,
        };
        self.envelope(vec![choice])
    }

    fn envelope(&self, choices: Vec<Choice<B::Fields>>) -> Envelope<B::Fields> {
        let Reply { header, delivery, .. } = &self.reply;
        Envelope {
            id: header.id.clone(),
            object: if delivery.streaming.is_some() { B::CHUNK_OBJECT } else { B::OBJECT },
            created: header.created,
            model: header.model.clone(),
            choices,
            usage: None,
            service_tier: (),
            system_fingerprint: header.fingerprint.clone(),
            seed: header.seed,
            kv_transfer_params: None,
            prompt_progress: None,
            prompt: None,
        }
    }

    /// Only a choice's first chunk tells of its prompt.
    fn prompt_report(&self, index: usize) -> PromptReport {
        let (Progress { prompt, was_taken, .. }, reply) = (&self.choices[&index], &self.reply);
        let alternatives = reply.header.prompt_logprobs.filter(|_| !was_taken);
        PromptReport {
            prompt_token_ids: (!was_taken && reply.delivery.lists_token_ids).then(|| prompt.tokens.clone()),
            prompt_logprobs: alternatives
                .map(|count| reply.labels.prompt_logprobs(&prompt.tokens, &prompt.scores, count)),
        }
    }

    fn take_choice(&mut self, index: usize) -> Option<Choice<B::Fields>> {
        let prompt = B::PROMPT_IN_CHOICE.then(|| self.prompt_report(index));
        let choice = self.choices.get_mut(&index)?;
        choice.was_taken = true;
        let (finish_reason, stop) = match &choice.finish {
            None => (None, None),
            Some(Finish::Length) => (Some(FinishReason::Length), None),
            Some(Finish::Stop(stop)) => (Some(FinishReason::Stop), Some(stop)),
            Some(Finish::Calls(stop)) => (Some(FinishReason::ToolCalls), Some(stop)),
        };
        Some(Choice {
            index,
            fields: choice.buffer.take(&self.reply),
            finish_reason,
            stop_reason: match stop {
                Some(Stop::Token(token)) => Some(StopReason::Token(*token)),
                Some(Stop::String(text)) => Some(StopReason::String(text.clone())),
                Some(Stop::Loop) => Some(StopReason::String("loop".to_owned())),
                Some(Stop::Natural) | None => None,
            },
            token_ids: self.reply.delivery.lists_token_ids.then(|| std::mem::take(&mut choice.new_tokens)),
            withdrawn: std::mem::take(&mut choice.withdrawn),
            prompt,
        })
    }
}

impl<B: Buffer> Writer for ChoiceWriter<B> {
    fn keep_alive(&mut self) -> Vec<Frame> {
        let is_unfinished = |index: &_| self.choices.get(index).is_none_or(|choice| choice.finish.is_none());
        let index = (0..self.reply.header.choices).find(is_unfinished);
        Vec::from_iter(index.map(|index| Frame::new(&self.blank(index))))
    }

    fn push(&mut self, events: Vec<Event>) -> Vec<Frame> {
        let (mut frames, mut changed) = (Vec::new(), None);
        for event in events {
            match event {
                Event::Progress(progress) => {
                    if self.reply.delivery.streaming.is_some_and(|streaming| streaming.progress) {
                        let blank = self.blank(progress.choice);
                        frames
                            .push(Frame::new(&Envelope { prompt_progress: Some(progress.into()), ..blank }));
                    }
                }
                // A chat's role and a completion's echo have a chunk of their own.
                Event::Choice { index, delta: start @ Delta::Start(_) } => {
                    self.add(index, start);
                    frames.extend(self.chunk(index));
                }
                Event::Choice { index, delta } => {
                    self.add(index, delta);
                    changed = Some(index);
                }
                Event::Offer(offer) => self.offer = Some(offer),
                Event::Usage(usage) => {
                    self.usage =
                        Some(Usage::new(usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens));
                }
            }
        }
        frames.extend(changed.and_then(|index| self.chunk(index)));
        frames
    }

    fn close(&mut self, failure: Option<&ApiError>) -> Vec<Frame> {
        let reports_usage = self.reply.delivery.streaming.is_some_and(|streaming| streaming.total_usage);
        let usage = self.usage.take().filter(|_| reports_usage);
        let last = match failure {
            Some(error) => Some(Frame::new(&ErrorBody::from(error))),
            None => usage.map(|usage| Frame::new(&self.take(&[], Some(usage)))),
        };
        last.into_iter().chain([Frame { name: None, data: "[DONE]".to_owned() }]).collect()
    }

    fn whole(mut self: Box<Self>) -> String {
        let (indices, usage) = (Vec::from_iter(self.choices.keys().copied()), self.usage.take());
        to_json(&self.take(&indices, usage))
    }
}

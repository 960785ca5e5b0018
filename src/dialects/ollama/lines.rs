//! Gathers the core's events into the lines of a stream, or into one reply.

use std::marker::PhantomData;
use std::mem::take;
use std::time::Instant;

use serde_json::value::RawValue;

use super::error::ErrorBody;
use super::output::{Call, DoneReason, Function, Line, Logprob, News, Replay, Said, Totals, nanoseconds};
use crate::dialects::error::ApiError;
use crate::dialects::route::{Frame, Framing, Writer, to_json};
use crate::dialects::withdrawn::Withdrawn;
use crate::generate::{Delta, Event, Finish, Header};
use crate::sampling::Scored;
use crate::text::TokenId;

pub struct LineWriter<S> {
    header: Header,
    is_streamed: bool,
    /// What has not been sent.
    news: News,
    logprobs: Vec<Logprob>,
    withdrawn: Vec<Withdrawn>,
    /// A call is sent whole, so it waits here for its last argument.
    open_call: Option<OpenCall>,
    calls_made: usize,
    done_reason: DoneReason,
    prompt_read: Instant,
    totals: Totals,
    said: PhantomData<fn() -> S>,
}

struct OpenCall {
    id: String,
    name: String,
    arguments: String,
}

impl<S: Said> Writer for LineWriter<S> {
    fn framing(&self) -> Framing {
        Framing::Lines
    }

    fn note_ignored(&mut self, names: &[String]) {
        self.totals.ignored = names.to_vec();
    }

    /// Some clients cannot read a blank line.
    fn keep_alive(&mut self) -> Vec<Frame> {
        vec![Frame::new(&self.line(None))]
    }

    fn push(&mut self, events: Vec<Event>) -> Vec<Frame> {
        events.into_iter().for_each(|event| self.add(event));
        let News { text, thinking, calls } = &self.news;
        let is_blank = text.is_empty() && thinking.is_empty() && calls.is_empty() && self.logprobs.is_empty();
        Vec::from_iter((self.is_streamed && !is_blank).then(|| Frame::new(&self.line(None))))
    }

    fn close(&mut self, failure: Option<&ApiError>) -> Vec<Frame> {
        vec![
            failure
                .map_or_else(|| Frame::new(&self.last_line()), |error| Frame::new(&ErrorBody::from(error))),
        ]
    }

    fn whole(mut self: Box<Self>) -> String {
        to_json(&self.last_line())
    }
}

impl<S: Said> LineWriter<S> {
    pub fn boxed(header: Header, is_streamed: bool) -> Box<dyn Writer> {
        Box::new(Self {
            header,
            is_streamed,
            news: News::default(),
            logprobs: Vec::new(),
            withdrawn: Vec::new(),
            open_call: None,
            calls_made: 0,
            done_reason: DoneReason::Stop,
            prompt_read: Instant::now(),
            totals: Totals::default(),
            said: PhantomData,
        })
    }

    fn line(&mut self, done_reason: Option<DoneReason>) -> Line<S> {
        let mut line = Line::new(&self.header.model, take(&mut self.news), done_reason);
        (line.logprobs, line.withdrawn) = (take(&mut self.logprobs), take(&mut self.withdrawn));
        let Header { seed, fingerprint, .. } = &self.header;
        line.replay = Some(Replay { seed: *seed, system_fingerprint: fingerprint.clone() });
        line
    }

    fn last_line(&mut self) -> Line<S> {
        let mut line = self.line(Some(self.done_reason));
        line.totals = Some(take(&mut self.totals));
        line
    }

    fn add(&mut self, event: Event) {
        let totals = &mut self.totals;
        match event {
            Event::Progress(progress) => {
                (totals.prompt_eval_duration, self.prompt_read) =
                    (nanoseconds(progress.time), Instant::now());
            }
            Event::Choice { delta, .. } => self.add_delta(delta),
            Event::Offer(offer) => totals.kv_transfer_params = Some(offer),
            Event::Usage(usage) => {
                totals.prompt_eval_count = usage.prompt_tokens;
                totals.prompt_eval_cached_count = usage.cached_tokens;
                totals.eval_count = usage.completion_tokens;
                totals.eval_duration = nanoseconds(self.prompt_read.elapsed());
                totals.load_duration = nanoseconds(self.header.timing.loading);
                totals.total_duration = nanoseconds(self.header.timing.arrived.elapsed());
            }
        }
    }

    fn add_delta(&mut self, delta: Delta) {
        match delta {
            Delta::Start(_) | Delta::Token { score: None, .. } => {}
            Delta::Withdrawn(withdrawn) => self.withdrawn.push(withdrawn.into()),
            Delta::Token { id, score: Some(score) } => self.logprobs.push(self.logprob(id, &score)),
            Delta::Reasoning(text) => self.news.thinking += &text,
            Delta::Text(text) => self.news.text += &text,
            Delta::CallStart { id, name } => {
                self.close_call();
                self.open_call = Some(OpenCall { id, name, arguments: String::new() });
            }
            Delta::CallArguments(text) => self.open_call.iter_mut().for_each(|call| call.arguments += &text),
            Delta::Finish(finish) => {
                self.close_call();
                self.totals.stop_reason = finish.loop_reason();
                if let Finish::Length = finish {
                    self.done_reason = DoneReason::Length;
                }
            }
        }
    }

    /// A call that was cut short is left out, since a client would run it.
    fn close_call(&mut self) {
        let Some(OpenCall { id, name, arguments }) = self.open_call.take() else { return };
        // The model's spacing must not end the line. Its numbers stay as it wrote them.
        let Ok(arguments) = RawValue::from_string(arguments.replace(['\n', '\r'], " ")) else { return };
        self.news.calls.push(Call { id, function: Function { index: self.calls_made, name, arguments } });
        self.calls_made += 1;
    }

    fn logprob(&self, token: TokenId, score: &Scored) -> Logprob {
        let entry = |&(token, logprob): &(TokenId, f32)| {
            let bytes = self.header.text.tokenizer.bytes(token).to_vec();
            let token = String::from_utf8_lossy(&bytes).into_owned();
            Logprob { token, logprob: logprob.into(), bytes, top_logprobs: Vec::new() }
        };
        Logprob { top_logprobs: score.top.iter().map(entry).collect(), ..entry(&(token, score.logprob)) }
    }
}

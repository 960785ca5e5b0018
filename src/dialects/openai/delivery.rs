//! How the reply to a completion or a chat is sent, and what it reports beside its text.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::dialects::body::Body;
use crate::dialects::error::{Result, require};
use crate::generate::{Input, Request};

#[derive(Deserialize, JsonSchema)]
pub struct StreamFields {
    /// Sends the reply as server-sent events.
    stream: Option<bool>,
    /// What a stream reports of its usage.
    stream_options: Option<StreamOptions>,
    /// Adds chunks with prompt_progress to a stream, while the prompt is read.
    return_progress: Option<bool>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
struct StreamOptions {
    /// Adds a last chunk with the totals.
    include_usage: Option<bool>,
    /// With include_usage, puts its choice's running usage on each chunk.
    continuous_usage_stats: Option<bool>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub struct ReportFields {
    /// Reports each prompt token's logprob, with this many alternatives.
    prompt_logprobs: Option<i64>,
    /// Labels tokens in logprobs as token_id:123.
    return_tokens_as_token_ids: Option<bool>,
    /// Reports the token ids of the prompt and the output.
    return_token_ids: Option<bool>,
}

#[derive(Clone, Copy)]
pub struct Delivery {
    pub(super) streaming: Option<Streaming>,
    pub(super) echoes: bool,
    pub(super) lists_token_ids: bool,
    pub(super) labels_by_id: bool,
}

#[derive(Clone, Copy)]
pub struct Streaming {
    pub total_usage: bool,
    pub running_usage: bool,
    pub progress: bool,
}

impl ReportFields {
    /// Makes the request gather what is to be reported. The reply is not streamed.
    pub fn apply(self, request: &mut Request) -> Delivery {
        let Self { prompt_logprobs, return_tokens_as_token_ids, return_token_ids } = self;
        let lists_token_ids = return_token_ids == Some(true);
        (request.prompt_logprobs, request.lists_prompts) = (prompt_logprobs, lists_token_ids);
        let echoes = matches!(&request.input, Input::Text(text) if text.echo);
        Delivery {
            streaming: None,
            echoes,
            lists_token_ids,
            labels_by_id: return_tokens_as_token_ids == Some(true),
        }
    }
}

pub fn read(body: &mut Body, request: &mut Request) -> Result<Delivery> {
    let delivery = body.read::<ReportFields>()?.apply(request);
    let StreamFields { stream, stream_options, return_progress } = body.read()?;
    request.is_streamed = stream == Some(true);
    let progress = return_progress == Some(true);
    if !request.is_streamed {
        if progress {
            body.ignore("return_progress");
        }
        require!(stream_options.is_none(), "stream_options", "needs `stream`");
        return Ok(delivery);
    }
    require!(request.prompt_logprobs.unwrap_or(0) == 0, "prompt_logprobs", "cannot be above 0 with `stream`");
    require!(request.output.use_beam_search != Some(true), "stream", "cannot be used with `use_beam_search`");
    let StreamOptions { include_usage, continuous_usage_stats } = stream_options.unwrap_or_default();
    let total_usage = include_usage == Some(true);
    let running_usage = total_usage && continuous_usage_stats == Some(true);
    Ok(Delivery { streaming: Some(Streaming { total_usage, running_usage, progress }), ..delivery })
}

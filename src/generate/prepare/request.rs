//! The steps from a typed request to the engine's: prompts, search, lengths, text rules, sampling, guide.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::chat::ChatInput;
use super::context::Preparation;
use super::guide::Form;
use super::lengths::Lengths;
use super::limits::check_limits;
use super::text::TextPrompts;
use super::tools::Calls;
use crate::chat::Thinking;
use crate::engine::{self, Prompt, PromptInput, Search};
use crate::generate::controls::OutputControls;
use crate::generate::error::{Error, Field, Result, number, require, within};
use crate::generate::event::{Header, Timing};
use crate::generate::generation::Prepared;
use crate::generate::loaded::LoadedModel;
use crate::generate::models::Foreseen;
use crate::generate::queue::Ticket;
use crate::generate::request::{Input, Request};
use crate::generate::server::Server;
use crate::generate::transfer::{Transfer, TransferRole};
use crate::sampling::{Pipeline, SamplingParams};
use crate::text::{StopStrings, TextRules, TokenId, Tokenizer};

const MAX_CHOICES: i64 = 128;
const MAX_STOP_STRINGS: usize = 32;
const MAX_STOP_BYTES: usize = 64 << 10;
const MAX_PROMPT_ENTRIES: usize = 1 << 20;
const MAX_SALT_CHARACTERS: usize = 1024;

/// What comes of a request's input, of either kind.
#[derive(Default)]
struct Inputs {
    prompts: Vec<PromptInput>,
    likely_partings: Vec<usize>,
    echo: bool,
    endings: Vec<TokenId>,
    added_tokens: Vec<TokenId>,
    thinking: Thinking,
    tools: Calls,
}

/// Checks the whole request, so that any refusal comes before the reply begins. The ticket should
/// have its turn to be prepared, which ends here.
pub fn prepare(
    server: &Server,
    model: &Arc<LoadedModel>,
    mut ticket: Ticket,
    request: Request,
) -> Result<Prepared> {
    let seed = request.seed();
    // No `..` in these: a field that is declared and not used must not compile quietly.
    let Request {
        id,
        input,
        sampling,
        output,
        spare_seed: _,
        processors,
        constraint,
        finish_in_budget,
        default_tokens,
        may_only_read,
        logprobs,
        prompt_logprobs,
        lists_prompts,
        reports_withdrawn,
        is_streamed,
        repeats_scores,
        priority,
        cache_salt,
        transfer,
        // It is in the hold on the model, which the ticket has.
        keep_alive: _,
    } = request;
    let OutputControls {
        n,
        seed: _,
        use_beam_search,
        length_penalty,
        max_tokens,
        min_tokens,
        truncate_prompt_tokens: truncate,
        stop,
        stop_token_ids,
        include_stop_str_in_output,
        ignore_eos,
        skip_special_tokens,
    } = output;
    check_limits(server, &input, n)?;
    check_salt(cache_salt.as_deref())?;
    let choices = within("n", n.unwrap_or(1), 1..=MAX_CHOICES)? as usize;
    let mut preparation = Preparation::new(server, model, &mut ticket);
    preparation.most_tokens = truncate.is_none().then(|| model.context_len());
    let logprobs = logprobs.map(|count| preparation.alternatives(Field::Logprobs, count)).transpose()?;
    let prompt_logprobs = prompt_logprobs.map(|count| preparation.prompt_alternatives(count)).transpose()?;

    let heals =
        sampling.token_healing == Some(true) && preparation.may_heal(&input, prompt_logprobs.is_some())?;
    let Inputs { prompts, likely_partings, echo, endings, added_tokens, thinking, tools } =
        preparation.inputs(input)?;
    let has_embeddings = prompts.iter().any(|prompt| matches!(prompt, PromptInput::Embeddings { .. }));
    require!(
        !has_embeddings || prompt_logprobs.is_none(),
        "prompt_logprobs",
        "cannot be used with `prompt_embeds`"
    );
    let role = preparation.transfer_role(transfer, cache_salt.clone());

    let length_penalty = number("length_penalty", length_penalty, 1.0, ..)?;
    let search = if use_beam_search == Some(true) {
        let own_edit = (!processors.is_empty()).then_some("logits_processors");
        if let Some(name) = has_embeddings.then_some("prompt_embeds").or(sampling.first_edit()).or(own_edit) {
            return Err(Error::invalid(name, "cannot be used with `use_beam_search`"));
        }
        let is_open_ended = max_tokens.is_none() && default_tokens.is_none();
        Search::Beam { width: choices, length_penalty, is_open_ended }
    } else {
        if length_penalty != 1.0 {
            preparation.ignore("length_penalty");
        }
        Search::Sample { choices, seed }
    };

    let min_tokens = within(Field::MinTokens, min_tokens.unwrap_or(0), 0..)? as usize;
    let lengths = Lengths {
        max_tokens,
        min_tokens,
        default_tokens,
        truncate,
        may_be_empty: echo || may_only_read,
        search,
    };
    let mut prompts = lengths.fit(model, &prompts, &likely_partings)?;
    let prompt_scores = prompt_logprobs.max(logprobs.filter(|_| echo));
    if echo || lists_prompts || prompt_scores.is_some() {
        preparation.check_prompt_report(&prompts, choices, prompt_scores)?;
    }

    let mut text = TextRules {
        skip_special_tokens: skip_special_tokens.unwrap_or(true),
        ignore_eos: ignore_eos.unwrap_or(false),
        stop_tokens: model
            .token_ids("stop_token_ids", BTreeSet::from_iter(stop_token_ids.unwrap_or_default()))?,
        stop_strings: stop_strings(stop.unwrap_or_default())?,
        include_stop: include_stop_str_in_output.unwrap_or(false),
        min_tokens,
        ..TextRules::new(Arc::clone(&model.tokenizer), [model.eos.as_slice(), &endings].concat())
    };

    let closing = preparation.watch_text(&sampling, search, thinking, &mut text)?;
    let mut params =
        SamplingParams { logprobs, min_tokens, thinking: closing, ..sampling.resolve(&mut preparation)? };
    params.registered.extend(processors);
    if let Search::Beam { .. } = search {
        // The model's default penalty is not the client's wish, so it is dropped, not refused.
        (params.temperature, params.repetition_penalty, params.chain) = (0.0, 1.0, None);
        params.logprobs.get_or_insert(0);
    }

    // A prefill's own limit is one token, but its guide must allow what the decode replica will write.
    let least_room = prompts.iter().map(|prompt| prompt.max_tokens).min().unwrap_or(0);
    let budget = finish_in_budget.then(|| if role.is_prefill { model.context_len() } else { least_room });
    let (guide, mut reader) = preparation.compile(Form { constraint, tools, thinking, budget }, &mut text)?;
    reader.reports_withdrawn = reports_withdrawn;

    let text = Arc::new(text);
    if heals {
        // The endings are the markers of a gap to fill, in the order of the prompt.
        preparation.heal(&mut prompts, endings.get(1).copied(), &text);
    }
    let header = Header {
        id,
        model: model.name().to_owned(),
        fingerprint: model.fingerprint.clone(),
        created: chrono::Utc::now().timestamp(),
        seed,
        choices: prompts.len() * choices,
        ignored: preparation.ignored,
        text: Arc::clone(&text),
        added_tokens,
        logprobs,
        prompt_logprobs,
        temperature: params.temperature,
        top_p: params.filters.top_p,
        timing: ticket.timing(),
    };
    let pipeline = Pipeline::new(SamplingParams { guide, ..params }, &text);
    let request = engine::Request {
        prompts,
        pipeline,
        text,
        search,
        prompt_logprobs: prompt_scores,
        priority,
        cache_salt,
    };
    ticket.end_turn();
    let keeps_scores = !is_streamed || repeats_scores;
    Ok(Prepared { model: Arc::clone(model), ticket, request, header, reader, role, keeps_scores })
}

/// As much of a reply's header as is known before its request is prepared. That is enough to open a stream.
pub fn foresee(model: &Foreseen, request: &Request) -> Header {
    let in_effect = |given: Option<f64>, default: Option<f64>| given.or(default).unwrap_or(1.0) as f32;
    Header {
        id: request.id.clone(),
        model: model.name.clone(),
        fingerprint: model.fingerprint.clone(),
        created: chrono::Utc::now().timestamp(),
        seed: request.seed(),
        choices: 1,
        ignored: Vec::new(),
        text: Arc::new(TextRules::new(Arc::new(Tokenizer::empty()), Vec::new())),
        added_tokens: Vec::new(),
        logprobs: None,
        prompt_logprobs: None,
        temperature: in_effect(request.sampling.temperature, model.defaults.temperature),
        top_p: in_effect(request.sampling.top_p, model.defaults.top_p),
        timing: Timing { arrived: Instant::now(), loading: Duration::ZERO },
    }
}

impl Preparation<'_> {
    fn inputs(&mut self, input: Input) -> Result<Inputs> {
        Ok(match input {
            Input::Text(text) => {
                let (echo, TextPrompts { prompts, endings, added_tokens, likely_partings }) =
                    (text.echo, self.text_prompts(text)?);
                Inputs { prompts, likely_partings, echo, endings, added_tokens, ..Inputs::default() }
            }
            Input::Chat(chat)
                if let Some(text) = chat.as_text().filter(|_| !self.model.has_chat_template()) =>
            {
                chat.conversation.reasoning_effort.iter().for_each(|_| self.ignore("reasoning_effort"));
                self.inputs(Input::Text(text))?
            }
            Input::Chat(mut chat) => {
                let tools = self.offer_tools(&mut chat)?;
                let ChatInput { prompt, thinking, likely_partings } = self.chat_prompt(chat)?;
                Inputs { prompts: vec![prompt], likely_partings, thinking, tools, ..Inputs::default() }
            }
        })
    }

    fn transfer_role(&mut self, transfer: Option<Transfer>, salt: Option<String>) -> TransferRole {
        let Some(transfer) = transfer else { return TransferRole::default() };
        let role = TransferRole::new(transfer, self.model.connector.as_ref(), salt);
        if !role.has_effect() {
            self.ignore("kv_transfer_params");
        }
        role
    }

    /// A number of alternatives to report beside a token's logprob.
    fn alternatives(&self, field: Field, count: i64) -> Result<usize> {
        let most = self.server.limits.alternatives.unwrap_or(self.model.vocab_size());
        Ok(within(field, count, 0..=most as i64)? as usize)
    }

    /// For a prompt, -1 is the whole vocabulary, on a server that has no limit.
    fn prompt_alternatives(&self, count: i64) -> Result<usize> {
        match (count, self.server.limits.alternatives) {
            (-1, None) => Ok(self.model.vocab_size()),
            _ => self.alternatives("prompt_logprobs".into(), count),
        }
    }

    /// Each choice repeats what is reported of its prompt, so a small request could ask for a huge reply.
    fn check_prompt_report(
        &self,
        prompts: &[Prompt],
        choices: usize,
        alternatives: Option<usize>,
    ) -> Result<()> {
        let tokens: usize = prompts.iter().map(|prompt| prompt.input.rows()).sum();
        let entries = tokens.saturating_mul(choices).saturating_mul(1 + alternatives.unwrap_or(0));
        require!(
            entries <= MAX_PROMPT_ENTRIES || self.server.limits.alternatives.is_none(),
            if choices > 1 { "n".into() } else { Field::Input },
            "the reply would list {entries} prompt tokens and alternatives, and the limit is {MAX_PROMPT_ENTRIES}; split the request"
        );
        Ok(())
    }
}

fn check_salt(salt: Option<&str>) -> Result<()> {
    let fits = salt.is_none_or(|salt| (1..=MAX_SALT_CHARACTERS).contains(&salt.chars().count()));
    require!(fits, "cache_salt", "must have 1 to {MAX_SALT_CHARACTERS} characters");
    Ok(())
}

fn stop_strings(stops: Vec<String>) -> Result<StopStrings> {
    let count = stops.len();
    require!(count <= MAX_STOP_STRINGS, "stop", "takes at most {MAX_STOP_STRINGS} strings, not {count}");
    for stop in &stops {
        require!(!stop.is_empty(), "stop", "no string may be empty");
        require!(stop.len() <= MAX_STOP_BYTES, "stop", "no string may be over {MAX_STOP_BYTES} bytes");
    }
    Ok(StopStrings::new(stops))
}

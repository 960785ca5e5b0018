//! The typed core that every dialect, the terminal and Rust programs share.
//!
//! A [`Request`] is checked, rendered, tokenized and compiled by [`prepare()`]. Starting the result
//! gives a [`Generation`], which turns the engine's tokens into [`Event`]s. Nothing here knows HTTP
//! or a wire format.

mod blocking;
mod choice;
mod controls;
mod decision;
mod error;
mod event;
mod generation;
mod images;
mod interest;
mod loaded;
mod metrics;
mod models;
mod names;
mod perplexity;
mod prepare;
mod queue;
mod record;
mod request;
mod retrieval;
mod server;
mod task;
mod transfer;
mod turns;

pub use self::blocking::block_on;
pub use self::controls::{OutputControls, SamplingControls};
pub use self::decision::{Alternative, Decided, Decision, Odds, Question, QuestionKind};
pub use self::error::{Error, ErrorKind, Field, Overflow};
pub use self::event::{Delta, Event, Finish, Header, PromptProgress, ReadPrompt, Usage, Withdrawn};
pub use self::generation::{Generation, Prepared};
pub use self::images::{Image, ImageHost, ImageOptions, ImageSource};
pub use self::loaded::{
    Abilities, BatchLimits, DiskOptions, LoadedModel, ModelOptions, SamplingDefaults, Speculate,
    template_variables, tool_format_names,
};
pub use self::models::{
    Facts, Foreseen, Found, Hold, KeepAlive, Listed, Need, Offered, Opened, PullProgress, Pulling, Served,
    SetOptions, open_files,
};
pub use self::names::{FieldNames, MAX_IGNORED_NAMES, Place, top_field};
pub use self::perplexity::{Perplexity, perplexity};
pub use self::prepare::{
    check_decision_limits, check_limits, check_retrieval_limits, decide, foresee, prepare, retrieve, tokenize,
};
pub use self::queue::Ticket;
pub use self::record::loggable;
pub use self::request::{Chat, Function, Input, Request, Text, random_id};
pub use self::retrieval::{
    Embed, Job, Passage, Purpose, Rerank, RetrievalModel, RetrievalRequest, Retrieved, Signs, Truncation,
};
pub use self::server::{Limits, Server, ServerOptions, default_threads, start_workers};
pub use self::task::ModelTask;
pub use self::transfer::{
    BLOCKS_ROUTE, Claim, ClaimError, FrameReader, Offer, Transfer, TransferOptions, frame, supply,
};
pub use crate::engine::Cause;
pub use crate::text::OnLoop;

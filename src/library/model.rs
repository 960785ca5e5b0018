//! A model in this process.

use std::sync::Arc;
use std::time::Instant;

use super::error::Error;
use super::reply::Reply;
use super::request::Request;
use super::stream::Stream;
use crate::generate::{
    self, FieldNames, Header, Input, LoadedModel, ModelOptions, Server, ServerOptions, Text, Ticket, block_on,
};

/// A loaded model, with the threads that run it.
///
/// Clones share it, and requests from several threads run together in one batch. It is unloaded when
/// its last clone and its last [`Stream`] are dropped.
#[derive(Clone)]
pub struct Model {
    server: Arc<Server>,
    loaded: Arc<LoadedModel>,
}

/// The options for loading a [`Model`]. Each has the default of the `sconce serve` flag for it.
#[must_use]
pub struct ModelBuilder {
    server: ServerOptions,
    model: ModelOptions,
}

/// Integer weights, made as the model loads: faster and smaller, and less exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quantization {
    /// 8.5 bits a weight.
    Q8,
    /// 4.5 bits a weight.
    Q4,
}

impl Model {
    /// Loads a Hugging Face model id, a folder or a GGUF file. A model that is not in the hub's cache
    /// is downloaded first. This blocks, so in async code run it on a thread that may.
    pub fn load(source: &str) -> Result<Self, Error> {
        Self::builder(source).load()
    }

    /// As [`Model::load`], with options.
    pub fn builder(source: &str) -> ModelBuilder {
        ModelBuilder { server: ServerOptions::default(), model: ModelOptions::new(source.to_owned()) }
    }

    /// Blocks until the whole reply is written.
    pub fn generate(&self, request: Request) -> Result<Reply, Error> {
        let (request, names) = request.into_core()?;
        let (_, stream) = self.submit(request, names)?;
        let mut reply = Reply { ignored: stream.ignored().to_vec(), seed: stream.seed(), ..Reply::default() };
        for event in stream {
            reply.add(event?);
        }
        Ok(reply)
    }

    /// Starts a request. This blocks only while its prompt is tokenized and its constraint is compiled.
    pub fn stream(&self, request: Request) -> Result<Stream, Error> {
        let (request, names) = request.into_core()?;
        Ok(self.submit(generate::Request { is_streamed: true, ..request }, names)?.1)
    }

    /// The ids of a text, with no start token added.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>, Error> {
        let text = Text { texts: vec![text.to_owned()], add_special_tokens: Some(false), ..Text::default() };
        let model = generate::Served::Generating(Arc::clone(&self.loaded));
        generate::tokenize(&self.server, &model, &mut self.ticket(), Input::Text(text))
            .map(|(tokens, _ignored)| tokens)
            .map_err(|error| Error::from_core(error, &FieldNames::new("text")))
    }

    /// The text of these ids.
    pub fn detokenize(&self, tokens: &[u32]) -> Result<String, Error> {
        let text = self.loaded.detokenize(tokens.iter().copied());
        text.map_err(|error| Error::from_core(error, &FieldNames::new("tokens")))
    }

    /// Whether the model was made for chat. A base model only continues a text.
    pub fn has_chat_template(&self) -> bool {
        self.loaded.has_chat_template()
    }

    pub(crate) fn start(server: ServerOptions, model: &ModelOptions) -> anyhow::Result<Self> {
        let server = Arc::new(Server::new(server)?);
        Ok(Self { loaded: Arc::new(LoadedModel::load(model, &server.workers)?), server })
    }

    pub(crate) fn loaded(&self) -> &LoadedModel {
        &self.loaded
    }

    pub(crate) fn submit(
        &self,
        request: generate::Request,
        names: FieldNames,
    ) -> Result<(Header, Stream), Error> {
        let started = generate::prepare(&self.server, &self.loaded, self.ticket(), request)
            .and_then(generate::Prepared::start);
        let (header, generation) = started.map_err(|error| Error::from_core(error, &names))?;
        let stream = Stream::new(&header, generation, names);
        Ok((header, stream))
    }

    /// With its turn to be prepared.
    fn ticket(&self) -> Ticket {
        let mut ticket = self.server.ticket(Instant::now());
        block_on(ticket.wait_to_prepare());
        ticket
    }
}

/// For tests that compare the library with a running server: that server's model.
pub fn model_of(server: &Arc<Server>) -> Option<Model> {
    Some(Model {
        server: Arc::clone(server),
        loaded: Arc::clone(server.models.peek(None)?.generating().ok()?),
    })
}

impl ModelBuilder {
    /// The threads for the model. By default there is one for each CPU that the process may use.
    pub fn threads(mut self, threads: usize) -> Self {
        self.server.threads = Some(threads.max(1));
        self
    }

    /// Rounds the weights to integers as they load.
    pub fn quantize(mut self, quantization: Quantization) -> Self {
        self.model.weights.quantization = Some(match quantization {
            Quantization::Q8 => crate::model::Quantization::Q8,
            Quantization::Q4 => crate::model::Quantization::Q4,
        });
        self
    }

    /// The most tokens of a prompt and its output together.
    pub fn context_len(mut self, tokens: usize) -> Self {
        self.model.weights.context_len = Some(tokens.max(1));
        self
    }

    /// The memory for the KV cache. It is taken only as it is used.
    pub fn kv_cache_bytes(mut self, bytes: u64) -> Self {
        self.model.weights.cache_bytes = Some(bytes);
        self
    }

    /// A Jinja chat template, as a file's path or as text, in place of the model's.
    pub fn chat_template(mut self, template: &str) -> Self {
        self.model.chat_template = Some(template.to_owned());
        self
    }

    /// Loads the model, as [`Model::load`] does.
    pub fn load(self) -> Result<Model, Error> {
        Model::start(self.server, &self.model).map_err(Error::not_loaded)
    }
}

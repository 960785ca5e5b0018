//! The whole server, in this process, around a scripted model.

use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use clap::Parser;
use sconce::internal::{
    self, Facts, Folder, LoadedModel, ModelOptions, ModelTask, Opened, Registry, ServeFlags, Served, Stats,
    model_of, serve,
};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use crate::model::{self, Log, Script, Scripted};
use crate::support::{CHAT, COMPLETIONS, Choice, Client, user, with};

pub const TEMPLATE: &str = "{% for m in messages %}<|{{ 'bot' if m.role == 'assistant' else 'user' }}|>\
    {{ m.content }}<eot>{% endfor %}{% if add_generation_prompt %}<|bot|>{% endif %}";

pub struct Setup {
    script: Script,
    files: Vec<(String, String)>,
    flags: Vec<String>,
    pub blocks: usize,
    adjust: fn(&mut Scripted),
    pub registry: Registry,
}

impl Setup {
    pub fn new(script: Script) -> Self {
        Self {
            script,
            files: Vec::new(),
            flags: Vec::new(),
            blocks: 256,
            adjust: |_| (),
            registry: Registry::default(),
        }
        .file("tokenizer.json", model::tokenizer())
        .file("tokenizer_config.json", json!({"eos_token": "<eos>", "chat_template": TEMPLATE}))
    }

    pub fn file(mut self, name: &str, content: impl ToString) -> Self {
        self.files.push((name.to_owned(), content.to_string()));
        self
    }

    pub fn template(self, template: &str) -> Self {
        self.file("chat_template.jinja", template)
    }

    /// A tokenizer that puts `<bos>` before every text.
    pub fn adding_bos(self) -> Self {
        let text = json!({"Sequence": {"id": "A", "type_id": 0}});
        let processor = json!({
            "type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<bos>", "type_id": 0}}, text], "pair": [text],
            "special_tokens": {"<bos>": {"id": "<bos>", "ids": [model::id("<bos>")], "tokens": ["<bos>"]}},
        });
        self.file(
            "tokenizer.json",
            with(&model::tokenizer().parse().unwrap(), json!({"post_processor": processor})),
        )
    }

    /// `:PORT` stands for the server's own port.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        self
    }

    pub fn blocks(self, blocks: usize) -> Self {
        Self { blocks, ..self }
    }

    pub fn model(self, adjust: fn(&mut Scripted)) -> Self {
        Self { adjust, ..self }
    }

    pub fn seeing(self) -> Self {
        self.model(|scripted| scripted.info.vision = Some(model::vision()))
    }

    /// With its files.
    pub fn folder(&self) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        self.files
            .iter()
            .for_each(|(name, content)| std::fs::write(folder.path().join(name), content).unwrap());
        folder
    }

    pub fn start(self) -> Server {
        let folder = self.folder();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = format!(":{}", listener.local_addr().unwrap().port());
        let flags = self.flags.iter().map(|flag| flag.replace(":PORT", &port));
        let flags = ServeFlags::parse_from(["serve", "scripted"].map(str::to_owned).into_iter().chain(flags));
        let mut model = Scripted::new(Arc::clone(&self.script), self.blocks);
        (self.adjust)(&mut model);
        let (log, pieces) = (Arc::clone(&model.log), Arc::clone(&model.pieces));
        let server = Server { log, pieces, ..Server::listen(listener, &flags, self.registry) };
        let model = Arc::new(Mutex::new(Some(model)));
        let (script, blocks, adjust) = (self.script, self.blocks, self.adjust);
        // The test watches the first one. Another is made if that is unloaded.
        server
            .offer(&flags, move |_| {
                let (model, script) = (Arc::clone(&model), Arc::clone(&script));
                Ok(opened(folder.path(), 0, move || {
                    Ok(model.lock().unwrap().take().unwrap_or_else(|| {
                        let mut model = Scripted::new(script, blocks);
                        adjust(&mut model);
                        model
                    }))
                }))
            })
            .unwrap();
        server
    }
}

/// A model with the text files of `folder`, which claims to take so much memory beside its cache.
pub fn opened(
    folder: &std::path::Path,
    weight_bytes: u64,
    make: impl FnOnce() -> anyhow::Result<Scripted> + Send + 'static,
) -> Opened {
    let facts = Facts {
        task: ModelTask::Generate,
        architecture: "Scripted".to_owned(),
        format: "safetensors",
        weight_type: "F32".to_owned(),
        parameters: 1000,
        file_bytes: 4000,
        modified: std::time::SystemTime::UNIX_EPOCH,
        context_len: 1024,
        hidden_size: 8,
        sees_images: false,
        weight_bytes,
    };
    let load = |options: &ModelOptions, folder: &Folder, workers: &_| {
        let model = LoadedModel::assemble(options, folder, workers, |_| Ok(Box::new(make()?)));
        Ok(Served::Generating(Arc::new(model?)))
    };
    Opened { folder: Folder::new(folder), facts, load: Box::new(load) }
}

pub struct Server {
    client: Client,
    pub log: Log,
    pieces: Arc<AtomicUsize>,
    core: Arc<internal::Server>,
    stop: Arc<Notify>,
    serving: JoinHandle<anyhow::Result<()>>,
    runtime: tokio::runtime::Runtime,
}

impl Server {
    pub fn start(script: Script) -> Self {
        Setup::new(script).start()
    }

    /// A server whose model has not loaded yet.
    pub fn loading() -> Self {
        Self::listen(
            TcpListener::bind("127.0.0.1:0").unwrap(),
            &ServeFlags::parse_from(["serve"]),
            Registry::default(),
        )
    }

    /// Starts the models that the flags name, each of which `open` gives.
    pub fn offer(
        &self,
        flags: &ServeFlags,
        open: impl Fn(&ModelOptions) -> anyhow::Result<Opened> + Send + Sync + 'static,
    ) -> anyhow::Result<()> {
        self.core.models.start(flags.set_options()?, Box::new(move |options, _| open(options))).map(drop)
    }

    pub fn listen(listener: TcpListener, flags: &ServeFlags, registry: Registry) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        listener.set_nonblocking(true).unwrap();
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) }).unwrap();
        let client = Client { port: listener.local_addr().unwrap().port() };
        let core = Arc::new(internal::Server::new(flags.server_options(registry)).unwrap());
        let options = flags.http_options(listener.local_addr().unwrap().ip()).unwrap();
        let stop = Arc::<Notify>::default();
        let stopped = Arc::clone(&stop).notified_owned();
        let serving = runtime.spawn(serve(listener, Arc::clone(&core), options, stopped));
        Self { client, log: Log::default(), pieces: Arc::default(), core, stop, serving, runtime }
    }

    /// As SIGTERM does.
    pub fn stop(&self) {
        self.stop.notify_one();
    }

    /// Waits for the server to end.
    pub fn ended(self) -> anyhow::Result<()> {
        self.runtime.block_on(self.serving).unwrap()
    }

    /// The same model, as a Rust program has it.
    pub fn library(&self) -> sconce::Model {
        model_of(&self.core).unwrap()
    }

    pub fn stats(&self) -> Stats {
        self.core.models.peek(None).unwrap().generating().unwrap().engine.stats()
    }

    /// How many pieces the vision tower has run.
    pub fn pieces(&self) -> usize {
        self.pieces.load(Ordering::SeqCst)
    }

    /// How many rows the model has computed.
    pub fn rows(&self) -> usize {
        self.log.lock().unwrap().iter().flatten().map(|(_, rows)| rows).sum()
    }

    /// The one choice of a greedy completion, the same streamed and not.
    #[track_caller]
    pub fn complete(&self, fields: Value) -> Choice {
        self.both_ways(
            COMPLETIONS,
            &with(&json!({"prompt": "<|bot|>", "temperature": 0, "max_tokens": 40}), fields),
        )
        .remove(0)
    }

    /// The one choice of a greedy chat, the same streamed and not.
    #[track_caller]
    pub fn chat(&self, fields: Value) -> Choice {
        self.both_ways(CHAT, &with(&with(&user("hi"), json!({"temperature": 0})), fields)).remove(0)
    }

    /// The prompt that a conversation renders to, and its tokens.
    #[track_caller]
    pub fn render(&self, conversation: &Value) -> (String, Vec<u32>) {
        let tokens = self.post("/tokenize", conversation).json()["tokens"].take();
        let text = self.post("/detokenize", &json!({"tokens": tokens})).json()["prompt"].take();
        (serde_json::from_value(text).unwrap(), serde_json::from_value(tokens).unwrap())
    }
}

impl std::ops::Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

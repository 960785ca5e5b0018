//! A server around a retrieval model whose rows are a function of the tokens, and which notes what it reads.

use std::net::TcpListener;
use std::sync::{Arc, Mutex, RwLock};

use clap::Parser;
use sconce::internal::{
    Facts, Folder, ModelOptions, Opened, Passage, PooledInfo, PooledModel, Pooling, Registry, RetrievalModel,
    ServeFlags, Served, Signs,
};
use serde_json::{Value, json};

use crate::model::{self, LOGITS};
use crate::server::{Server, opened};
use crate::support::with;

pub const EMBEDDINGS: &str = "/v1/embeddings";
pub const RERANK: &str = "/v1/rerank";
pub const MAX_TOKENS: usize = 512;
pub const BATCH_TOKENS: usize = 40;
/// The model panics at an input with the first, and gives NaN for one with the second.
pub const FAULTY: [u8; 2] = [7, 8];

#[derive(Clone, Debug, PartialEq)]
pub struct Read {
    pub tokens: Vec<u32>,
    pub types: Vec<u32>,
    pub unpooled: usize,
}

#[derive(Default)]
pub struct Watch {
    pub batches: Mutex<Vec<Vec<Read>>>,
    pub pooling: Mutex<Option<Pooling>>,
    /// A test that locks this holds up each batch that has begun.
    pub gate: RwLock<()>,
}

struct Pooled(PooledInfo, Arc<Watch>);

impl PooledModel for Pooled {
    fn info(&self) -> &PooledInfo {
        &self.0
    }

    /// A vector is 3, 4, the number of tokens and their sum. A score is the count of `+` less that of `-`.
    fn pool(&mut self, batch: &[Passage]) -> anyhow::Result<Vec<Vec<f32>>> {
        let read = |it: &Passage| Read {
            tokens: it.tokens.to_vec(),
            types: it.types.to_vec(),
            unpooled: it.unpooled,
        };
        self.1.batches.lock().unwrap().push(batch.iter().map(read).collect());
        drop(self.1.gate.read().unwrap());
        let row = |Passage { tokens, .. }: &Passage| {
            let count = |byte: u8| tokens.iter().filter(|&&token| token == u32::from(byte)).count() as f32;
            assert_eq!(count(FAULTY[0]), 0.0, "a scripted fault");
            match self.0.width {
                width if count(FAULTY[1]) > 0.0 => vec![f32::NAN; width],
                1 => vec![count(b'+') - count(b'-')],
                _ => vec![3.0, 4.0, tokens.len() as f32, tokens.iter().sum::<u32>() as f32],
            }
        };
        Ok(batch.iter().map(row).collect())
    }
}

#[derive(Clone)]
pub struct Files {
    name: &'static str,
    files: Vec<(String, String)>,
    flags: Vec<&'static str>,
    pub labels: usize,
}

impl Files {
    /// Its tokenizer writes `<bos> A <eos>`, and `<bos> A <eot> B <eos>` for a pair.
    pub fn bert(architecture: &str) -> Self {
        let text = |id: &str, kind: u32| json!({"Sequence": {"id": id, "type_id": kind}});
        let token = |id: &str, kind: u32| json!({"SpecialToken": {"id": id, "type_id": kind}});
        let entry =
            |name: &str| (name.to_owned(), json!({"id": name, "ids": [model::id(name)], "tokens": [name]}));
        let processor = json!({
            "type": "TemplateProcessing", "single": [token("<bos>", 0), text("A", 0), token("<eos>", 0)],
            "pair": [token("<bos>", 0), text("A", 0), token("<eot>", 0), text("B", 1), token("<eos>", 1)],
            "special_tokens": Value::from_iter(["<bos>", "<eos>", "<eot>"].map(entry)),
        });
        Self { name: "scripted", files: Vec::new(), flags: Vec::new(), labels: 1 }
            .file(
                "tokenizer.json",
                with(&model::tokenizer().parse().unwrap(), json!({"post_processor": processor})),
            )
            .file(
                "config.json",
                json!({"model_type": "bert", "architectures": [architecture], "vocab_size": LOGITS}),
            )
    }

    /// It takes the mean, and does not normalise.
    pub fn embedder() -> Self {
        Self::bert("BertModel")
            .modules(&["Pooling"])
            .file("Pooling/config.json", json!({"pooling_mode_mean_tokens": true}))
    }

    pub fn reranker() -> Self {
        Self::bert("BertForSequenceClassification")
    }

    /// Those that follow the transformer, each in a folder of its name.
    pub fn modules(self, names: &[&str]) -> Self {
        let module = |name: &str, path: &str| json!({"path": path, "type": format!("sentence_transformers.models.{name}")});
        let modules =
            [module("Transformer", "")].into_iter().chain(names.iter().map(|name| module(name, name)));
        self.file("modules.json", Value::from_iter(modules))
    }

    pub fn file(mut self, name: &str, content: impl ToString) -> Self {
        self.files.push((name.to_owned(), content.to_string()));
        self
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub fn flags(self, flags: &[&'static str]) -> Self {
        Self { flags: flags.to_vec(), ..self }
    }

    pub fn start(self) -> Retriever {
        self.try_start().unwrap()
    }

    pub fn try_start(self) -> anyhow::Result<Retriever> {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in &self.files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        let flags = ServeFlags::parse_from(["serve", self.name].into_iter().chain(self.flags));
        let server = Server::listen(TcpListener::bind("127.0.0.1:0").unwrap(), &flags, Registry::default());
        let (watch, labels) = (Arc::<Watch>::default(), self.labels);
        let shared = Arc::clone(&watch);
        server.offer(&flags, move |options| {
            let (watch, plain) = (Arc::clone(&shared), opened(folder.path(), 0, || unreachable!()));
            let task = Signs::read(&plain.folder, &options.source)?.task();
            let load = move |options: &ModelOptions, folder: &Folder, workers: &_| {
                let model = RetrievalModel::assemble(options, folder, workers, |pooling, _| {
                    *watch.pooling.lock().unwrap() = Some(pooling);
                    let scores = matches!(pooling, Pooling::Classifier | Pooling::YesNo { .. });
                    let info = PooledInfo {
                        width: if scores { labels } else { 4 },
                        vocab_size: LOGITS,
                        max_tokens: MAX_TOKENS,
                        batch_tokens: BATCH_TOKENS,
                        bytes: 0,
                        kernels: "scripted".to_owned(),
                        digest: [0; 32],
                    };
                    Ok(Box::new(Pooled(info, watch)))
                });
                Ok(Served::Retrieval(Arc::new(model?)))
            };
            Ok(Opened { folder: plain.folder, facts: Facts { task, ..plain.facts }, load: Box::new(load) })
        })?;
        Ok(Retriever { server, watch })
    }
}

pub struct Retriever {
    pub server: Server,
    pub watch: Arc<Watch>,
}

impl Retriever {
    pub fn batches(&self) -> Vec<Vec<Read>> {
        self.watch.batches.lock().unwrap().clone()
    }

    /// The inputs that a request has the model read.
    #[track_caller]
    pub fn inputs(&self, path: &str, body: Value) -> Vec<Read> {
        self.watch.batches.lock().unwrap().clear();
        self.post(path, &body).json();
        self.batches().concat()
    }

    /// Likewise, as text.
    #[track_caller]
    pub fn texts(&self, path: &str, body: Value) -> Vec<String> {
        let text =
            |read: Read| self.post("/detokenize", &json!({"tokens": read.tokens})).json()["prompt"].take();
        self.inputs(path, body).into_iter().map(|read| serde_json::from_value(text(read)).unwrap()).collect()
    }
}

impl std::ops::Deref for Retriever {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

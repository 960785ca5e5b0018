//! A server with scripted models that behave as their names say, and with room for two of them.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{bail, ensure};
use clap::Parser;
use sconce::internal::{Registry, ServeFlags};
use sconce::{History, LogitsProcessor};
use serde_json::{Value, json};

use crate::model::{Script, Scripted, noisy};
use crate::server::{Server, Setup, opened};
use crate::support::{COMPLETIONS, eventually, items, with};

pub const MIB: u64 = 1 << 20;
pub const BUDGET: u64 = 250 * MIB;

pub struct Site {
    server: Server,
    pub watch: Arc<Watch>,
}

#[derive(Default)]
pub struct Watch {
    /// The models whose weights were read, in order.
    pub loads: Mutex<Vec<String>>,
    /// Of the weights that have not been dropped, and the most that there ever were.
    pub bytes: AtomicU64,
    pub peak_bytes: AtomicU64,
    /// `slow` loads, and requests for the processor `pause` go on, once it is set.
    pub go: OnceLock<()>,
    paused: AtomicUsize,
}

struct Weights(Arc<Watch>, u64);

impl Drop for Weights {
    fn drop(&mut self) {
        self.0.bytes.fetch_sub(self.1, SeqCst);
    }
}

#[derive(Clone)]
struct Nothing;

impl LogitsProcessor for Nothing {
    fn apply(&mut self, _: &mut [f32], _: History) {}
}

fn size(name: &str) -> u64 {
    MIB * match name {
        "big" => 200,
        "huge" => 300,
        _ => 100,
    }
}

/// Its text has only the letters of its name.
fn load(name: &str, watch: &Arc<Watch>) -> anyhow::Result<Scripted> {
    let is_first = !watch.loads.lock().unwrap().iter().any(|own| own == name);
    watch.loads.lock().unwrap().push(name.to_owned());
    watch.peak_bytes.fetch_max(watch.bytes.fetch_add(size(name), SeqCst) + size(name), SeqCst);
    let (weights, script) = (Weights(Arc::clone(watch), size(name)), noisy(&[name]));
    let script: Script = Arc::new(move |history| {
        let _held = &weights;
        script(history)
    });
    let mut model = Scripted::new(script, 1 << 14);
    model.digest = [name.as_bytes()[0]; 32];
    match name {
        "broken" => bail!("a tensor is cut off"),
        "panics" => panic!("a scripted fault"),
        "slow" => _ = watch.go.wait(),
        // The scheduler divides by this, outside any one request's work.
        "mortal" if is_first => model.info.block_tokens = 0,
        _ => {}
    }
    Ok(model)
}

impl Site {
    pub fn start(arguments: &[&str]) -> Self {
        Self::try_start(arguments).unwrap()
    }

    /// `:PORT` stands for the server's own port.
    pub fn try_start(arguments: &[&str]) -> anyhow::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = format!(":{}", listener.local_addr().unwrap().port());
        let usual = ["serve", "--memory-budget", "250MiB", "--kv-cache-size", "1MiB", "--threads", "2"];
        let flags =
            ServeFlags::parse_from(usual.iter().chain(arguments).map(|it| it.replace(":PORT", &port)));
        let (watch, mut registry) = (Arc::<Watch>::default(), Registry::default());
        let own = Arc::clone(&watch);
        registry.register("pause", move |_| {
            own.paused.fetch_add(1, SeqCst);
            own.go.wait();
            Ok(Nothing)
        });
        let (server, own) = (Server::listen(listener, &flags, registry), Arc::clone(&watch));
        let folder = Setup::new(noisy(&[])).folder();
        server.offer(&flags, move |options| {
            let (name, watch) = (options.source.clone(), Arc::clone(&own));
            ensure!(name != "missing", "there is no such folder");
            Ok(opened(folder.path(), size(&name), move || load(&name, &watch)))
        })?;
        Ok(Self { server, watch })
    }

    pub fn request(model: &str) -> Value {
        json!({"model": model, "prompt": "0123456789", "max_tokens": 12, "seed": 7, "logprobs": 1})
    }

    #[track_caller]
    pub fn text(&self, model: &str) -> String {
        self.generate(COMPLETIONS, &Self::request(model)).choices.remove(0).text
    }

    /// Keeps a model in use until `go` is set. Gives the reply's text.
    pub fn occupy<'a>(
        &'a self,
        scope: &'a std::thread::Scope<'a, '_>,
        model: &str,
    ) -> std::thread::ScopedJoinHandle<'a, String> {
        let body = with(&Self::request(model), json!({"logits_processors": ["pause"]}));
        let before = self.watch.paused.load(SeqCst);
        let reply = scope.spawn(move || self.generate(COMPLETIONS, &body).choices.remove(0).text);
        eventually(|| self.watch.paused.load(SeqCst) > before);
        reply
    }

    /// The names of the models that are loaded.
    pub fn loaded(&self) -> Vec<String> {
        let list = self.get("/v1/models").json();
        let loaded = items(&list["data"]).filter(|model| model["loaded"] == true);
        loaded.map(|model| model["id"].as_str().unwrap().to_owned()).collect()
    }

    pub fn loads(&self) -> Vec<String> {
        self.watch.loads.lock().unwrap().clone()
    }

    /// `more` are the series' own labels, after a comma.
    #[track_caller]
    pub fn metric_of(&self, model: &str, name: &str, more: &str) -> f64 {
        self.metric(&format!(r#"{name}{{model_name="{model}",engine="0"{more}}}"#))
    }

    pub fn await_waiting(&self, model: &str, requests: f64) {
        eventually(|| self.metric_of(model, "sconce:model_requests_waiting", "") == requests);
    }
}

impl std::ops::Deref for Site {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

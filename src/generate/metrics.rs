//! Prometheus metrics, under vLLM's names so that its routers and dashboards can read them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::engine::Engine;

const SECONDS: [f64; 18] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 25., 50., 100., 250., 1000.];

pub type Labelled<M> = Family<Vec<(&'static str, String)>, M>;

pub struct Metrics {
    registry: Registry,
    running: Gauge,
    waiting: Gauge,
    cache_usage: Gauge<f64, AtomicU64>,
    preemptions: Counter,
    finished: Labelled<Counter>,
    disk: Option<DiskMetrics>,
    pub(super) prompt_tokens: Counter,
    pub(super) generation_tokens: Counter,
    pub(super) cache_queries: Counter,
    pub(super) cache_hits: Counter,
    pub(super) sent_tokens: Counter,
    pub(super) received_tokens: Counter,
    pub(super) failed_transfers: Counter,
    pub(super) first_token: Histogram,
    pub(super) between_tokens: Histogram,
    pub(super) latency: Histogram,
    pub(super) queue_time: Histogram,
}

/// Copies of the engine's figures for its disk cache.
struct DiskMetrics {
    restored_tokens: Counter,
    written_bytes: Counter,
    failed_writes: Counter,
    failed_reads: Counter,
    used_bytes: Gauge<u64, AtomicU64>,
    pending: Gauge<u64, AtomicU64>,
}

impl Metrics {
    #[rustfmt::skip]
    pub fn new(model_name: &str, engine: &Engine) -> Self {
        let mut registry = registry_of(model_name);
        let (all, info) = (&mut registry, engine.info());
        let mut shape = vec![("block_size", info.block_tokens.to_string()), ("num_gpu_blocks", info.cache.main_store().count.to_string())];
        let others = [("num_window_blocks", info.cache.window.count), ("num_states", info.cache.states.count)];
        shape.extend(others.into_iter().filter(|&(_, count)| count > 0).map(|(name, count)| (name, count.to_string())));
        add::<Labelled<Gauge>>(all, "vllm:cache_config_info", "The shape of the KV cache").get_or_create(&shape).set(1);
        let metrics = Self {
            running: add(all, "vllm:num_requests_running", "Sequences in the batch"),
            waiting: add(all, "vllm:num_requests_waiting", "Sequences that are queued, preempted or paused"),
            cache_usage: add(all, "vllm:kv_cache_usage_perc", "The fraction of KV blocks that sequences hold, or of window blocks or states if that is more"),
            preemptions: add(all, "vllm:num_preemptions", "Times that a sequence lost its blocks to a full cache"),
            finished: add(all, "vllm:request_success", "Choices that ended, by the reason"),
            prompt_tokens: add(all, "vllm:prompt_tokens", "Prompt tokens read, cached or not"),
            generation_tokens: add(all, "vllm:generation_tokens", "Tokens generated"),
            cache_queries: add(all, "vllm:prefix_cache_queries", "Prompt tokens looked for in the prefix cache"),
            cache_hits: add(all, "vllm:prefix_cache_hits", "Prompt tokens found in the prefix cache"),
            sent_tokens: add(all, "sconce:kv_transfer_sent_tokens", "Prompt tokens whose blocks another replica pulled"),
            received_tokens: add(all, "vllm:external_prefix_cache_hits", "Prompt tokens whose blocks were pulled from another replica"),
            failed_transfers: add(all, "sconce:kv_transfer_failures", "Requests that recomputed what they were to pull"),
            disk: engine.disk_stats().map(|_| DiskMetrics {
                restored_tokens: add(all, "sconce:disk_cache_restored_tokens", "Tokens that the disk cache supplied"),
                written_bytes: add(all, "sconce:disk_cache_written_bytes", "Blocks and states saved to the disk cache"),
                failed_writes: add(all, "sconce:disk_cache_write_failures", "Writes that the disk refused"),
                failed_reads: add(all, "sconce:disk_cache_read_failures", "Entries that were damaged, or took too long to read"),
                used_bytes: add(all, "sconce:disk_cache_used_bytes", "The size of the disk cache, as of this process's latest write"),
                pending: add(all, "sconce:disk_cache_pending_entries", "Blocks and states that wait to be saved, or marked as used"),
            }),
            first_token: timer(all, "vllm:time_to_first_token_seconds", "From a request's arrival to a choice's first token"),
            between_tokens: timer(all, "vllm:inter_token_latency_seconds", "Between two tokens of a choice"),
            latency: timer(all, "vllm:e2e_request_latency_seconds", "From a request's arrival to its last token"),
            queue_time: timer(all, "vllm:request_queue_time_seconds", "From a request's arrival to a prompt's first step"),
            registry,
        };
        // A series that appears with its first event hides that event from `rate`.
        ["stop", "length", "abort", "error"].into_iter().for_each(|reason| metrics.finished(reason, 0));
        metrics
    }

    pub(super) fn finished(&self, reason: &str, choices: usize) {
        self.finished.get_or_create(&vec![("finished_reason", reason.to_owned())]).inc_by(choices as u64);
    }

    /// In Prometheus's text format.
    pub(super) fn text(&self, engine: &Engine) -> String {
        let stats = engine.stats();
        self.running.set(stats.running as i64);
        self.waiting.set(stats.waiting as i64);
        let cache = engine.info().cache;
        let held = [
            (stats.blocks_held, cache.full),
            (stats.window_blocks_held, cache.window),
            (stats.slots_held, cache.states),
        ];
        let shares = held.map(|(held, store)| held as f64 / store.count.max(1) as f64);
        self.cache_usage.set(shares.into_iter().fold(0.0, f64::max));
        self.preemptions.inner().fetch_max(stats.preemptions, Relaxed);
        if let Some((own, disk)) = self.disk.as_ref().zip(engine.disk_stats()) {
            for (metric, figure) in [
                (own.pending.inner(), &disk.pending),
                (own.restored_tokens.inner(), &disk.restored_tokens),
                (own.written_bytes.inner(), &disk.written_bytes),
                (own.failed_writes.inner(), &disk.failed_writes),
                (own.failed_reads.inner(), &disk.failed_reads),
                (own.used_bytes.inner(), &disk.used_bytes),
            ] {
                metric.store(figure.load(Relaxed), Relaxed);
            }
        }
        exposed(&self.registry)
    }
}

/// One whose series all have a model's labels.
pub fn registry_of(model_name: &str) -> Registry {
    let labels = [("model_name".into(), model_name.to_owned().into()), ("engine".into(), "0".into())];
    Registry::with_labels(labels.into_iter())
}

pub fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

pub fn timer(registry: &mut Registry, name: &str, help: &str) -> Histogram {
    let metric = Histogram::new(SECONDS);
    registry.register(name, help, metric.clone());
    metric
}

/// In Prometheus's text format.
pub fn exposed(registry: &Registry) -> String {
    let mut text = String::new();
    encode_registry(&mut text, registry).expect("a string takes any text");
    name_counters_in_full(&text)
}

/// The library writes OpenMetrics. Prometheus's own format, which more programs read, differs only
/// in that a counter's comments have its `_total` too.
fn name_counters_in_full(text: &str) -> String {
    let counters = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    counters
        .fold(text.to_owned(), |text, name| text.replace(&format!(" {name} "), &format!(" {name}_total ")))
}

//! A retrieval model's metrics: those of a generating model that apply to it.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::generate::metrics::{Labelled, add, exposed, registry_of, timer};

pub struct Metrics {
    registry: Registry,
    finished: Labelled<Counter>,
    pub running: Gauge,
    pub waiting: Gauge,
    pub prompt_tokens: Counter,
    pub latency: Histogram,
    pub queue_time: Histogram,
}

impl Metrics {
    #[rustfmt::skip]
    pub fn new(model_name: &str) -> Self {
        let mut registry = registry_of(model_name);
        let all = &mut registry;
        let metrics = Self {
            running: add(all, "vllm:num_requests_running", "Requests that have some of their results"),
            waiting: add(all, "vllm:num_requests_waiting", "Requests that wait for their first result"),
            finished: add(all, "vllm:request_success", "Inputs of requests that ended, by the reason"),
            prompt_tokens: add(all, "vllm:prompt_tokens", "Tokens read"),
            latency: timer(all, "vllm:e2e_request_latency_seconds", "From a request's arrival to its reply"),
            queue_time: timer(all, "vllm:request_queue_time_seconds", "From a request's arrival to its first batch"),
            registry,
        };
        // A series that appears with its first event hides that event from `rate`.
        ["stop", "abort", "error"].into_iter().for_each(|reason| metrics.finished(reason, 0));
        metrics
    }

    pub fn finished(&self, reason: &str, inputs: usize) {
        self.finished.get_or_create(&vec![("finished_reason", reason.to_owned())]).inc_by(inputs as u64);
    }

    /// In Prometheus's text format.
    pub fn text(&self) -> String {
        exposed(&self.registry)
    }
}

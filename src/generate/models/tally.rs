//! The metrics of a model that go on while it is not loaded.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::exposition::Exposition;
use crate::generate::metrics::{Labelled, add, exposed, registry_of};

pub struct Tally {
    registry: Registry,
    refused: Labelled<Counter>,
    loaded: Gauge,
    bytes: Gauge<u64, AtomicU64>,
    pub waiting: Gauge<u64, AtomicU64>,
    pub loads: Counter,
    pub failures: Counter,
    /// What the model itself had counted each time that it was unloaded.
    earlier: Exposition,
}

impl Tally {
    #[rustfmt::skip]
    pub fn new(model_name: &str) -> Self {
        let mut registry = registry_of(model_name);
        let all = &mut registry;
        Self {
            refused: add(all, "sconce:requests_refused", "Requests that never reached the engine, by HTTP status"),
            loaded: add(all, "sconce:model_loaded", "1 while the model is loaded"),
            bytes: add(all, "sconce:model_memory_bytes", "The part of the memory budget that the model holds"),
            waiting: add(all, "sconce:model_requests_waiting", "Requests that wait for the model to be loaded"),
            loads: add(all, "sconce:model_loads", "Times that the model was loaded"),
            failures: add(all, "sconce:model_failures", "Times that the model failed to load, or its engine died"),
            earlier: Exposition::default(),
            registry,
        }
    }

    pub fn refused(&self, status: u16) {
        self.refused.get_or_create(&vec![("status", status.to_string())]).inc();
    }

    /// Takes the last metrics of a model that is being unloaded.
    pub fn retire(&mut self, text: &str) {
        self.earlier.add(text);
        self.earlier.retire();
    }

    /// `own` are the model's metrics, if it is loaded.
    pub fn text(&self, own: Option<String>, bytes: u64) -> String {
        self.loaded.set(own.is_some().into());
        self.bytes.set(bytes);
        own.unwrap_or_default() + &self.earlier.to_string() + &exposed(&self.registry)
    }
}

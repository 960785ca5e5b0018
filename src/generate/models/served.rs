//! A loaded model of any kind.

use std::sync::Arc;

use crate::generate::blocking::block_on;
use crate::generate::error::Result;
use crate::generate::loaded::LoadedModel;

#[derive(Clone)]
pub enum Served {
    Generating(Arc<LoadedModel>),
}

impl Served {
    /// Refuses a model of another kind.
    pub fn generating(&self) -> Result<&Arc<LoadedModel>> {
        match self {
            Self::Generating(model) => Ok(model),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Generating(model) => model.name(),
        }
    }

    pub fn fingerprint(&self) -> &str {
        match self {
            Self::Generating(model) => &model.fingerprint,
        }
    }

    pub fn context_len(&self) -> usize {
        match self {
            Self::Generating(model) => model.context_len(),
        }
    }

    /// With its cache, where its weights were expected to take `weight_bytes`.
    pub(super) fn bytes(&self, weight_bytes: u64) -> u64 {
        match self {
            Self::Generating(model) => weight_bytes.saturating_add(model.engine.info().cache.bytes()),
        }
    }

    pub(super) fn report_metrics(&self) -> String {
        match self {
            Self::Generating(model) => model.report_metrics(),
        }
    }

    pub(super) fn is_alive(&self) -> bool {
        match self {
            Self::Generating(model) => model.engine.is_alive(),
        }
    }

    pub(super) fn halt(&self) {
        match self {
            Self::Generating(model) => model.engine.halt(),
        }
    }

    /// Blocks while its disk cache, if it has one, saves what is left.
    pub(super) fn flush(&self) {
        if let Ok(model) = self.generating() {
            block_on(model.engine.flush_disk());
        }
    }
}

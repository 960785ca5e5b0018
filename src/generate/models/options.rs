//! Which models a server offers, and how it gets at them.

use std::sync::Arc;

use anyhow::Result;

use super::facts::Facts;
use super::keep_alive::KeepAlive;
use super::served::Served;
use crate::generate::loaded::ModelOptions;
use crate::model::{Folder, Workers};

#[derive(Clone)]
pub struct Offered {
    pub options: ModelOptions,
    /// Unless a request asks for another time.
    pub keep_alive: KeepAlive,
}

#[derive(Clone, Default)]
pub struct SetOptions {
    /// The first is the default.
    pub named: Vec<Offered>,
    /// How to run each model of the hub's cache. Absent if those are not offered.
    pub cached: Option<Offered>,
    /// Whether a request may download a model into that cache.
    pub allows_pull: bool,
    /// For the weights and caches of all models. Absent for no limit, which leaves each cache its default size.
    pub budget: Option<u64>,
}

impl SetOptions {
    /// Whether the server can never have a second model. It then starts and ends with its one.
    pub fn is_lone(&self) -> bool {
        self.named.len() == 1 && self.cached.is_none()
    }
}

/// Where a model's files may be looked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// Only in the hub's cache, for a name that came from a request.
    Cache,
    /// There, or at a path.
    Disk,
    /// Also on the hub, as the server starts.
    Hub,
}

/// Finds a model's files and reads their headers. It may block.
pub type Opener = Box<dyn Fn(&ModelOptions, Reach) -> Result<Opened> + Send + Sync>;

pub type Load = Box<dyn FnOnce(&ModelOptions, &Folder, &Arc<Workers>) -> Result<Served> + Send>;

/// A model whose weights are still to be read.
pub struct Opened {
    pub folder: Folder,
    pub facts: Facts,
    pub load: Load,
}

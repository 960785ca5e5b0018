//! Processors that a request can ask for by name. All are compiled in: no code is ever loaded.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::processor::Boxed;
use super::processors::{Dry, NoRepeatNgram, ThinkingBudget};
use super::{LogitsProcessor, ProcessorArgs, ServedVocabulary};
use crate::json;

type Factory = dyn Fn(&mut ProcessorArgs) -> Result<Boxed, String> + Send + Sync;

pub struct Registry {
    factories: BTreeMap<String, Box<Factory>>,
}

/// One entry of a request's `logits_processors`.
#[derive(Clone, Debug, Default)]
pub struct Invocation {
    pub name: String,
    pub args: Vec<Value>,
    pub kwargs: Map<String, Value>,
}

impl Default for Registry {
    fn default() -> Self {
        let mut registry = Self { factories: BTreeMap::new() };
        registry.register("no_repeat_ngram", NoRepeatNgram::new);
        registry.register("dry", Dry::new);
        registry.register("thinking_budget", ThinkingBudget::from_args);
        registry
    }
}

impl Registry {
    pub fn register<P: LogitsProcessor>(
        &mut self,
        name: &str,
        make: impl Fn(&mut ProcessorArgs) -> Result<P, String> + Send + Sync + 'static,
    ) {
        self.factories.insert(name.to_owned(), Box::new(move |args| make(args).map(Boxed::new)));
    }

    /// The processors, and the keys of `xargs` that none of them asked for.
    pub fn build(
        &self,
        invocations: Vec<Invocation>,
        mut xargs: Map<String, Value>,
        vocabulary: ServedVocabulary,
    ) -> Result<(Vec<Boxed>, Vec<String>), String> {
        json::tidy(&mut xargs);
        let mut asked = BTreeSet::new();
        let mut processors = Vec::new();
        for Invocation { name, args, kwargs } in invocations {
            let factory = self.factories.get(&name).ok_or_else(|| {
                let names: Vec<_> = self.factories.keys().map(String::as_str).collect();
                format!("there is no processor named {name:?}; this server has {}", names.join(", "))
            })?;
            let mut args = ProcessorArgs {
                positional: args.into_iter(),
                kwargs,
                xargs: &xargs,
                asked: &mut asked,
                vocabulary,
            };
            let processor = factory(&mut args).and_then(|processor| args.finish().map(|()| processor));
            processors.push(processor.map_err(|problem| format!("processor {name}: {problem}"))?);
        }
        Ok((processors, xargs.keys().filter(|key| !asked.contains(*key)).cloned().collect()))
    }
}

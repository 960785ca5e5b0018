//! Keeps slow compiles out of the way of other requests, and counts their memory.

use super::context::Preparation;
use super::tools::Callable;
use crate::generate::error::Result;
use crate::grammar::{Constraint, GuideOptions};

/// About what a parsed schema takes, for each byte of its text.
const PARSED_BYTES_PER_BYTE: usize = 32;

impl Preparation<'_> {
    /// Runs `compile` at once if the cache has all that it needs, and otherwise in a turn to compile.
    /// Only what is newly compiled counts against the queue: the rest is shared with the cache.
    pub(super) fn cached_or_compiled<T>(
        &mut self,
        options: GuideOptions,
        source_bytes: impl FnOnce() -> usize,
        compile: impl Fn(&GuideOptions) -> Result<T>,
        compiled_bytes: impl FnOnce(&T) -> usize,
    ) -> Result<T> {
        let cancel = self.ticket.abandonment.cancel.clone();
        let options = GuideOptions { cancel, cached_only: true, ..options };
        compile(&options).or_else(|_| {
            let bytes = source_bytes();
            self.ticket.hold(PARSED_BYTES_PER_BYTE * bytes)?;
            self.ticket.wait_to_compile(bytes)?;
            let compiled = compile(&GuideOptions { cached_only: false, ..options })?;
            self.ticket.release(PARSED_BYTES_PER_BYTE * bytes);
            self.ticket.hold(compiled_bytes(&compiled))?;
            Ok(compiled)
        })
    }
}

/// About the size of the text that is to be compiled.
pub fn source_bytes(constraint: Option<&Constraint>, callable: Option<&Callable>) -> usize {
    let tools = callable.into_iter().flat_map(|callable| &callable.tools);
    let tools = tools.map(|tool| {
        tool.name.len()
            + tool.parameters.as_ref().map_or(0, |schema| schema.to_string().len())
            + tool.input.as_ref().map_or(0, Constraint::source_bytes)
    });
    constraint.map_or(0, Constraint::source_bytes) + tools.sum::<usize>()
}

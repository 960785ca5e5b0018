//! Guesses a sequence's next tokens, so that one step can check several.
//!
//! Each drafted position is sampled as usual, and a draft is kept only while it agrees with what
//! was sampled. So a guess changes the speed and never the output.

mod draft_model;
mod ngram;

use anyhow::Result;

use super::scheduler::Scheduler;
use crate::model::{BlockId, Model, ModelInfo};

#[derive(Default)]
pub enum Speculation {
    Off,
    /// From the sequence's own text.
    #[default]
    Ngram,
    /// From a small model with the same tokenizer, and a cache of as many blocks.
    DraftModel(Box<dyn Model>),
}

/// Room for one sequence to draft.
#[derive(Clone, Copy)]
struct Allowance {
    task: usize,
    tokens: usize,
}

impl Speculation {
    /// Adds drafts to the step that the scheduler has planned.
    pub(super) fn draft(
        &mut self,
        scheduler: &mut Scheduler,
        info: &ModelInfo,
        copies: &[(BlockId, BlockId)],
    ) -> Result<()> {
        match self {
            Self::Off => {}
            Self::Ngram => {
                for Allowance { task, tokens } in allowances(scheduler, info) {
                    for pages in scheduler.running[task].pages() {
                        pages.drafts = ngram::continuation(&pages.tokens, pages.missed_drafts, tokens).into();
                    }
                }
            }
            Self::DraftModel(model) => {
                let allowances = allowances(scheduler, info);
                for &(from, to) in copies {
                    model.copy_block(from, to)?;
                }
                draft_model::draft(model.as_mut(), &mut scheduler.running, allowances, info.vocab_size)?;
            }
        }
        Ok(())
    }
}

/// Shares out the rows that the step has for free. A full batch has none, and drafts nothing.
fn allowances(scheduler: &mut Scheduler, info: &ModelInfo) -> Vec<Allowance> {
    let scheduled: usize =
        scheduler.running.iter_mut().flat_map(|task| task.pages()).map(|pages| pages.scheduled).sum();
    let mut spare = if info.drops_tails {
        info.free_rows.min(scheduler.batch_tokens()).saturating_sub(scheduled)
    } else {
        0
    };
    let mut allowances = Vec::new();
    for task in 0..scheduler.running.len() {
        let (others, is_roomy) = (scheduler.running.len() - task, scheduler.has_spare_blocks());
        let running = &mut scheduler.running[task];
        let tokens = spare.div_ceil(others).min(running.room_for_drafts());
        if tokens > 0 && is_roomy && running.pages().all(|pages| pages.reserve_ahead(tokens)) {
            allowances.push(Allowance { task, tokens });
            spare -= tokens;
        }
    }
    allowances
}

//! Whether Sconce can use a model, as far as its settings and its files' headers tell.

use anyhow::Result;

use crate::model::folder::{Folder, TOKENIZER};
use crate::model::pooled::Nature;
use crate::model::sentence_files::SentenceFiles;
use crate::model::vision::Vision;
use crate::model::weights::Weights;

/// Needs only `config.json`.
pub fn check_config(folder: &Folder) -> Result<()> {
    Nature::read(folder).map(drop)
}

/// The checks that loading would make before it reads any weights.
pub fn check_supported(folder: &Folder) -> Result<()> {
    check_config(folder)?;
    SentenceFiles::read(folder)?;
    Vision::read(folder)?;
    folder.text(TOKENIZER)?;
    Weights::open(folder).map(drop)
}

//! `sconce pull`.

use std::io::{self, Write};

use anyhow::Result;
use indicatif::DecimalBytes;

use crate::model;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sconce pull HuggingFaceTB/SmolLM2-135M-Instruct
  sconce pull owner/name-GGUF:Q4_K_M    # one file of a GGUF repository")]
pub struct PullFlags {
    /// Hugging Face model ids, each with :QUANT for one of its GGUF files
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<String>,
}

pub fn pull(flags: &PullFlags) -> Result<()> {
    for name in &flags.models {
        model::pull(name)?;
        let size = model::find_cached(name).map(|cached| format!(" ({})", DecimalBytes(cached.bytes)));
        writeln!(io::stdout(), "{name} is up to date{}", size.unwrap_or_default())?;
    }
    Ok(())
}

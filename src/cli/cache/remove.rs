//! `sconce rm`.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;

use crate::model::{CachedModel, find_cached};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sconce rm HuggingFaceTB/SmolLM2-135M-Instruct
  sconce rm --yes owner/name-GGUF:Q4_K_M    # the repository's other files stay")]
pub struct RemoveFlags {
    /// Models, as `sconce list` names them
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<String>,

    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

pub fn remove(flags: &RemoveFlags) -> Result<()> {
    // One wrong name stops all, before anything is lost.
    let mut models = flags.models.iter().map(|name| find_cached(name)).collect::<Result<Vec<_>>>()?;
    models.sort_by(|a, b| a.name.cmp(&b.name));
    models.dedup_by(|a, b| a.name == b.name);
    ensure!(flags.yes || is_confirmed(&models)?, "nothing was removed");
    let mut report = Ok(());
    for model in &models {
        model.remove()?;
        // A reader that has left must not keep the rest from being removed.
        report = report.and_then(|()| writeln!(io::stdout(), "removed {}", described(model)));
    }
    Ok(report?)
}

fn is_confirmed(models: &[CachedModel]) -> Result<bool> {
    ensure!(
        io::stdin().is_terminal() && io::stderr().is_terminal(),
        "there is no terminal to ask in, and other programs share this cache; add --yes to remove without asking"
    );
    eprintln!("Other programs share this cache, and would have to download these again:");
    models.iter().for_each(|model| eprintln!("  {}", described(model)));
    eprint!("Remove? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn described(model: &CachedModel) -> String {
    format!("{} ({})", model.name, DecimalBytes(model.bytes))
}

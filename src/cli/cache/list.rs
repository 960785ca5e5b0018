//! `sconce list`.

use std::io::{self, Write};

use anyhow::Result;
use chrono::{DateTime, Local, SecondsFormat, Utc};
use indicatif::DecimalBytes;
use serde_json::json;

use crate::model::{CachedModel, cached_models};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sconce list
  sconce list --json")]
pub struct ListFlags {
    /// Print a line of JSON for each model, with the whole reason if it cannot be used
    #[arg(long)]
    json: bool,
}

pub fn list(flags: &ListFlags) -> Result<()> {
    let (models, mut output) = (cached_models(), io::stdout().lock());
    if flags.json {
        return Ok(models.iter().try_for_each(|model| writeln!(output, "{}", as_json(model)))?);
    }
    if models.is_empty() {
        eprintln!("The cache has no models; `sconce pull MODEL` downloads one.");
        return Ok(());
    }
    let width = models.iter().map(|model| model.name.chars().count()).max().unwrap_or(0);
    let mut print = |[name, size, time, usable]: [&str; 4]| {
        // Other programs wrote these files, and a terminal would obey control characters.
        let line = format!("{name:width$}  {size:>9}  {time:16}  {usable}");
        writeln!(output, "{}", line.replace(char::is_control, " "))
    };
    print(["NAME", "SIZE", "MODIFIED", "USABLE"])?;
    for model in &models {
        let time = DateTime::<Local>::from(model.modified).format("%Y-%m-%d %H:%M").to_string();
        let usable = model.check().map_or_else(|error| format!("no: {}", gist(&error)), |()| "yes".into());
        print([&model.name, &DecimalBytes(model.bytes).to_string(), &time, &usable])?;
    }
    Ok(())
}

fn as_json(model: &CachedModel) -> serde_json::Value {
    let problem = model.check().err().map(|error| format!("{error:#}"));
    let modified = DateTime::<Utc>::from(model.modified).to_rfc3339_opts(SecondsFormat::Secs, true);
    json!({"name": model.name, "bytes": model.bytes, "modified": modified, "usable": problem.is_none(), "problem": problem})
}

/// The fault, without the advice that follows it.
fn gist(error: &anyhow::Error) -> String {
    error.root_cause().to_string().split("; ").next().unwrap_or_default().to_owned()
}

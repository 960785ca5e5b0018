//! Shows how far a download has come.

use std::sync::Arc;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Smaller files come too fast to be worth lines in a log.
const LOGGED_BYTES: u64 = 20 << 20;

/// Is told a file's name, how many of its bytes have come, and its size if that is known.
pub type Watcher = Arc<dyn Fn(&str, u64, Option<u64>) + Send + Sync>;

/// A bar on a terminal, and a log line for each tenth of a large file elsewhere.
pub struct Progress {
    name: String,
    bar: ProgressBar,
    watcher: Option<Watcher>,
}

impl Progress {
    pub fn new(name: &str, start: u64, total: Option<u64>, watcher: Option<Watcher>) -> Self {
        if start > 0 && total >= Some(LOGGED_BYTES) {
            tracing::info!("resuming {name} after {} MB", start / 1_000_000);
        }
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
        let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style.expect("the template is valid")).with_finish(ProgressFinish::AndClear);
        let bar = bar.with_message(name.to_owned()).with_position(start);
        // Bytes from an earlier run say nothing of the speed.
        bar.reset_eta();
        Self { name: name.to_owned(), bar, watcher }
    }

    pub fn reach(&self, bytes: u64) {
        let total = self.bar.length().unwrap_or(0);
        if self.bar.is_hidden()
            && total >= LOGGED_BYTES
            && bytes * 10 / total > self.bar.position() * 10 / total
        {
            tracing::info!("downloading {}: {}% of {} MB", self.name, bytes * 100 / total, total / 1_000_000);
        }
        self.bar.set_position(bytes);
        self.watcher.iter().for_each(|watcher| watcher(&self.name, bytes, self.bar.length()));
    }
}

//! Shows how far a download has come.

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use indicatif::{ProgressBar, ProgressStyle};

/// A bar on a terminal, and a log line for each tenth of a large file elsewhere.
pub struct Progress {
    name: String,
    bar: ProgressBar,
}

impl Progress {
    const LOGGED_BYTES: u64 = 20 << 20;

    pub fn new(name: &str) -> Self {
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        Self { name: name.to_owned(), bar: bar.with_message(name.to_owned()) }
    }

    fn reach(&self, bytes: u64) {
        let total = self.bar.length().unwrap_or(0);
        if self.bar.is_hidden()
            && total >= Self::LOGGED_BYTES
            && bytes * 10 / total > self.bar.position() * 10 / total
        {
            tracing::info!("downloading {}: {}% of {} MB", self.name, bytes * 100 / total, total / 1_000_000);
        }
        self.bar.set_position(bytes.max(self.bar.position()));
    }
}

impl ProgressHandler for Progress {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.bar.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.reach(file.bytes_completed))
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.reach(*bytes_completed),
            DownloadEvent::Complete => self.bar.finish_and_clear(),
        }
    }
}

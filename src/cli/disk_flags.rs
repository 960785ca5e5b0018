//! The flags for the disk cache, which `serve` and `run` share.

use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};

use super::values::bytes;
use crate::generate::DiskOptions;

/// On Linux and macOS.
const SIGXFSZ: i32 = 25;

#[derive(clap::Args)]
pub struct DiskFlags {
    /// Save the prefix cache in this folder, so that it outlasts a restart; prompts can be rebuilt from its files
    #[arg(long, value_name = "DIR")]
    disk_cache: Option<PathBuf>,

    /// The most that those files may take
    #[arg(long, value_name = "SIZE", default_value = "10GiB", value_parser = bytes, requires = "disk_cache")]
    disk_cache_size: u64,
}

impl DiskFlags {
    pub fn options(&self) -> Option<DiskOptions> {
        self.disk_cache.clone().map(|folder| DiskOptions { folder, bytes: self.disk_cache_size })
    }

    /// Makes a write past `ulimit -f` fail as on a full disk, where it would end the process. Call it
    /// within a runtime; the handler stays for good.
    pub fn survive_file_size_limit(&self) -> std::io::Result<()> {
        self.disk_cache.iter().try_for_each(|_| signal(SignalKind::from_raw(SIGXFSZ)).map(drop))
    }
}

//! Checked reads of a file of weights, in any format. Errors complete the sentence "The file …".

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

/// The start of the note that Git LFS leaves in place of a file that it has not fetched.
pub const LFS_POINTER: &str = "version https://git-lfs";

/// Takes the file's first eight bytes.
pub fn ensure_fetched(start: &[u8]) -> Result<()> {
    ensure!(
        *start != LFS_POINTER.as_bytes()[..8],
        "is a Git LFS pointer, not the weights (`git lfs pull` fetches them)"
    );
    Ok(())
}

pub fn size_of_file(file: &File) -> Result<u64> {
    Ok(file.metadata().context("cannot be read")?.len())
}

pub fn ensure_holds(file: &File, needed: u64) -> Result<()> {
    let size = size_of_file(file)?;
    ensure!(size >= needed, "is cut off: it has {size} of at least {needed} bytes");
    Ok(())
}

pub fn read_at(file: &File, offset: u64, len: u64) -> Result<Vec<u8>> {
    ensure_holds(file, offset.saturating_add(len))?;
    let mut bytes = vec![0; len as usize];
    file.read_exact_at(&mut bytes, offset).context("cannot be read")?;
    Ok(bytes)
}

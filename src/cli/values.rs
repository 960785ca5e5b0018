//! Readers for the counts, sizes, times and files that many flags take.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;

use crate::bom;

const LONGEST_SECONDS: f64 = 1e7;

pub fn positive(text: &str) -> Result<usize, &'static str> {
    text.parse::<u32>()
        .ok()
        .filter(|&count| count > 0)
        .map(|count| count as usize)
        .ok_or("expected a whole number above 0")
}

pub fn bytes(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected a size with its unit, such as 512MiB or 8GB";
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).ok_or(EXPECTED)?);
    let unit = unit.to_lowercase();
    let prefix = unit.trim_end_matches('b');
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|&known| known == prefix.trim_end_matches('i'))
        .ok_or(EXPECTED)?;
    let base: f64 = if prefix.ends_with('i') { 1024.0 } else { 1000.0 };
    let number = number.trim().parse::<f64>().ok().filter(|&number| number > 0.0).ok_or(EXPECTED)?;
    Ok((number * libm::pow(base, power as f64)) as u64)
}

pub fn size(text: &str) -> Result<usize, &'static str> {
    Ok(bytes(text)?.min(isize::MAX as u64) as usize)
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=LONGEST_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds, from 0.001 to 10000000")
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
    Ok(bom::strip(&text).to_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_take_decimal_and_binary_units() {
        let sizes = ["512MiB", "1.5 GB", "2g", "4Gi", "100B", "4", "GB", "-1GB", "3 apples"]
            .map(|text| super::bytes(text).ok());
        assert_eq!(sizes[..5], [512 << 20, 1_500_000_000, 2_000_000_000, 4 << 30, 100].map(Some));
        assert_eq!(sizes[5..], [None; 4]);
    }
}

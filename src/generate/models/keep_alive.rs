//! How long an idle model stays loaded.

use std::str::FromStr;
use std::time::Duration;

/// Ten years. A later deadline might not fit in a clock's reading.
const LONGEST_SECONDS: f64 = 10.0 * 365.0 * 24.0 * 3600.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeepAlive {
    For(Duration),
    /// Until another model needs the room.
    Forever,
}

impl KeepAlive {
    /// A negative time is for ever.
    pub fn from_seconds(seconds: f64) -> Self {
        match (0.0..=LONGEST_SECONDS).contains(&seconds) {
            true => Self::For(Duration::from_secs_f64(seconds.abs())),
            false => Self::Forever,
        }
    }
}

impl FromStr for KeepAlive {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let (sign, time) = text.strip_prefix('-').map_or((1.0, text), |time| (-1.0, time));
        let with_units = || Some(sign * humantime::parse_duration(time).ok()?.as_secs_f64());
        let seconds = text.parse::<f64>().ok().filter(|seconds| seconds.is_finite()).or_else(with_units);
        seconds
            .map(Self::from_seconds)
            .ok_or("expected a time such as 90s, 5m or 1h30m, a number of seconds, or -1 for no limit")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_ollama_writes_them() {
        let timed =
            [("5m", 300.0), ("1h30m", 5400.0), ("1.5h", 5400.0), ("250ms", 0.25), (" 90 ", 90.0), ("0", 0.0)];
        for (text, seconds) in timed.into_iter().chain([("0s", 0.0), ("-0", 0.0)]) {
            assert_eq!(text.parse(), Ok(KeepAlive::For(Duration::from_secs_f64(seconds))), "{text}");
        }
        for text in ["-1", "-1m", "1e300", "2562047h"] {
            assert_eq!(text.parse(), Ok(KeepAlive::Forever), "{text}");
        }
        for text in ["", "soon", "NaN", "5 apples", "--1m", "五分"] {
            assert!(text.parse::<KeepAlive>().is_err(), "{text}");
        }
    }
}

use std::time::{Duration, Instant};

pub const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// The median time of `work` in seconds, over at least five runs and half a second.
pub fn median_seconds(mut work: impl FnMut()) -> f64 {
    work();
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 5 || start.elapsed() < Duration::from_millis(500) {
        let start = Instant::now();
        work();
        times.push(start.elapsed());
    }
    times.sort();
    times[times.len() / 2].as_secs_f64()
}

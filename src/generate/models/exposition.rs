//! Adds texts in Prometheus's format into one, in which each metric's samples stand together.

use std::fmt::{self, Display};

#[derive(Clone, Default)]
pub struct Exposition(Vec<Metric>);

#[derive(Clone)]
struct Metric {
    /// Its `# HELP` and `# TYPE` lines.
    help: String,
    kind: String,
    /// Each series, as its name and labels, with its value.
    samples: Vec<(String, f64)>,
}

impl Exposition {
    /// The values of a series that is here already are summed.
    pub fn add(&mut self, text: &str) {
        let (mut help, mut current) = ("", 0);
        for line in text.lines() {
            if line.starts_with("# HELP ") {
                help = line;
            } else if line.starts_with("# TYPE ") {
                current = self.0.iter().position(|metric| metric.kind == line).unwrap_or_else(|| {
                    self.0.push(Metric { help: help.to_owned(), kind: line.to_owned(), samples: Vec::new() });
                    self.0.len() - 1
                });
            } else if let Some((series, value)) = line.rsplit_once(' ')
                && let (Ok(value), Some(metric)) = (value.parse::<f64>(), self.0.get_mut(current))
            {
                match metric.samples.iter_mut().find(|(own, _)| own == series) {
                    Some((_, sum)) => *sum += value,
                    None => metric.samples.push((series.to_owned(), value)),
                }
            }
        }
    }

    /// For a model that has been unloaded: its counts stand, and its gauges read zero.
    pub fn retire(&mut self) {
        let gauges = self.0.iter_mut().filter(|metric| metric.kind.ends_with(" gauge"));
        gauges.flat_map(|metric| &mut metric.samples).for_each(|(_, value)| *value = 0.0);
    }
}

impl Display for Exposition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for Metric { help, kind, samples } in &self.0 {
            writeln!(out, "{help}\n{kind}")?;
            samples.iter().try_for_each(|(series, value)| writeln!(out, "{series} {value}"))?;
        }
        Ok(())
    }
}

//! Keeps a schema's numbers within what llguidance enforces, which reads them all as `f64`.

use serde_json::{Map, Value};

use super::walk::children;

pub const BOUNDS: [&str; 4] = ["minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"];
pub const COUNTS: [&str; 6] =
    ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"];
/// From here on, several integers share one `f64`.
const FIRST_INEXACT: f64 = (1u64 << 53) as f64;
/// The whole part of a bound must fit an `i64`.
const LARGEST_BOUND: f64 = 9.223_372_036_854e18;

/// JSON Schema takes `2.0` for an integer, and llguidance does not.
pub fn round_counts(keywords: &mut Map<String, Value>) {
    let counts = keywords.iter_mut().filter(|(keyword, _)| COUNTS.contains(&keyword.as_str()));
    counts.for_each(|(_, count)| crate::json::round_whole_numbers(count));
}

/// Moves large bounds inwards, past any rounding, so that all they admit is valid.
pub fn narrow_bounds(keywords: &mut Map<String, Value>) {
    for (keyword, sign) in BOUNDS.into_iter().zip([-1.0, -1.0, 1.0, 1.0]) {
        if let Some(bound) = keywords.get_mut(keyword)
            && let Some(upper) = bound.as_f64().map(|bound| bound * sign)
            && (upper >= FIRST_INEXACT || (-LARGEST_BOUND..=-FIRST_INEXACT).contains(&upper))
        {
            // It is rounded once as it is read, and once as it is written in decimal.
            *bound = (upper.next_down().next_down().min(LARGEST_BOUND) * sign).into();
        }
    }
}

/// In a range shorter than 1, llguidance admits a whole number that the bound nearer to zero excludes.
/// So that bound is moved in by at most a millionth of the range.
pub fn narrow_short_range(keywords: &mut Map<String, Value>) {
    let [lower, upper] = [[BOUNDS[0], BOUNDS[1]], [BOUNDS[2], BOUNDS[3]]];
    for ([inclusive, exclusive], far, sign) in [(lower, upper, 1.0), (upper, lower, -1.0)] {
        let number = |keyword: &str| Some(keywords.get(keyword)?.as_f64()? * sign);
        // In draft 4, the exclusive keyword is a flag on the other.
        let keyword = if keywords.get(exclusive) == Some(&Value::Bool(true)) { inclusive } else { exclusive };
        if let Some(near) = number(keyword).filter(|near| *near >= 0.0 && near.fract() == 0.0)
            && let Some(far) = far.into_iter().filter_map(number).reduce(f64::min)
            && near < far
            && far < near + 1.0
        {
            let moved = near + libm::exp10(libm::log10(far - near).floor() - 6.0);
            keywords[keyword] = (moved.max(near.next_up()) * sign).into();
        }
    }
}

/// The keywords whose numbers are still too large once the bounds are narrowed.
pub fn too_large(keywords: &Map<String, Value>) -> Vec<&'static str> {
    let limits = BOUNDS.map(|bound| (bound, LARGEST_BOUND.next_up()));
    (limits.into_iter().chain([("const", FIRST_INEXACT), ("enum", FIRST_INEXACT)]))
        .filter(|&(keyword, limit)| keywords.get(keyword).is_some_and(|value| reaches(value, limit)))
        .map(|(keyword, _)| keyword)
        .collect()
}

fn reaches(value: &Value, limit: f64) -> bool {
    value.as_f64().is_some_and(|number| number.abs() >= limit)
        || children(value).any(|(_, child)| reaches(child, limit))
}

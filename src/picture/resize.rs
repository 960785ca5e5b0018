//! Resizes as Pillow does, to the last bit: across and then down, in fixed point, with 8 bits between.
//!
//! The models were trained on that. The `image` crate's resizing keeps the overshoot of its first
//! pass, so it differs at sharp edges, and it cannot make a part of a result without the whole.

use std::f64::consts::PI;
use std::ops::Range;

use image::RgbImage;

const FRACTION_BITS: u32 = 22;
const CHANNELS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub enum Filter {
    Bilinear,
    Bicubic,
    Lanczos,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { libm::sin(x * PI) / (x * PI) };
        match (self, distance.abs()) {
            (_, x) if x >= self.radius() => 0.0,
            (Self::Bilinear, x) => 1.0 - x,
            (Self::Bicubic, x) if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x) => -0.5 * (((x - 5.0) * x + 8.0) * x - 4.0),
            (Self::Lanczos, x) => sinc(x) * sinc(x / 3.0),
        }
    }

    /// For each kept pixel of a line that goes from `from` to `to` pixels.
    fn taps(self, from: u32, to: u32, kept: Range<u32>) -> Vec<Taps> {
        let scale = f64::from(from) / f64::from(to);
        let spread = scale.max(1.0);
        let taps = |index| {
            let (center, reach) = ((f64::from(index) + 0.5) * scale, self.radius() * spread);
            let sources =
                (center - reach + 0.5) as usize..((center + reach + 0.5) as usize).min(from as usize);
            let weight = |source| self.weight((source as f64 - center + 0.5) * spread.recip());
            let total: f64 = sources.clone().map(weight).sum();
            let fixed = |source| (weight(source) / total * f64::from(1 << FRACTION_BITS)).round() as i32;
            Taps { weights: sources.clone().map(fixed).collect(), sources }
        };
        kept.map(taps).collect()
    }
}

/// The pixels that make one new pixel.
struct Taps {
    sources: Range<usize>,
    weights: Vec<i32>,
}

pub fn resize(image: RgbImage, size: (u32, u32), filter: Filter) -> RgbImage {
    if image.dimensions() == size { image } else { resize_and_crop(&image, size, size, filter) }
}

/// The middle of the resized image, of the size `kept`.
pub fn resize_and_crop(image: &RgbImage, size: (u32, u32), kept: (u32, u32), filter: Filter) -> RgbImage {
    let middle = |all: u32, kept: u32| (all - kept) / 2..(all + kept) / 2;
    let across = filter.taps(image.width(), size.0, middle(size.0, kept.0));
    let down = filter.taps(image.height(), size.1, middle(size.1, kept.1));
    let needed = down[0].sources.start..down[down.len() - 1].sources.end;

    let line_bytes = across.len() * CHANNELS;
    let mut lines = Vec::with_capacity(needed.len() * line_bytes);
    for line in image.chunks_exact(image.width() as usize * CHANNELS).take(needed.end).skip(needed.start) {
        let (pixels, _) = line.as_chunks::<CHANNELS>();
        for taps in &across {
            let mut sums = [0; CHANNELS];
            for (pixel, &weight) in pixels[taps.sources.clone()].iter().zip(&taps.weights) {
                add_weighted(&mut sums, pixel, weight);
            }
            lines.extend(sums.map(to_byte));
        }
    }

    let mut result = RgbImage::new(kept.0, kept.1);
    for (taps, out) in down.iter().zip(result.chunks_exact_mut(line_bytes)) {
        let mut sums = vec![0; line_bytes];
        let sources = lines.chunks_exact(line_bytes).skip(taps.sources.start - needed.start);
        sources.zip(&taps.weights).for_each(|(line, &weight)| add_weighted(&mut sums, line, weight));
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out = to_byte(sum));
    }
    result
}

#[inline(always)]
fn add_weighted(sums: &mut [i32], values: &[u8], weight: i32) {
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += i32::from(value) * weight);
}

#[inline(always)]
fn to_byte(sum: i32) -> u8 {
    ((sum + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS).clamp(0, 255) as u8
}

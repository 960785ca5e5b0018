//! Cuts an image into tiles and spells it in a prompt, as a model's processor in Transformers does.

use image::imageops::{crop_imm, replace};
use image::{Rgb, RgbImage};

use super::decode::{PictureError, check_size, decode};
use super::resize::{resize, resize_and_crop};
use super::{Filter, Pixels};

const AROUND_TILE: &str = "<fake_token_around_image>";
const OVERVIEW: &str = "<global-img>";

#[derive(Clone, Debug)]
pub struct Processor {
    /// The token that stands in a prompt for each of a tile's rows.
    pub placeholder: u32,
    pub rows_per_tile: usize,
    /// Of a tile, in pixels.
    pub side: u32,
    pub filter: Filter,
    pub framing: Framing,
}

/// How an image of any shape becomes squares.
#[derive(Clone, Copy, Debug)]
pub enum Framing {
    /// Scaled to `longest_edge`, stretched to whole tiles and cut up, with an overview last.
    Grid {
        longest_edge: u32,
        splits: bool,
    },
    /// Scaled to `shortest_edge` and cropped to the middle, perhaps after being padded to a square.
    Crop {
        shortest_edge: u32,
        padding: Option<[u8; 3]>,
    },
    Stretch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Detail {
    /// One tile.
    Low,
    #[default]
    #[serde(alias = "auto", alias = "original")]
    High,
}

pub struct Picture {
    pub tiles: Vec<Pixels>,
    /// What takes the image's place in the prompt, with one placeholder for each tile.
    pub text: String,
}

impl Processor {
    /// `placeholder` is that token's spelling.
    pub fn read(
        &self,
        file: &[u8],
        detail: Detail,
        placeholder: &str,
        max_pixels: u64,
    ) -> Result<Picture, PictureError> {
        let (mut image, tile) = (decode(file, max_pixels)?, (self.side, self.side));
        let whole = match self.framing {
            Framing::Grid { longest_edge, splits } => {
                let size = with_longest_edge(image.dimensions(), longest_edge);
                let image = resize(image, size, self.filter);
                return Ok(self.grid(image, splits && detail == Detail::High, placeholder));
            }
            Framing::Crop { shortest_edge, padding } => {
                if let Some(colour) = padding {
                    image = padded_to_square(&image, colour, max_pixels)?;
                }
                let shortest = u64::from(image.width().min(image.height()));
                let scaled = |edge| (u64::from(shortest_edge) * u64::from(edge) / shortest) as u32;
                resize_and_crop(&image, (scaled(image.width()), scaled(image.height())), tile, self.filter)
            }
            Framing::Stretch => resize(image, tile, self.filter),
        };
        Ok(Picture { tiles: vec![whole.into_raw().into()], text: placeholder.to_owned() })
    }

    fn grid(&self, mut image: RgbImage, splits: bool, placeholder: &str) -> Picture {
        let (mut tiles, mut text, side) = (Vec::new(), String::new(), self.side);
        let (columns, rows) = if splits { grid_shape(image.dimensions(), side) } else { (1, 1) };
        if columns * rows > 1 {
            image = resize(image, (columns * side, rows * side), self.filter);
            for row in 0..rows {
                for column in 0..columns {
                    let tile = crop_imm(&image, column * side, row * side, side, side);
                    tiles.push(tile.to_image().into_raw().into());
                    text += &format!("{AROUND_TILE}<row_{}_col_{}>{placeholder}", row + 1, column + 1);
                }
                text.push('\n');
            }
            text.push('\n');
        }
        tiles.push(resize(image, (side, side), self.filter).into_raw().into());
        Picture { tiles, text: format!("{text}{AROUND_TILE}{OVERVIEW}{placeholder}{AROUND_TILE}") }
    }
}

/// The longer side becomes `long`, and the other follows. The arithmetic is Transformers', since
/// its rounding can decide how many tiles there are.
fn scaled((width, height): (u32, u32), long: u32, round: impl Fn(u32) -> u32) -> (u32, u32) {
    let aspect = f64::from(width) / f64::from(height);
    match width >= height {
        true => (long, round((f64::from(long) / aspect) as u32).max(1)),
        false => (round((f64::from(long) * aspect) as u32).max(1), long),
    }
}

fn with_longest_edge(size: (u32, u32), edge: u32) -> (u32, u32) {
    scaled(size, edge, |short| short.next_multiple_of(2))
}

/// Columns and rows.
fn grid_shape(size: (u32, u32), side: u32) -> (u32, u32) {
    let (width, height) = scaled(size, size.0.max(size.1).next_multiple_of(side), |short| short);
    (width.div_ceil(side), height.div_ceil(side))
}

fn padded_to_square(image: &RgbImage, colour: [u8; 3], max_pixels: u64) -> Result<RgbImage, PictureError> {
    let side = image.width().max(image.height());
    check_size(side, side, max_pixels)?;
    let mut square = RgbImage::from_pixel(side, side, Rgb(colour));
    let margin = |edge| i64::from((side - edge) / 2);
    replace(&mut square, image, margin(image.width()), margin(image.height()));
    Ok(square)
}

//! Puts a conversation's images into its prompt.

use super::context::Preparation;
use crate::chat::{Content, Message, Part, Role};
use crate::engine::{ImageTile, PromptInput};
use crate::generate::blocking::block_on;
use crate::generate::error::{Error, Field, Result, require};
use crate::generate::images::Image;
use crate::generate::names::MAX_IGNORED_NAMES;
use crate::picture::{Pixels, Processor};
use crate::text::TokenId;

const UNSEEN_IMAGE: &str = "[An image is left out here, since you can read only text.]";

impl Preparation<'_> {
    /// Pairs each image with its place. For a model that reads only text, one in a tool's result becomes a
    /// note: an agent sends that result again in every turn, so a refusal would end its conversation.
    pub(super) fn images_to_read(
        &mut self,
        messages: &mut [Message],
        images: Vec<Image>,
    ) -> Vec<(Field, Image)> {
        let reads_images = self.model.engine.info().vision.is_some();
        let (mut images, mut placed) = (images.into_iter(), Vec::new());
        for (message, Message { role, content, .. }) in messages.iter_mut().enumerate() {
            let Content::Parts(parts) = content else { continue };
            let own = parts.iter_mut().enumerate().filter(|(_, part)| matches!(part, Part::Image));
            for ((index, part), image) in own.zip(&mut images) {
                let field = Field::Part { message, part: index };
                if reads_images || *role != Role::Tool {
                    placed.push((field, image));
                    continue;
                }
                *part = Part::Text { text: UNSEEN_IMAGE.to_owned() };
                if self.ignored.len() < MAX_IGNORED_NAMES {
                    self.ignore(field);
                }
            }
        }
        placed
    }

    /// The prompt for `text`, in which the chat template has written one placeholder for each image.
    /// Each image comes with its place in the request.
    pub(super) fn prompt_with_images(
        &mut self,
        text: &str,
        images: Vec<(Field, Image)>,
        add_special_tokens: bool,
    ) -> Result<PromptInput> {
        let Some((first, _)) = images.first() else {
            return Ok(PromptInput::Tokens(self.tokenize_rendered(text, add_special_tokens)?.into()));
        };
        let (model, refuse) = (self.model, |problem| Error::invalid(first.clone(), problem));
        let vision = model.engine.info().vision.as_ref();
        let processor =
            &vision.ok_or_else(|| refuse("is an image, and this model reads only text"))?.processor;
        let (count, limit) = (images.len(), self.server.images.options.max_images);
        require!(count <= limit, Field::Input, "has {count} images, and the limit is {limit} (--max-images)");
        let placeholder = model.tokenizer.entry(processor.placeholder);
        let placeholder = placeholder.ok_or_else(|| refuse("the model's tokenizer lacks its image token"))?;
        let written = text.matches(&placeholder).count();
        require!(
            written == count,
            Field::Input,
            "has {count} images, but the chat template wrote {placeholder} {written} times"
        );

        let _seat = self.server.images.seat()?;
        // A slow host or a large image must not keep other requests from being prepared.
        self.ticket.end_turn();
        let (text, tiles) = self.read_images(text, images, processor, &placeholder)?;
        block_on(self.ticket.wait_to_prepare());
        place(&self.tokenize_rendered(&text, add_special_tokens)?, tiles, processor)
    }

    /// The tiles of all images, and the text with one placeholder for each tile.
    fn read_images(
        &mut self,
        text: &str,
        images: Vec<(Field, Image)>,
        processor: &Processor,
        placeholder: &str,
    ) -> Result<(String, Vec<Pixels>)> {
        let (reader, context, count) = (&self.server.images, self.model.context_len(), images.len());
        let mut around = text.split(placeholder);
        let mut text = around.next().unwrap_or_default().to_owned();
        let (mut tiles, mut patience) = (Vec::new(), reader.options.fetch_time);
        for (number, ((field, image), after)) in (1..).zip(images.into_iter().zip(around)) {
            self.ticket.abandonment.check()?;
            let picture = reader.picture(image, processor, placeholder, &mut patience);
            // For callers that cannot name the part, such as the terminal.
            let which = if count > 1 { format!(" (image {number} of {count})") } else { String::new() };
            let picture = picture.map_err(|problem| Error::invalid(field, problem + &which))?;
            let rows = (tiles.len() + picture.tiles.len()) * processor.rows_per_tile;
            if rows >= context {
                return Err(Error::overflow(format_args!("images of at least {rows}"), context));
            }
            // A file of a hundred bytes can become megabytes of tiles.
            self.ticket.hold(picture.tiles.iter().map(|pixels| pixels.len()).sum())?;
            tiles.extend(picture.tiles);
            text.extend([picture.text.as_str(), after]);
        }
        Ok((text, tiles))
    }
}

/// Widens each placeholder to the rows of its tile.
fn place(narrow: &[TokenId], tiles: Vec<Pixels>, processor: &Processor) -> Result<PromptInput> {
    let around: Vec<_> = narrow.split(|&token| token == processor.placeholder).collect();
    require!(
        around.len() == tiles.len() + 1,
        Field::Input,
        "the model's tokenizer does not keep its image token whole"
    );
    let mut tokens = around[0].to_vec();
    let tiles = tiles.into_iter().zip(&around[1..]).map(|(pixels, after)| {
        let positions = tokens.len()..tokens.len() + processor.rows_per_tile;
        tokens.resize(positions.end, processor.placeholder);
        tokens.extend_from_slice(after);
        ImageTile::new(positions, pixels)
    });
    Ok(PromptInput::Pictured { tiles: tiles.collect(), tokens: tokens.into() })
}

//! How a model on the hub is named.

#[derive(Clone, Copy)]
pub struct HubName<'a> {
    /// `owner/name`. The oldest models have no owner.
    pub id: &'a str,
    /// What follows a colon, to choose a GGUF file.
    pub quant: Option<&'a str>,
}

impl<'a> HubName<'a> {
    pub fn parse(model: &'a str) -> Option<Self> {
        let (id, quant) = model.split_once(':').map_or((model, None), |(id, quant)| (id, Some(quant)));
        let is_id = id.split('/').count() <= 2 && id.split('/').all(is_word) && !id.ends_with(".gguf");
        (is_id && quant.is_none_or(is_word)).then_some(Self { id, quant })
    }

    pub fn has_owner(self) -> bool {
        self.id.contains('/')
    }
}

fn is_word(part: &str) -> bool {
    part.starts_with(char::is_alphanumeric)
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

//! A model that is ready for requests: its tokenizer, template, formats, defaults and engine.

mod abilities;
mod chat_format;
mod defaults;
mod load;
mod metadata;
mod model;
mod options;
mod tokenizer_files;

pub use self::abilities::Abilities;
pub use self::defaults::SamplingDefaults;
pub use self::model::LoadedModel;
pub use self::options::{
    BatchLimits, DiskOptions, ModelOptions, Speculate, template_variables, tool_format_names,
};
pub use self::tokenizer_files::read_tokenizer;

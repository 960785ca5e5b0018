//! What the flags ask of every answer, and what a turn of the conversation adds to that.

use serde_json::{Map, Value};

use super::controls::flag_of;
use crate::dialects::openai::ReportFields;
use crate::library::Request;

pub struct RunOptions {
    /// With no prompt yet.
    pub request: Request,
    /// The request's decoding controls, as the API spells them.
    pub controls: Map<String, Value>,
    pub constraint_flag: Option<&'static str>,
    pub is_raw: bool,
    pub system: Option<String>,
    /// The files to show with the first message.
    pub images: Vec<Vec<u8>>,
    /// Present if the answer is printed as the API's JSON.
    pub report: Option<ReportFields>,
}

pub enum Said<'a> {
    System(&'a str),
    /// With its images.
    User(&'a str, &'a [Vec<u8>]),
    Assistant(&'a str),
}

pub enum Question<'a> {
    Text(&'a str),
    Chat(Vec<Said<'a>>),
}

impl RunOptions {
    /// What the user knows a field as, whether the library or the API named it.
    pub fn flag(&self, field: &str) -> String {
        let is_constraint = field == "constraint" || field.starts_with("structured_outputs");
        self.constraint_flag.filter(|_| is_constraint).map_or_else(|| flag_of(field), str::to_owned)
    }

    pub fn warn_of_ignored(&self, field: &str) {
        eprintln!("warning: {} has no effect here", self.flag(field));
    }
}

//! The grammar of a reply with tool calls.

use std::sync::Arc;

use serde_json::{Value, json};

use super::arguments::{self, KeyOrder, Parameters};
use super::parser::Opening;
use super::{Tool, ToolError, ToolFormat};
use crate::grammar::{Context, Grammar, GrammarError, JsonOptions, Lark, Schema, Unsupported};

pub struct CallGrammar<'a> {
    format: &'static ToolFormat,
    context: Context<'a>,
    lark: Lark,
    /// For each tool, its name and arguments.
    bodies: Vec<String>,
    parameters: Parameters,
    order: KeyOrder,
}

impl<'a> CallGrammar<'a> {
    pub fn new(format: &'static ToolFormat, order: KeyOrder, context: Context<'a>) -> Self {
        let lark = Lark::with_markers(format.markers().iter().copied());
        Self { format, context, lark, bodies: Vec::new(), parameters: Parameters::new(), order }
    }

    pub fn add(&mut self, tool: &Tool) -> Result<(), ToolError> {
        let name = &tool.name;
        if name.is_empty()
            || name.contains(|character: char| character.is_control() || self.format.ends_name(character))
        {
            return Err(ToolError::Name(name.clone(), self.format.not_in_names()));
        }
        let arguments = self.arguments(tool).map_err(|cause| match cause {
            GrammarError::Cancelled | GrammarError::NotCompiled => cause.into(),
            _ => ToolError::Parameters { name: name.clone(), cause },
        })?;
        let heads = self.format.after_name.iter().map(|after| Lark::literal(&format!("{name}{after}")));
        let head = match self.format.after_name_regex {
            Some(regex) => format!("{} /{regex}/", Lark::literal(name)),
            None => Lark::any_of(heads),
        };
        self.bodies.push(format!("{head} {arguments}"));
        Ok(())
    }

    fn arguments(&mut self, tool: &Tool) -> Result<String, GrammarError> {
        let unsupported = if tool.strict { Unsupported::Refuse } else { Unsupported::Drop };
        let schema = match &tool.parameters {
            Some(parameters) if tool.strict => Some(self.schema(parameters.clone(), unsupported)?),
            Some(parameters) => Some(self.lenient_schema(parameters)?),
            None => None,
        };
        let value = schema.as_ref().map(|schema| &schema.value);
        let written = arguments::write(self.format.syntax, value, self.order, unsupported, &mut self.lark)?;
        self.lark.note_ignored(schema.iter().flat_map(|schema| &schema.dropped).chain(&written.dropped));
        self.parameters.insert(tool.name.clone(), written.types);
        Ok(written.rule)
    }

    fn schema(&self, mut parameters: Value, unsupported: Unsupported) -> Result<Arc<Schema>, GrammarError> {
        if parameters
            .as_object_mut()
            .is_none_or(|keywords| *keywords.entry("type").or_insert(json!("object")) != "object")
        {
            return Err(GrammarError::invalid("the schema must be that of an object"));
        }
        self.context.schema(&parameters, &JsonOptions { unsupported, ..JsonOptions::default() })
    }

    /// One sloppy tool must not fail the request. At worst, its arguments are any object.
    fn lenient_schema(&mut self, parameters: &Value) -> Result<Arc<Schema>, GrammarError> {
        let unquoted = parameters.as_str().and_then(|text| text.parse().ok());
        if unquoted.is_some() {
            self.lark.note_ignored(["parameters"]);
        }
        let mut parameters = unquoted.unwrap_or_else(|| parameters.clone());
        if let Some(kind) = parameters.get_mut("type").filter(|kind| **kind != "object") {
            *kind = json!("object");
            self.lark.note_ignored(["type"]);
        }
        match self.schema(parameters, Unsupported::Drop) {
            Err(GrammarError::Invalid(_)) => {
                self.lark.note_ignored(["parameters"]);
                self.schema(json!({}), Unsupported::Drop)
            }
            outcome => outcome,
        }
    }

    /// Also gives what the parser needs to know of the tools.
    pub fn finish(mut self, opening: Opening) -> (Grammar, Parameters) {
        let (format, gap) = (self.format, Lark::GAP);
        let starts = format.leads.iter().map(|lead| format!("{lead}{}", format.before_name));
        let body = self.lark.rule(&format!("{} {}", Lark::any_of(self.bodies), Lark::literal(format.closer)));
        let separator = match format.separator {
            "" => String::new(),
            separator => format!("{} {gap}", Lark::literal(separator)),
        };
        let calls = format!(
            "{body} ({gap} {separator} {} {body})* {gap} {} {}?",
            Lark::literal(format.before_name),
            Lark::literal(format.end),
            Lark::literal(format.turn_ending().unwrap_or_default()),
        );
        let start = match opening {
            Opening::AtStart => {
                format!("{} {calls}", Lark::any_of(starts.map(|start| Lark::literal(&start))))
            }
            Opening::Anywhere => {
                let text = content(format, &mut self.lark);
                let mut openings = Vec::new();
                for opener in format.openers {
                    let rests =
                        starts.clone().filter_map(|start| start.strip_prefix(opener).map(Lark::literal));
                    openings.push(format!("{} {}", self.lark.until(&text, opener), Lark::any_of(rests)));
                }
                format!("{text} | {} {calls}", Lark::any_of(openings))
            }
        };
        (self.lark.finish(&start), self.parameters)
    }
}

/// The grammar of a reply without calls.
pub fn prose(format: &ToolFormat) -> Grammar {
    let mut lark = Lark::default();
    let text = content(format, &mut lark);
    lark.finish(&text)
}

/// The grammar of a reply that may not call, and must not look as if it did.
pub fn prose_only(format: &ToolFormat, tools: &[Tool]) -> Grammar {
    let mut lark = Lark::default();
    let mut text = content(format, &mut lark);
    // Where a call needs no marker, only a tool's name tells it from any other JSON.
    if !format.openers.iter().all(|opener| format.markers().contains(opener)) {
        let leads = Lark::any_of(
            format.leads.iter().map(|lead| Lark::literal(&format!("{lead}{}", format.before_name))),
        );
        let names = Lark::any_of(tools.iter().map(|tool| Lark::literal(&tool.name)));
        text = format!("{text} & ~({leads} {names} {})", Lark::ANY_TEXT);
    }
    let text = lark.terminal(&text);
    lark.finish(&text)
}

/// Free text has no markers, so none can reach the client.
fn content(format: &ToolFormat, lark: &mut Lark) -> String {
    lark.text_without(&format.markers().iter().copied().chain(format.turn_ending()).collect::<Vec<_>>())
}

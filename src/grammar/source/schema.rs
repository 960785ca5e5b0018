//! Makes sure that each keyword of a JSON Schema is enforced, or else is named.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Map, Value, json};

use super::{JsonOptions, check_parts};
use crate::grammar::{GrammarError, Result};

/// llguidance skips some of these silently, depending on the schema's draft.
const NEVER_ENFORCED: &[&str] = &[
    "not",
    "if",
    "then",
    "else",
    "uniqueItems",
    "contains",
    "minContains",
    "maxContains",
    "propertyNames",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedItems",
    "unevaluatedProperties",
    "$recursiveRef",
    "$dynamicRef",
    "divisibleBy",
    "disallow",
    "extends",
];
/// Whether these can be enforced depends on their values and their neighbours.
const SOMETIMES_ENFORCED: &[&str] = &[
    "$ref",
    "format",
    "pattern",
    "patternProperties",
    "oneOf",
    "minProperties",
    "maxProperties",
    "multipleOf",
];
const HOLD_SCHEMAS: &[&str] =
    &["items", "additionalItems", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf"];
const HOLD_NAMED_SCHEMAS: &[&str] = &["properties", "patternProperties"];
const MAX_DEPTH: usize = 100;
/// The most trial compilations spent on finding the keywords at fault.
const MAX_TRIALS: usize = 64;

/// What to do about a keyword that cannot be enforced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unsupported {
    Refuse,
    Drop,
}

impl Unsupported {
    /// Fails, or adds `keyword` to those `dropped`.
    pub fn handle(self, keyword: &str, reason: &str, dropped: &mut BTreeSet<String>) -> Result<()> {
        if self == Self::Refuse {
            return Err(GrammarError::keyword(keyword, reason));
        }
        dropped.insert(keyword.to_owned());
        Ok(())
    }
}

/// A schema in which every keyword is enforced.
pub struct Schema {
    pub value: Value,
    pub dropped: BTreeSet<String>,
}

/// A keyword, with the JSON pointer to the subschema that has it.
type Site = (String, &'static str);

impl Schema {
    pub(in crate::grammar) fn new(
        source: &Value,
        options: &JsonOptions,
        unsupported: Unsupported,
        compiles: impl Fn(&Value) -> Result<()>,
    ) -> Result<Self> {
        let mut schema = Self { value: source.clone(), dropped: BTreeSet::new() };
        let old_draft =
            source["$schema"].as_str().is_some_and(|uri| uri.contains("draft-0") || uri.contains("2019"));
        let mut doubtful = Vec::new();
        for pointer in subschemas(source)? {
            let Some(Value::Object(keywords)) = schema.value.pointer_mut(&pointer) else { continue };
            normalize(keywords, options);
            let old_tuples = old_draft || keywords.contains_key("additionalItems");
            for keyword in NEVER_ENFORCED.iter().chain(old_tuples.then_some(&"prefixItems")) {
                if keywords.shift_remove(*keyword).is_some() {
                    unsupported.handle(
                        keyword,
                        &format!("it is not supported (at #{pointer})"),
                        &mut schema.dropped,
                    )?;
                }
            }
            let present = SOMETIMES_ENFORCED.iter().filter(|&&keyword| keywords.contains_key(keyword));
            doubtful.extend(present.map(|&keyword| (pointer.clone(), keyword)));
        }
        if compiles(&schema.value).is_err() {
            // A `oneOf` can be judged only once the references in it are back.
            doubtful.sort_by_key(|(_, keyword)| *keyword != "$ref");
            schema.remove_faults(doubtful, unsupported, compiles)?;
        }
        Ok(schema)
    }

    /// Starts without any of the `doubtful` keywords, and puts back each group that still compiles.
    fn remove_faults(
        &mut self,
        doubtful: Vec<Site>,
        unsupported: Unsupported,
        compiles: impl Fn(&Value) -> Result<()>,
    ) -> Result<()> {
        let mut removed: BTreeSet<_> = doubtful.iter().collect();
        compiles(&without(&self.value, &removed))?;
        let mut groups = vec![&doubtful[..]];
        for _ in 0..MAX_TRIALS {
            let Some(group) = groups.pop() else { break };
            let fewer = &removed - &group.iter().collect();
            match (compiles(&without(&self.value, &fewer)), group) {
                (Ok(()), _) => removed = fewer,
                (Err(GrammarError::Invalid(cause)), [(pointer, keyword)]) => {
                    // llguidance's own advice is to set an option that is not offered.
                    let cause =
                        if cause.starts_with("oneOf") { "its alternatives may overlap" } else { &cause };
                    unsupported.handle(keyword, &format!("{cause} (at #{pointer})"), &mut self.dropped)?;
                }
                (Err(_), _) => groups.extend(group.rchunks(group.len().div_ceil(2))),
            }
        }
        for (_, keyword) in &removed {
            unsupported.handle(keyword, "the schema has too many faults", &mut self.dropped)?;
        }
        self.value = without(&self.value, &removed);
        Ok(())
    }

    /// Makes it safe to recurse through `value`.
    pub fn check_depth(value: &Value) -> Result<()> {
        let mut level = vec![value];
        for _ in 0..MAX_DEPTH {
            level = level.into_iter().flat_map(|value| children(value).map(|(_, child)| child)).collect();
        }
        match level.is_empty() {
            true => Ok(()),
            false => {
                Err(GrammarError::invalid(format_args!("it is nested more than {MAX_DEPTH} levels deep")))
            }
        }
    }
}

fn normalize(keywords: &mut Map<String, Value>, options: &JsonOptions) {
    keywords.shift_remove("x-guidance");
    if keywords.get("uniqueItems") == Some(&Value::Bool(false)) {
        keywords.shift_remove("uniqueItems");
    }
    // Draft 4 has no `const`, and llguidance skips it there if it stands alone.
    if let Some(constant) = keywords.get("const").cloned()
        && keywords.get("enum").is_none_or(|values| children(values).any(|(_, value)| *value == constant))
    {
        keywords.shift_remove("const");
        keywords.insert("enum".to_owned(), json!([constant]));
    }
    let is_object = keywords.contains_key("properties")
        || keywords
            .get("type")
            .is_some_and(|kind| kind == "object" || children(kind).any(|(_, kind)| kind == "object"));
    if options.disable_additional_properties && is_object {
        keywords.entry("additionalProperties").or_insert(Value::Bool(false));
    }
}

fn without(schema: &Value, sites: &BTreeSet<&Site>) -> Value {
    let mut schema = schema.clone();
    // Inner sites go first, while their pointers still hold.
    for (pointer, keyword) in sites.iter().rev() {
        let Some(Value::Object(keywords)) = schema.pointer_mut(pointer) else { continue };
        match (*keyword, keywords.shift_remove(*keyword)) {
            // Only the demand that no two alternatives match is given up.
            ("oneOf", Some(alternatives)) => _ = keywords.entry("anyOf").or_insert(alternatives),
            // The rule for other keys would now cover those that the patterns did.
            ("patternProperties", _) => _ = keywords.shift_remove("additionalProperties"),
            _ => {}
        }
    }
    schema
}

/// Pointers to the subschemas that can apply to an instance. Unused definitions are left out.
fn subschemas(root: &Value) -> Result<Vec<String>> {
    let mut found = vec![(String::new(), root)];
    let mut seen = HashSet::from([String::new()]);
    let mut all_definitions = false;
    let (mut visited, mut keys) = (0, 0);
    while let Some((pointer, schema)) = found.get(visited).cloned() {
        visited += 1;
        keys += children(&schema["required"]).count()
            + count_keys(&schema["const"])
            + count_keys(&schema["enum"]);
        check_parts(visited, "subschemas").and(check_parts(keys, "required keys"))?;
        let mut inner = Vec::new();
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let holds_schemas = HOLD_SCHEMAS.contains(&keyword.as_str());
            if HOLD_NAMED_SCHEMAS.contains(&keyword.as_str()) || holds_schemas && value.is_array() {
                inner.extend(members(&format!("{pointer}/{keyword}"), value));
            } else if holds_schemas {
                inner.push((format!("{pointer}/{keyword}"), value));
            }
        }
        if let Some(reference) = schema["$ref"].as_str() {
            let local = reference
                .strip_prefix('#')
                .and_then(|pointer| Some((pointer.to_owned(), root.pointer(pointer)?)));
            // Any other kind of reference may lead to any definition.
            if local.is_none() && !std::mem::replace(&mut all_definitions, true) {
                inner.extend(
                    ["$defs", "definitions"]
                        .into_iter()
                        .flat_map(|name| members(&format!("/{name}"), &root[name])),
                );
            }
            inner.extend(local);
        }
        found.extend(inner.into_iter().filter(|(pointer, _)| seen.insert(pointer.clone())));
    }
    Ok(found.into_iter().map(|(pointer, _)| pointer).collect())
}

fn count_keys(value: &Value) -> usize {
    children(value).map(|(key, child)| usize::from(key.is_some()) + count_keys(child)).sum()
}

fn members<'a>(pointer: &str, container: &'a Value) -> Vec<(String, &'a Value)> {
    let step = |index: usize, key: Option<&str>| {
        key.map_or(index.to_string(), |key| key.replace('~', "~0").replace('/', "~1"))
    };
    children(container)
        .enumerate()
        .map(|(index, (key, child))| (format!("{pointer}/{}", step(index, key)), child))
        .collect()
}

/// The items of an array, or the members of an object with their keys.
pub(super) fn children(value: &Value) -> impl Iterator<Item = (Option<&str>, &Value)> {
    let items = value.as_array().into_iter().flatten().map(|item| (None, item));
    items.chain(value.as_object().into_iter().flatten().map(|(key, member)| (Some(key.as_str()), member)))
}

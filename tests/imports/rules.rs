//! The import rules of `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};

use crate::graph::{Graph, Import};

const TABLE_HEADER: &str = "| `src/` | Job | Imports | Does not know |";
const HTTP_CRATES: [&str; 4] = ["axum", "hyper", "hyper_util", "tower_http"];
const HTTP_CLIENTS: [&[&str]; 4] =
    [&["cli"], &["model", "hub"], &["generate", "images"], &["generate", "transfer"]];
const DIALECTS: [&str; 2] = ["anthropic", "openai"];
const ROUTES: [&str; 3] = ["chat", "completions", "responses"];

/// For each top-level module with a row in the page's table, the modules that it may import.
type Table<'a> = BTreeMap<&'a str, Vec<&'a str>>;

/// One line for each way in which the source breaks the rules of `page`.
pub fn violations(page: &str, graph: &Graph) -> BTreeSet<String> {
    let (table, modules) = (read_table(page), BTreeSet::from_iter(graph.top_level_modules()));
    // The page names them outside the table, as files. Any module may import them.
    let is_leaf = |name: &str| !table.contains_key(name) && page.contains(&format!("`{name}.rs`"));
    let mut found = BTreeSet::new();

    for name in table.keys().chain(table.values().flatten()).filter(|&name| !modules.contains(name)) {
        found.insert(format!("the table names {name}, which is not a module"));
    }
    // `internal` is the list of re-exports for tests.
    for name in
        modules.iter().filter(|&&name| !table.contains_key(name) && !is_leaf(name) && name != "internal")
    {
        found.insert(format!("{name} has no row in the table"));
    }
    for import in graph.imports().filter(|import| import.file != "lib.rs") {
        let Import { file, module, path } = import;
        let (from, path) = (words(module), words(&path));
        let may_import =
            |to| to == from[0] || is_leaf(to) || table.get(from[0]).is_some_and(|row| row.contains(&to));
        let fault = match path[..] {
            ["crate", to, ..] if !may_import(to) => Some(format!("{to}, which the table does not allow")),
            ["crate", ref to @ ..] => crosses_a_wall(&from, to),
            [name, ..] if HTTP_CRATES.contains(&name) && !["http", "cli"].contains(&from[0]) => {
                Some(format!("{name}, which belongs in http"))
            }
            ["reqwest", ..] if !HTTP_CLIENTS.iter().any(|client| from.starts_with(client)) => {
                Some("reqwest, but is not one of the HTTP clients".to_owned())
            }
            _ => None,
        };
        found.extend(fault.map(|fault| format!("{file} imports {fault}")));
    }
    for file in graph.glob_importers().filter(|&file| file != "lib.rs") {
        found.insert(format!("{file} imports a module with *, which hides what it uses"));
    }
    found.extend(
        graph.circles().iter().map(|files| format!("a circle: {} -> {}", files.join(" -> "), files[0])),
    );
    found
}

/// The rules within top-level modules.
fn crosses_a_wall(from: &[&str], to: &[&str]) -> Option<String> {
    match (from, to) {
        (["dialects", "openai", own, ..], ["dialects", "openai", other, ..])
            if own != other && ROUTES.contains(own) && ROUTES.contains(other) =>
        {
            Some(format!("the route {other}, but routes share only the core"))
        }
        (["dialects", own, ..], ["dialects", other, ..]) if own != other && DIALECTS.contains(other) => {
            Some(format!("the dialect {other}, but dialects share only the files beside them"))
        }
        (["engine", "scheduler", ..], _) if !to.starts_with(&["engine", "scheduler"]) => {
            Some(format!("{}, but the scheduler sees only its own data", to.join("::")))
        }
        _ => None,
    }
}

fn read_table(page: &str) -> Table<'_> {
    let (_, rest) = page.split_once(TABLE_HEADER).expect("the page has no table of modules");
    // The first two lines are the end of the header and the rule below it.
    let rows = rest.lines().skip(2).take_while(|line| line.starts_with('|'));
    let cells = rows.map(|row| Vec::from_iter(row.split('|')));
    cells.map(|cells| (in_backticks(cells[1])[0], in_backticks(cells[3]))).collect()
}

fn in_backticks(text: &str) -> Vec<&str> {
    text.split('`').skip(1).step_by(2).collect()
}

fn words(path: &[String]) -> Vec<&str> {
    path.iter().map(String::as_str).collect()
}

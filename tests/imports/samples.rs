//! The checker on a small crate that keeps the rules, and on edits that break them.

use crate::graph::Graph;
use crate::rules::violations;

const PAGE: &str = "
| `src/` | Job | Imports | Does not know |
|---|---|---|---|
| `http` | Sockets | `dialects` | |
| `dialects` | Wire types | `engine` | `http` |
| `engine` | Sequences | `model` | |
| `model` | Weights | | |

Any module may use `json.rs`.
";

const FILES: [(&str, &str); 13] = [
    ("lib.rs", "mod dialects; mod engine; mod http; mod json; mod model; pub use engine::Engine;"),
    ("http.rs", "use axum::Router; use crate::dialects::openai::chat;"),
    ("dialects/mod.rs", "pub mod anthropic; pub mod openai;"),
    ("dialects/anthropic.rs", "pub struct Message;"),
    ("dialects/openai/mod.rs", "pub mod chat; pub mod responses; pub struct Usage;"),
    ("dialects/openai/chat.rs", "use super::Usage; use crate::engine::Engine; pub struct Chat;"),
    ("dialects/openai/responses.rs", "use super::Usage;"),
    (
        "engine/mod.rs",
        "mod handle; mod outlet; mod scheduler; pub use self::{handle::Engine, outlet::Outlet}; pub struct Id;",
    ),
    ("engine/handle.rs", "use super::{Id, Outlet, scheduler::Plan}; pub struct Engine(crate::model::Model);"),
    ("engine/outlet.rs", "pub struct Outlet;"),
    ("engine/scheduler.rs", "use std::collections::*; pub struct Plan;"),
    ("json.rs", "pub fn parse() {}"),
    (
        "model.rs",
        "use anyhow::anyhow; use crate::json; pub struct Model; fn load() { anyhow!(json::parse()); }",
    ),
];

/// With `addition` at the end of `edited`.
#[track_caller]
fn check(edited: &str, addition: &str, expected: &[&str]) {
    assert!(FILES.iter().any(|(name, _)| *name == edited));
    let graph = Graph::read(&|file| {
        let (_, text) = FILES.iter().find(|(name, _)| *name == file)?;
        Some(format!("{text}\n{}", if file == edited { addition } else { "" }))
    });
    assert_eq!(Vec::from_iter(violations(PAGE, &graph)), expected, "{addition}");
}

#[test]
fn comments_strings_and_tests_import_nothing() {
    for addition in [
        "",
        "/// See [`crate::engine::Engine`].\nfn f() {} // use axum::Router;",
        r##"const TEXT: &str = r#"" use crate::engine::Engine; é"#;"##,
        "#[cfg(test)] mod tests { use super::*; use crate::engine::Engine; }",
        "#[cfg(test)] mod in_another_file;",
        "fn f<'a>() -> impl Sized + use<'a> {}",
    ] {
        check("model.rs", addition, &[]);
    }
}

#[test]
fn an_import_against_the_table_is_found_however_it_is_spelled() {
    for addition in [
        "use crate::engine::Outlet;",
        "pub use crate::engine::Outlet;",
        "use crate::{json::parse, engine::{self as motor}};",
        "use super::engine::Outlet;",
        "fn f(outlet: crate::engine::Outlet) {}",
        "fn f() { Config { ..crate::engine::Outlet::new() }; }",
        "macro_rules! outlet { () => { $crate::engine::Outlet }; }",
        "mod inner { use super::super::engine::Outlet; }",
        "#[cfg(test)] fn helper() {} use crate::engine::Outlet;",
        "#[cfg(any(test, unix))] use crate::engine::Outlet;",
    ] {
        check("model.rs", addition, &["model.rs imports engine, which the table does not allow"]);
    }
    check(
        "json.rs",
        "use crate::engine::Outlet;",
        &["json.rs imports engine, which the table does not allow"],
    );
    check("http.rs", "use crate::Engine;", &["http.rs imports Engine, which the table does not allow"]);
}

#[test]
fn the_table_lists_every_module_and_no_other() {
    check("lib.rs", "mod extra {}", &["extra has no row in the table"]);
    let graph = Graph::read(&|_| Some("mod dialects {} mod engine {} mod http {}".to_owned()));
    assert_eq!(Vec::from_iter(violations(PAGE, &graph)), ["the table names model, which is not a module"]);
}

#[test]
fn the_web_framework_stays_in_http() {
    let file = "dialects/openai/chat.rs";
    check(file, "use axum::Json;", &["dialects/openai/chat.rs imports axum, which belongs in http"]);
    check("model.rs", "fn f(body: ::hyper::Body) {}", &["model.rs imports hyper, which belongs in http"]);
}

#[test]
fn routes_do_not_import_each_other() {
    let fault = "dialects/openai/responses.rs imports the route chat, but routes share only the core";
    check("dialects/openai/responses.rs", "use super::chat::Chat;", &[fault]);
}

#[test]
fn dialects_do_not_import_each_other() {
    let fault =
        "dialects/anthropic.rs imports the dialect openai, but dialects share only the files beside them";
    check("dialects/anthropic.rs", "use super::openai::Usage;", &[fault]);
}

#[test]
fn the_scheduler_imports_nothing_from_outside_itself() {
    for (addition, item) in
        [("use super::Outlet;", "engine::Outlet"), ("use crate::model::Model;", "model::Model")]
    {
        let fault = format!("engine/scheduler.rs imports {item}, but the scheduler sees only its own data");
        check("engine/scheduler.rs", addition, &[&fault]);
    }
}

#[test]
fn circles_are_found_through_reexports() {
    let pair = "a circle: engine/handle.rs -> engine/outlet.rs -> engine/handle.rs";
    check("engine/outlet.rs", "use super::handle::Engine;", &[pair]);
    check("engine/outlet.rs", "use crate::engine::Engine as Motor;", &[pair]);
    check("engine/outlet.rs", "use super::handle; fn f() { handle::Engine::new(); }", &[pair]);
    // A parent may re-export from a child that uses it, but then it may not use the child.
    let with_parent = "a circle: engine/handle.rs -> engine/mod.rs -> engine/handle.rs";
    check("engine/mod.rs", "fn start() -> Engine {}", &[with_parent]);
    let of_three = "a circle: engine/handle.rs -> model.rs -> json.rs -> engine/handle.rs";
    check(
        "json.rs",
        "use crate::engine::Engine;",
        &[of_three, "json.rs imports engine, which the table does not allow"],
    );
    let glob = "engine/outlet.rs imports a module with *, which hides what it uses";
    check("engine/outlet.rs", "use super::*;", &[glob]);
}

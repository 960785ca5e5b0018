//! The playground: static files, built into the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// The page loads nothing from elsewhere, runs no inline code, and cannot be framed.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! files {
    ($($name:literal),+ $(,)?) => { [$((concat!("/playground/", $name), include_str!(concat!("page/", $name)))),+] };
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files! {
        "composer.css", "dialogs.css", "icon.svg", "layout.css", "replies.css", "settings.css", "tokens.css",
        "access.js", "calls.js", "choice.js", "clipboard.js", "composer.js", "contrast.js", "controls.js",
        "conversation.js", "dom.js", "examples.js", "form.js", "main.js", "models.js", "reply.js",
        "requests.js", "run.js", "saved.js", "server.js", "settings.js", "shapes.js", "snippets.js",
        "storage.js", "tabs.js", "tokens.js", "transcript.js", "turn.js", "undo.js", "values.js",
        "withdrawn.js", "wording.js", "work.js",
    };
    let page = ("/", include_str!("page/index.html"));
    files.into_iter().chain([page]).fold(Router::new(), |router, (path, text)| {
        let headers = [
            (header::CONTENT_TYPE, media_type(path)),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            // The files of two versions must never be mixed.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, text)))
    })
}

fn media_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}

//! A model that fails takes no other down.

use std::sync::atomic::Ordering::SeqCst;

use super::site::{MIB, Site};
use crate::support::{COMPLETIONS, eventually};

#[test]
fn a_model_that_cannot_load_says_why_and_gives_its_room_back() {
    let site = Site::start(&["missing", "broken", "panics", "ab"]);
    for (model, why) in
        [("missing", "no such folder"), ("broken", "a tensor is cut off"), ("panics", "met a bug")]
    {
        let error = site.post(COMPLETIONS, &Site::request(model)).error(404);
        let message = error["message"].as_str().unwrap();
        assert!(
            message.starts_with(&format!("cannot load {model}: ")) && message.ends_with(why),
            "{message}"
        );
    }
    assert_eq!((site.get("/health").status, site.text("ab").len()), (200, 12));
    assert_eq!(site.loads(), ["broken", "panics", "ab", "broken", "panics"]);
    assert_eq!(site.metric_of("broken", "sconce:model_failures_total", ""), 2.0);
    assert_eq!(site.metric_of("broken", "sconce:model_memory_bytes", ""), 0.0);
}

#[test]
fn a_server_with_nothing_to_offer_does_not_start() {
    let problem = |models| Site::try_start(models).err().unwrap().to_string();
    assert_eq!(problem(&["missing", "broken"]), "none of the models could be loaded");
    assert_eq!(problem(&["broken"]), "a tensor is cut off");
}

#[test]
fn an_engine_that_dies_fails_only_its_own_requests_and_is_loaded_anew() {
    let site = Site::start(&["mortal", "ab"]);
    let expected = site.text("ab");
    site.post(COMPLETIONS, &Site::request("mortal")).error(503);
    eventually(|| site.watch.bytes.load(SeqCst) == 100 * MIB);
    assert_eq!((site.get("/health").status, site.text("ab")), (200, expected));
    assert_eq!(site.text("mortal").len(), 12);
    assert_eq!(site.loads(), ["mortal", "ab", "mortal"]);
    assert_eq!(site.metric_of("mortal", "sconce:model_failures_total", ""), 1.0);
}

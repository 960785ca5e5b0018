//! Which model a request gets, and what is reported of each.

use std::collections::HashSet;

use serde_json::json;

use super::site::Site;
use crate::support::{CHAT, COMPLETIONS, eventually, items, user, with};

#[test]
fn each_model_answers_to_its_name_and_the_first_is_the_default() {
    let site =
        Site::start(&["ab", "cd", "--served-model-name", "первая", "--served-model-name", "one:latest"]);
    for (asked, name, letters) in [
        (json!(null), "первая", "ab"),
        (json!("one"), "первая", "ab"),
        (json!("cd"), "cd", "cd"),
        (json!("cd:latest"), "cd", "cd"),
    ] {
        let reply = site.post(CHAT, &with(&user("hi"), json!({"model": asked, "max_tokens": 9}))).json();
        let text = reply["choices"][0]["message"]["content"].as_str().unwrap();
        assert!(
            reply["model"] == name && text.len() == 9 && text.chars().all(|it| letters.contains(it)),
            "{reply}"
        );
    }
    for unknown in ["ab", "/etc", "../cd", "owner/name", ""] {
        assert_eq!(site.post(COMPLETIONS, &Site::request(unknown)).error(404)["code"], "model_not_found");
    }
    assert_eq!(site.loads(), ["ab", "cd"]);
}

#[test]
fn an_unknown_name_is_told_of_those_that_are_like_it_or_else_of_all_if_they_are_few() {
    let few = Site::start(&["ab", "cd", "--served-model-name", "мы/первая"]);
    let many = Site::start(&["a", "b", "c", "d", "e", "f"]);
    for (site, name, advice) in [
        (&few, "Первая:latest", "did you mean мы/первая?"),
        (&few, "llama3.2", "it has мы/первая, cd"),
        (&many, "llama3.2", "/v1/models lists those that it has"),
    ] {
        let error = site.post(COMPLETIONS, &Site::request(name)).error(404);
        assert!(error["message"].as_str().unwrap().ends_with(advice), "{error}");
    }
}

#[test]
fn listing_the_models_loads_none() {
    let site = Site::start(&["ab", "cd", "ef"]);
    let list = site.get("/v1/models").json();
    let rows =
        items(&list["data"]).map(|it| json!([it["id"], it["task"], it["loaded"], it["max_model_len"]]));
    let expected = json!([
        ["ab", "generate", true, 65536],
        ["cd", "generate", true, 65536],
        ["ef", "generate", false, 1024]
    ]);
    assert_eq!(json!(Vec::from_iter(rows)), expected);
    assert_eq!(site.get("/v1/models/ef").json(), list["data"][2]);
    site.get("/v1/models/gh").error(404);
    assert_eq!(site.loads(), ["ab", "cd"]);
}

#[test]
fn two_models_cannot_have_one_name() {
    for arguments in [&["ab", "ab"][..], &["ab", "cd", "--served-model-name", "cd:latest"]] {
        let error = Site::try_start(arguments).err().unwrap().to_string();
        assert!(error.starts_with("two models are called"), "{error}");
    }
}

#[test]
fn metrics_carry_each_name_in_one_exposition_and_outlast_an_unload() {
    let site = Site::start(&["ab", "cd", "ef"]);
    site.post(COMPLETIONS, &with(&Site::request("cd"), json!({"top_p": 7}))).error(400);
    site.post(COMPLETIONS, &Site::request("nobody")).error(404);
    for model in ["ab", "cd", "ef", "ab"] {
        site.text(model);
    }
    eventually(|| site.metric_of("ab", "vllm:e2e_request_latency_seconds_count", "") == 2.0);
    for (name, values) in [
        ("vllm:generation_tokens_total", [24, 12, 12]),
        ("vllm:e2e_request_latency_seconds_count", [2, 1, 1]),
        ("sconce:model_loads_total", [2, 1, 1]),
        ("sconce:model_loaded", [1, 0, 1]),
        ("sconce:model_memory_bytes", [101 << 20, 0, 101 << 20]),
    ] {
        assert_eq!(
            ["ab", "cd", "ef"].map(|model| site.metric_of(model, name, "")),
            values.map(f64::from),
            "{name}"
        );
    }
    let shape = r#",block_size="4",num_gpu_blocks="16384""#;
    assert_eq!(["ab", "cd"].map(|model| site.metric_of(model, "vllm:cache_config_info", shape)), [1.0, 0.0]);
    assert_eq!(site.metric_of("cd", "sconce:requests_refused_total", r#",status="400""#), 1.0);
    assert_eq!(site.metric_of("ab", "sconce:requests_refused_total", r#",status="404""#), 1.0);

    let (text, mut seen, mut metric) = (site.get("/metrics").text, HashSet::new(), "");
    for line in text.lines() {
        let (head, _) = line.rsplit_once(' ').unwrap();
        metric = head.strip_prefix("# TYPE ").unwrap_or(metric);
        assert!(seen.insert(head), "{line} comes twice");
        assert!(line.starts_with('#') || line.starts_with(metric), "{line} stands under {metric}");
    }
}

#[test]
fn blocks_are_pulled_from_the_model_that_offered_them_unless_it_has_been_unloaded() {
    let prefill = Site::start(&["ab", "cd", "ef", "--kv-address", "127.0.0.1:PORT"]);
    let decode = Site::start(&["ab", "cd", "--kv-peers", &format!("127.0.0.1:{}", prefill.port)]);
    let offers = ["ab", "cd"].map(|model| {
        let first_leg = json!({"max_tokens": 1, "kv_transfer_params": {"do_remote_decode": true}});
        let offer =
            prefill.post(COMPLETIONS, &with(&Site::request(model), first_leg)).json()["kv_transfer_params"]
                .take();
        (model, offer)
    });
    prefill.text("ef");
    let replies = offers.map(|(model, offer)| {
        let mut reply =
            decode.generate(COMPLETIONS, &with(&Site::request(model), json!({"kv_transfer_params": offer})));
        (reply.usage["prompt_tokens_details"]["cached_tokens"].take(), reply.choices.remove(0).text)
    });
    assert_eq!(prefill.loads(), ["ab", "cd", "ef"]);
    assert_eq!(replies, [(json!(0), prefill.text("ab")), (json!(8), prefill.text("cd"))]);
}

#[test]
fn the_disk_cache_outlasts_an_unload_and_keeps_the_models_apart() {
    let folder = tempfile::tempdir().unwrap();
    let site = Site::start(&["big", "cd", "--disk-cache", folder.path().to_str().unwrap()]);
    let ask = |model| {
        let mut reply = site.generate(COMPLETIONS, &Site::request(model));
        (reply.usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap(), reply.choices.remove(0))
    };
    let (first, again) = (["big", "cd"].map(ask), ["big", "cd"].map(ask));
    assert_eq!(site.loads(), ["big", "cd", "big", "cd"]);
    for (first, again) in first.into_iter().zip(again) {
        assert_eq!((first.0, again.0, first.1), (0, 8, again.1));
    }
}

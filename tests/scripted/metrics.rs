//! `/metrics`.

use serde_json::json;

use crate::model::{letters, says};
use crate::server::{Server, Setup};
use crate::support::{COMPLETIONS, eventually};

#[test]
fn the_counters_and_histograms_add_up_to_the_requests() {
    let server = Server::start(says(&["abc"]));
    server.generate(COMPLETIONS, &json!({"prompt": "01234567<|bot|>", "n": 2}));
    server.generate(COMPLETIONS, &json!({"prompt": "01234567<|bot|>", "max_tokens": 2, "stream": true}));
    server.post(COMPLETIONS, &json!({})).error(400);
    eventually(|| server.metric("vllm:e2e_request_latency_seconds_count") == 2.0);
    for (series, value) in [
        ("vllm:prompt_tokens_total", 18),
        ("vllm:generation_tokens_total", 10),
        ("vllm:prefix_cache_queries_total", 18),
        ("vllm:prefix_cache_hits_total", 8),
        ("vllm:num_preemptions_total", 0),
        (r#"vllm:request_success_total{finished_reason="stop"}"#, 2),
        (r#"vllm:request_success_total{finished_reason="length"}"#, 1),
        (r#"vllm:request_success_total{finished_reason="abort"}"#, 0),
        (r#"sconce:requests_refused_total{status="400"}"#, 1),
        (r#"vllm:cache_config_info{block_size="4",num_gpu_blocks="256"}"#, 1),
        ("vllm:time_to_first_token_seconds_count", 3),
        ("vllm:inter_token_latency_seconds_count", 7),
        ("vllm:request_queue_time_seconds_count", 2),
    ] {
        assert_eq!(server.metric(series), f64::from(value), "{series}");
    }
}

#[test]
fn the_gauges_follow_the_batch_the_queue_and_the_cache() {
    let server = Setup::new(letters()).blocks(1 << 18).flags(&["--max-num-seqs", "2"]).start();
    let gauges = || {
        ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"]
            .map(|name| server.metric(&format!("vllm:{name}")))
    };
    let endless = server.open(COMPLETIONS, &json!({"prompt": ["a", "b", "c"], "max_tokens": 1 << 19}));
    eventually(|| matches!(gauges(), [2.0, 1.0, usage] if usage > 0.0 && usage < 1.0));
    drop(endless);
    eventually(|| gauges() == [0.0; 3]);
}

#[test]
fn preemptions_are_counted() {
    let server = Setup::new(letters()).blocks(12).start();
    server.generate(COMPLETIONS, &json!({"prompt": ["a", "b"], "max_tokens": 40}));
    assert!(server.metric("vllm:num_preemptions_total") > 0.0);
}

#[test]
fn the_text_is_in_the_prometheus_format_whatever_the_model_is_called() {
    let response = Setup::new(letters()).flags(&["--served-model-name", "a\"b\\"]).start().get("/metrics");
    assert!(response.header("content-type").unwrap().starts_with("text/plain; version=0.0.4"));
    let expected = "# TYPE vllm:prompt_tokens_total counter\n\
        vllm:prompt_tokens_total{model_name=\"a\\\"b\\\\\",engine=\"0\"} 0\n";
    assert!(response.text.contains(expected), "{}", response.text);
}

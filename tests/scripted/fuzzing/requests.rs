//! Request bodies, from the socket through the engine to the reply.

use std::sync::LazyLock;

use serde_json::json;

use super::{seed, send};
use crate::model::noisy;
use crate::server::{Server, Setup};
use crate::support::{CHAT, COMPLETIONS, with};

const ROUTES: [&str; 9] = [
    COMPLETIONS,
    CHAT,
    "/v1/responses",
    "/tokenize",
    "/detokenize",
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/api/chat",
    "/api/generate",
];

pub fn run(input: &[u8]) -> bool {
    static SERVER: LazyLock<Server> = LazyLock::new(|| {
        let flags = ["--threads", "1", "--max-choices", "4", "--tool-call-parser", "hermes"];
        Setup::new(noisy(&["ab\"}]1,. é", "<eos>", "<think>", "</think>"])).blocks(32).flags(&flags).start()
    });
    let Some((&route, body)) = input.split_first() else { return false };
    send(&SERVER, ROUTES[route as usize % ROUTES.len()], body).is_some()
}

#[rustfmt::skip]
pub fn seeds() -> Vec<Vec<u8>> {
    let schema = json!({
        "type": "object", "required": ["a"], "additionalProperties": false, "$defs": {"n": {"type": "number", "minimum": 0, "multipleOf": 0.5}},
        "properties": {
            "a": {"anyOf": [{"$ref": "#/$defs/n"}, {"enum": ["x", null]}]}, "b": {"type": "string", "pattern": "^a+$", "maxLength": 3},
            "c": {"type": "array", "items": {"type": "string", "format": "date"}, "minItems": 1}, "d": {"allOf": [{"const": 1}]},
        },
    });
    let tags = json!({"type": "triggered_tags", "triggers": ["a"], "tags": [{"type": "tag", "begin": "ab", "end": ".", "content": {
        "type": "sequence", "elements": [{"type": "regex", "pattern": "1+"}, {"type": "or", "elements": [{"type": "const_string", "value": "b"}, {"type": "json_schema", "json_schema": {}}]}],
    }}]});
    let shared = [
        json!({"temperature": 0.5, "top_p": 0.9, "top_k": 3, "min_p": 0.1, "repetition_penalty": 1.2, "frequency_penalty": 1, "presence_penalty": 1}),
        json!({"alpha_frequency": 1, "alpha_presence": 1, "alpha_frequency_src": 1, "alpha_presence_src": 1, "alpha_src_penalty_end_idx": 1, "lambda_decay": 0.9, "omega_bound": 0.3}),
        json!({"logit_bias": {"97": 1}, "allowed_token_ids": [97, 98, 99], "bad_words": ["ab"], "stop": ["ba"], "stop_token_ids": [99], "min_tokens": 2}),
        json!({"stream": true, "stream_options": {"include_usage": true, "continuous_usage_stats": true}, "n": 2, "return_token_ids": true, "ignore_eos": true}),
        json!({"use_beam_search": true, "n": 2, "length_penalty": 0.5, "prompt_logprobs": 1, "truncate_prompt_tokens": 2, "priority": 1, "cache_salt": "s"}),
        json!({"logits_processors": ["dry", {"qualname": "no_repeat_ngram", "args": [2]}], "vllm_xargs": {"a": [1]}, "kv_transfer_params": {"do_remote_decode": true}}),
        json!({"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}, "finish_in_budget": true}),
        json!({"structured_outputs": {"json_object": true, "whitespace_pattern": " ?"}}),
        json!({"guided_regex": "(a|b){2,}[^x]\\.?"}), json!({"guided_choice": ["a", "ab"]}),
        json!({"guided_grammar": "root ::= item (\",\" item){0,2} # list\nitem ::= [a-b\\x31]+ | \"[\" root? \"]\""}),
        json!({"guided_grammar": "start: WORD (\" \" WORD)*\nWORD: /[ab]+/"}),
        json!({"response_format": {"type": "structural_tag", "triggers": ["a"], "structures": [{"begin": "ab", "schema": schema, "end": "."}]}}),
        json!({"response_format": {"type": "structural_tag", "format": tags}}),
    ];
    let function = json!({"name": "f", "parameters": schema, "strict": true});
    let history = json!([
        {"role": "system", "content": [{"type": "text", "text": "<eos>"}]},
        {"role": "assistant", "reasoning": "r", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "1", "content": "é"},
    ]);
    let items = json!([
        {"role": "user", "content": [{"type": "input_text", "text": "a"}]},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"}, {"type": "function_call_output", "call_id": "1", "output": "b"},
    ]);
    let edit = json!({"type": "custom", "name": "edit", "format": {"type": "grammar", "syntax": "lark", "definition": "start: /[ab]+/"}});
    let codex_tools = json!([edit, {"type": "namespace", "name": "n", "description": "d", "tools": [with(&function, json!({"type": "function"}))]}]);
    let codex_items = json!([
        {"role": "user", "content": "a"},
        {"type": "custom_tool_call", "call_id": "1", "name": "edit", "input": "é\n"}, {"type": "custom_tool_call_output", "call_id": "1", "output": "b"},
    ]);
    let turns = json!([
        {"role": "user", "content": [{"type": "document", "title": "t", "source": {"type": "text", "data": "a"}}, {"type": "search_result", "title": "t", "source": "s", "content": "a"}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "", "signature": "sconce1:YQ=="}, {"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "is_error": true, "content": [{"type": "text", "text": "é"}]}]},
        {"role": "system", "content": "b", "clear_at": "next_user_message"},
    ]);
    let tools = json!([{"name": "f", "input_schema": schema, "strict": true}, {"name": "g", "input_schema": {}, "defer_loading": true}, {"type": "web_search_20250305"}]);
    let found = json!([{"role": "user", "content": [{"type": "tool_reference", "tool_name": "g"}]}, {"role": "assistant", "content": "a"}]);
    let options = json!({"num_predict": 8, "temperature": 0.5, "top_k": 3, "repeat_penalty": 1.1, "repeat_last_n": 0, "stop": ["ba"], "num_ctx": 8, "min_tokens": 1});
    let unpaired = json!([
        {"role": "assistant", "thinking": "r", "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}]},
        {"role": "tool", "tool_name": "f", "content": "é", "images": []},
    ]);
    let own = [
        (7, json!({"messages": unpaired, "tools": [{"function": function}], "think": "low", "options": options, "keep_alive": "5m"})),
        (7, json!({"messages": [{"role": "assistant", "content": "a"}], "format": schema, "logprobs": true, "top_logprobs": 2, "stream": false, "options": options})),
        (8, json!({"prompt": "a", "system": "b", "format": "json", "think": false, "context": [], "options": options})),
        (8, json!({"prompt": "a", "suffix": "b", "raw": true, "template": "{{ .Prompt }}", "options": options})),
        (5, json!({"messages": turns, "tools": tools, "tool_choice": {"type": "any", "disable_parallel_tool_use": true}, "stream": true, "max_tokens": 8})),
        (5, json!({"messages": found, "tools": tools, "stop_sequences": ["b"], "thinking": {"type": "enabled", "budget_tokens": 2, "display": "omitted"}})),
        (5, json!({"messages": [{"role": "user", "content": "a"}], "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": schema}}, "max_tokens": 0})),
        (6, json!({"messages": turns, "tools": tools, "system": [{"type": "text", "text": "x-anthropic-billing-header: a\nb"}]})),
        (0, json!({"prompt": [[1, 2], [3]], "echo": true, "logprobs": 2, "max_tokens": 0, "return_tokens_as_token_ids": true})),
        (0, json!({"prompt": "a", "suffix": "b", "add_special_tokens": false, "skip_special_tokens": false})),
        (1, json!({"messages": history, "tools": [{"type": "function", "function": function}], "tool_choice": "required", "parallel_tool_calls": false})),
        (1, json!({"messages": history, "continue_final_message": true, "logprobs": true, "top_logprobs": 2, "chat_template_kwargs": {"a": 1}})),
        (2, json!({"input": items, "instructions": "b", "tools": [with(&function, json!({"type": "function"}))], "stream": true, "max_output_tokens": 8})),
        (2, json!({"input": "a", "text": {"format": {"type": "json_schema", "name": "s", "schema": schema}}})),
        (2, json!({"input": codex_items, "tools": codex_tools, "tool_choice": {"type": "custom", "name": "edit"}, "stream": true, "max_output_tokens": 8})),
        (3, json!({"messages": history, "return_token_strs": true})), (4, json!({"tokens": [97, 200, 265]})),
    ];
    let prompts = [json!({"prompt": "a it é"}), json!({"messages": [{"role": "user", "content": "a"}]})];
    let shared = shared.iter().flat_map(|fields| {
        prompts.iter().map(|prompt| with(&with(prompt, json!({"max_tokens": 12, "seed": 1})), fields.clone())).enumerate()
    });
    shared.chain(own).map(|(route, body)| seed(route, &body)).collect()
}

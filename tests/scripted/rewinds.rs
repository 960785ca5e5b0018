//! Banned phrases and processors that rewind: what is withdrawn leaves no trace.

use std::sync::Arc;

use proptest::prelude::*;
use sconce::{ErrorKind, History, LogitsProcessor, Request, Verdict};
use serde_json::{Value, json};

use crate::families::{HERMES, assert_calls, each_of, tools};
use crate::model::{self, EOS, Script, Scripted, id, letters, noisy, row, says, spoken, wants};
use crate::server::{Server, Setup};
use crate::support::{CHAT, COMPLETIONS, eventually, items, seeded, user, with};

/// Writes `a`, `b`, `я` in either case, and words. Each `я` is two tokens.
fn babbler() -> Script {
    let whole = noisy(&["abAB", " bad", "END", "<eot>"]);
    Arc::new(move |history| match history.last() {
        Some(0xD0) => row([(0xAF, 0.0)]),
        Some(0xD1) => row([(0x8F, 0.0)]),
        _ => {
            let mut logits = whole(history);
            (logits[0xD0], logits[0xD1]) = (logits[usize::from(b'a')] - 0.5, logits[usize::from(b'B')] + 0.5);
            logits
        }
    })
}

/// One for each kind of cache, the last so small that sequences are preempted.
fn servers() -> [Server; 4] {
    let kinds: [fn(&mut Scripted); 4] = [
        |model| model.picks_best = true,
        |model| model.add_windows(40),
        |model| model.add_states(12),
        |model| {
            model.add_windows(8);
            model.add_states(3);
            model.info.cache.full.count = 14;
            model.info.context_len = 48;
        },
    ];
    kinds.map(|kind| Setup::new(babbler()).model(kind).start())
}

fn controls() -> impl Strategy<Value = Value> {
    let controls = vec![
        json!({"temperature": 0}),
        json!({"frequency_penalty": 0.3, "lambda_decay": 0.95}),
        json!({"guided_regex": "([abABяЯ]{2,6}xyz)+"}),
        json!({"stop": "bЯa", "min_tokens": 8}),
        json!({"n": 3}),
        json!({"logits_processors": ["dry"]}),
        json!({"xtc_probability": 0.5, "typical_p": 0.8}),
        json!({"top_n_sigma": 1, "top_k": 2, "dry_multiplier": 0.8}),
        json!({"prompt": "a ba", "token_healing": true}),
    ];
    (prop::sample::subsequence(controls, 0..4), 0..1000, 8..30).prop_map(|(controls, seed, max_tokens)| {
        let body = json!({"prompt": [97, 98, 97], "seed": seed, "max_tokens": max_tokens, "logprobs": 2, "return_token_ids": true});
        controls.into_iter().fold(body, |body, control| with(&body, control))
    })
}

#[test]
fn no_phrase_appears_and_every_kind_of_model_gives_one_reply_streamed_and_whole() {
    let (servers, plain) =
        (servers(), Setup::new(babbler()).flags(&["--speculate", "off", "--no-forced-tokens"]).start());
    let withdrawals = std::cell::Cell::new(0);
    let phrases = prop::collection::vec("[aBяЯ]{2,4}|Da| BA|Я", 1..5);
    proptest!(seeded(40), |(body in controls(), phrases in phrases)| {
        let body = with(&body, json!({"banned_strings": phrases, "return_withdrawn": true}));
        let reply = plain.generate(COMPLETIONS, &body);
        for choice in &reply.choices {
            let text = choice.text.to_lowercase();
            prop_assert!(phrases.iter().all(|phrase| !text.contains(&phrase.to_lowercase())), "{text}");
            withdrawals.set(withdrawals.get() + choice.withdrawn.len());
        }
        let kept: usize = reply.choices.iter().map(|choice| choice.token_ids.len()).sum();
        prop_assert_eq!(&reply.usage["completion_tokens"], kept);
        for server in &servers {
            prop_assert_eq!(&server.both_ways(COMPLETIONS, &body), &reply.choices);
        }
    });
    assert!(withdrawals.get() > 100, "{withdrawals:?}");
    assert!(servers[3].stats().preemptions > 0);
    servers
        .iter()
        .for_each(|server| eventually(|| server.stats().blocks_held + server.stats().slots_held == 0));
}

#[test]
fn after_a_rewind_the_logits_are_those_of_a_fresh_request_with_the_same_tokens() {
    let (servers, fresh) = (servers(), Server::start(babbler()));
    proptest!(seeded(20), |(seed in 0..1000, phrases in prop::collection::vec("[abя]{2,4}", 4..9))| {
        let body = json!({"prompt": [97], "seed": seed, "max_tokens": 30, "logprobs": 0, "return_token_ids": true, "banned_strings": phrases});
        for server in &servers {
            let choice = server.generate(COMPLETIONS, &body).choices.remove(0);
            let prompt = [&[97], &choice.token_ids[..]].concat();
            let scored = fresh.generate(COMPLETIONS, &json!({"prompt": prompt, "echo": true, "logprobs": 0, "max_tokens": 0}));
            prop_assert_eq!(&scored.choices[0].logprobs[1..], &choice.logprobs);
        }
    });
}

#[test]
fn a_request_in_which_nothing_triggers_is_the_same_as_one_without_the_fields() {
    let server = Server::start(babbler());
    let idle = json!({"banned_strings": ["abq", "Яя!", " bad z"], "on_loop": "rewind", "thinking_budget": 1, "return_withdrawn": true});
    proptest!(seeded(40), |(body in controls())| {
        let choices = |body: &Value| server.post(COMPLETIONS, body).json()["choices"].take();
        prop_assert_eq!(choices(&with(&body, idle.clone())), choices(&body));
    });
}

#[test]
fn the_model_chooses_again_where_the_phrase_began_and_every_dialect_reports_it() {
    let server = Server::start(says(&["é ", "Ёж", "!"]));
    let fields = json!({"banned_strings": ["ёЖ"], "temperature": 0, "max_tokens": 4});
    let report = json!([{"text": "Ёж", "reason": "banned_string", "field": "content", "offset": 2}]);
    let asking = with(&fields, json!({"return_withdrawn": true, "max_tokens": 7}));
    let choice = server.chat(asking.clone());
    assert_eq!((&choice.text[..4], json!(choice.withdrawn)), ("é x", report.clone()));
    assert_eq!(server.chat(with(&fields, json!({"max_tokens": 7}))).withdrawn, [(); 0].map(|()| Value::Null));
    for (route, input) in [
        ("/v1/messages", user("hi")),
        ("/v1/responses", json!({"input": "hi"})),
        ("/api/chat", user("hi")),
        ("/api/generate", json!({"prompt": "hi"})),
    ] {
        let body = with(&with(&asking, input), json!({"stream": false}));
        assert_eq!(server.post(route, &body).json()["withdrawn"], report, "{route}");
        let stream = server.post(route, &with(&body, json!({"stream": true}))).text;
        assert!(stream.contains(&format!("\"withdrawn\":{report}")), "{stream}");
    }
}

#[test]
fn a_stream_holds_back_only_what_may_begin_a_phrase() {
    // The model fails after its text, so the stream ends with all that was sent by then.
    let sent = |text: &str| {
        let (script, len) = (says(&[text]), text.len());
        let server = Server::start(Arc::new(move |history| match spoken(history).len() < len {
            true => script(history),
            false => vec![f32::NAN; model::LOGITS],
        }));
        let body =
            json!({"prompt": "<|bot|>", "temperature": 0, "stream": true, "banned_strings": ["ёлка", "a b"]});
        let chunks = server.post(COMPLETIONS, &body).chunks();
        String::from_iter(
            chunks.iter().flat_map(|chunk| items(&chunk["choices"])).filter_map(|it| it["text"].as_str()),
        )
    };
    assert_eq!(["one ЁЛ", "one ЁЛь", "a a ", "a c"].map(sent), ["one ", "one ЁЛь", "a ", "a c"]);
}

#[test]
fn a_second_draw_at_a_position_is_as_fair_as_the_first() {
    let body = json!({"prompt": "x", "max_tokens": 1, "n": 128, "seed": 1, "banned_strings": ["a"]});
    let even = Arc::new(|_: &[u32]| {
        row([("b", 0.0), ("a", 3.0), ("B", -50.0), ("0", 0.0)].map(|(it, logit)| (id(it), logit)))
    });
    let skewed =
        Arc::new(|_: &[u32]| row([("a", 0.0), ("b", -1.0), ("c", -1.0)].map(|(it, logit)| (id(it), logit))));
    for script in [even as Script, skewed] {
        let choices = Server::start(script).generate(COMPLETIONS, &body).choices;
        let count = choices.iter().filter(|choice| choice.text == "b").count();
        assert!((48..=80).contains(&count), "{count}");
    }
}

#[test]
fn under_a_grammar_the_way_back_leads_past_what_it_forces() {
    let server = Server::start(wants(&model::tokenizer(), "the cat"));
    let choose = |choices: &[&str]| {
        server.complete(json!({"guided_choice": choices, "banned_strings": ["the cat", "a cat"]})).text
    };
    assert_eq!(choose(&["the cat", "the dog"]), "the dog");
    assert_eq!(choose(&["the cat", "a cat", "a dog"]), "a dog");

    each_of([&HERMES], |family, actor| {
        let city = json!({"type": "object", "properties": {"city": {"enum": ["Oslo", "Köln"]}}, "required": ["city"]});
        let weather = json!([{"type": "function", "function": {"name": "weather", "parameters": city, "strict": true}}]);
        let fields = with(
            &tools(json!({})),
            json!({"tools": weather, "banned_strings": ["oslo"], "parallel_tool_calls": false}),
        );
        assert_calls(&actor.chat(&family.spell(&["Oslo"]), fields), "", &["Köln"]);
    });
}

#[test]
fn a_request_with_no_way_on_fails_in_bounded_time_and_alone() {
    let server = Server::start(letters());
    let only_two = json!({"allowed_token_ids": [97, 98], "banned_strings": ["a", "b"]});
    // Every text of ten such letters is banned, which takes far longer to find out than is allowed.
    let all =
        Vec::from_iter((0..1024).map(|bits| format!("{bits:010b}").replace('0', "a").replace('1', "b")));
    let maze = with(&only_two, json!({"banned_strings": all}));
    for fields in [only_two, maze, json!({"guided_choice": ["ab"], "banned_strings": ["AB"]})] {
        let before = server.rows();
        let error =
            server.post(COMPLETIONS, &with(&json!({"prompt": "x", "temperature": 0}), fields)).error(400);
        assert_eq!(error["code"], "no_valid_token");
        assert!(error["message"].as_str().unwrap().contains("`banned_strings`"), "{error}");
        assert!(server.log.lock().unwrap().len() < 2200 && server.rows() > before);
        assert_eq!(server.complete(json!({"max_tokens": 2})).text, "aa");
    }
    eventually(|| server.stats() == Default::default());
}

#[test]
fn what_cannot_work_is_refused_with_both_names() {
    let server = Server::start(letters());
    let refuses = |fields, param, words| server.post(CHAT, &with(&user("hi"), fields)).refuses(param, words);
    let controls =
        json!({"banned_strings": ["a"], "on_loop": "stop", "thinking_budget": 1, "token_healing": true});
    for (field, value) in controls.as_object().unwrap() {
        refuses(json!({field: value, "use_beam_search": true}), field, "`use_beam_search`");
    }
    refuses(json!({"banned_strings": [""]}), "banned_strings", "1 to 256 characters");
    refuses(json!({"on_loop": "skip"}), "on_loop", "rewind");
    refuses(json!({"thinking_budget": -1}), "thinking_budget", "at least 0");
    let closing = json!({"thinking_budget": 1, "thinking_budget_message": "So, Enough."});
    refuses(
        with(&closing, json!({"banned_strings": ["enough"]})),
        "thinking_budget_message",
        "`banned_strings`",
    );
    refuses(with(&closing, json!({"stop": ","})), "thinking_budget_message", "`stop`");
    let idle =
        server.post(CHAT, &with(&user("hi"), json!({"thinking_budget_message": "So.", "max_tokens": 1})));
    assert_eq!(idle.header("x-sconce-ignored"), Some("thinking_budget_message"));
}

/// Takes back each word that has an odd number of letters.
#[derive(Clone, Default)]
struct EvenWords {
    letters: usize,
    ended: Option<usize>,
}

impl LogitsProcessor for EvenWords {
    fn apply(&mut self, _: &mut [f32], _: History) {}

    fn observe(&mut self, token: u32) {
        self.ended = (token == id(" ")).then_some(self.letters);
        self.letters = if self.ended.is_some() { 0 } else { self.letters + 1 };
    }

    fn review(&self, _: History) -> Verdict {
        match self.ended {
            Some(letters) if letters % 2 == 1 => Verdict::Rewind(letters + 1),
            _ => Verdict::Hold(self.letters),
        }
    }
}

#[test]
fn a_programs_own_processor_can_rewind() {
    #[derive(Clone)]
    struct Never;
    impl LogitsProcessor for Never {
        fn apply(&mut self, _: &mut [f32], _: History) {}

        fn review(&self, _: History) -> Verdict {
            Verdict::Rewind(usize::MAX)
        }
    }
    let server = Setup::new(noisy(&["abcdef "])).model(|model| model.add_states(8)).start();
    let mut request = Request::text("x");
    (request.output.seed, request.output.n, request.output.max_tokens) = (Some(1), Some(4), Some(80));
    request.sampling.logit_bias = Some([(id(" "), 1.0), (EOS, -100.0)].into());
    let odd_words = |request: &Request| {
        let texts = server.library().generate(request.clone()).unwrap().choices.into_iter().map(|it| it.text);
        let count = |text: String| text.rsplit(' ').skip(1).filter(|word| word.len() % 2 == 1).count();
        texts.map(count).sum::<usize>()
    };
    assert!(odd_words(&request) > 10);
    request.add_processor(EvenWords::default());
    assert_eq!(odd_words(&request), 0);

    request.add_processor(Never);
    let error = server.library().generate(request).unwrap_err();
    assert!(error.kind() == ErrorKind::NoValidToken && error.to_string().contains("a processor"), "{error}");
}

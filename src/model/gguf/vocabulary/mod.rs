//! A GGUF file's vocabulary, respelled as Hugging Face's tokenizer files.

mod endings;
mod framing;
mod pre_tokenizer;
mod unigram;
mod word_piece;

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

use self::endings::endings;
use self::framing::{Token, post_processor};
use self::pre_tokenizer::{is_like_llama, word_patterns};
use super::header::Keys;

// The types of token.
const NORMAL: u64 = 1;
const UNKNOWN: u64 = 2;
const CONTROL: u64 = 3;
const USER_DEFINED: u64 = 4;
const UNUSED: u64 = 5;

/// Special tokens of Gemma 4 that conversion makes plain, so that llama.cpp prints them.
const GEMMA_MARKERS: [&str; 6] =
    ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<tool_response|>", "<|\"|>"];

/// Steps before tokenizing, each with the one kind of tokenizer that takes it.
const FLAGS: [(&str, &str); 3] = [
    ("normalizer.lowercase", "bert"),
    ("normalizer.strip_accents", "bert"),
    ("remove_extra_whitespaces", "t5"),
];

pub struct Vocabulary<'a> {
    keys: &'a Keys,
    /// Each token's spelling and type.
    tokens: Vec<(&'a str, u64)>,
    endings: Vec<&'static str>,
}

impl<'a> Vocabulary<'a> {
    pub fn new(keys: &'a Keys) -> Result<Self> {
        let spellings = keys.get("tokenizer.ggml.tokens").as_array().context("it has no tokenizer")?;
        let types = keys.get("tokenizer.ggml.token_type");
        let token = |(id, spelling): (usize, &'a Value)| {
            Some((spelling.as_str()?, types[id].as_u64().unwrap_or(NORMAL)))
        };
        let mut tokens: Vec<_> =
            spellings.iter().enumerate().map(token).collect::<Option<_>>().context("a token is not text")?;
        let architecture = keys.get("general.architecture").as_str().unwrap_or_default();
        let endings = endings(architecture, |spelling| tokens.iter().any(|(own, _)| *own == spelling));
        let is_gemma = keys.get("tokenizer.ggml.model") == "gemma4";
        for (spelling, kind) in &mut tokens {
            // Some files give endings the wrong type. But in a prompt, Qwen's `</s>` is ordinary text.
            let is_ending = endings.contains(spelling) && (*spelling, *kind) != ("</s>", NORMAL);
            if is_ending || is_gemma && GEMMA_MARKERS.contains(spelling) {
                *kind = CONTROL;
            }
        }
        // These only pad the vocabulary to the size of the embeddings.
        while tokens.pop_if(|(_, kind)| *kind == UNUSED).is_some() {}
        Ok(Self { keys, tokens, endings })
    }

    fn setting(&self, name: &str) -> &'a Value {
        self.keys.get(&format!("tokenizer.ggml.{name}"))
    }

    /// The id and the spelling of a token with a role, such as `bos`.
    fn token(&self, role: &str) -> Option<Token<'a>> {
        let id = self.setting(&format!("{role}_token_id")).as_u64()?;
        Some((id, self.tokens.get(id as usize)?.0))
    }

    pub fn eos_ids(&self) -> Vec<u64> {
        let named = ["eos", "eot", "eom"].into_iter().filter_map(|role| Some(self.token(role)?.0));
        let listed = self.setting("eos_token_ids").as_array().into_iter().flatten().filter_map(Value::as_u64);
        let spelled = (0..).zip(&self.tokens).filter(|(_, (text, _))| self.endings.contains(text));
        named.chain(listed).chain(spelled.map(|(id, _)| id)).collect()
    }

    /// `tokenizer_config.json`.
    pub fn config(&self) -> Value {
        let templates =
            [("default", ""), ("tool_use", ".tool_use")].into_iter().filter_map(|(name, suffix)| {
                let template = self.keys.get(&format!("tokenizer.chat_template{suffix}")).as_str()?;
                Some(json!({"name": name, "template": template}))
            });
        let spelling = |role| self.token(role).map(|(_, spelling)| spelling);
        json!({
            "chat_template": Value::from_iter(templates),
            "bos_token": spelling("bos"),
            "eos_token": spelling("eos"),
            "unk_token": spelling("unknown"),
            "pad_token": spelling("padding"),
        })
    }

    /// `tokenizer.json`.
    pub fn tokenizer(&self) -> Result<Value> {
        let model = self.setting("model").as_str().unwrap_or("(none given)");
        for (flag, _) in FLAGS.into_iter().filter(|&(_, taker)| taker != model) {
            ensure!(self.setting(flag) != true, "`tokenizer.ggml.{flag}` is not supported");
        }
        let (mut tokenizer, adds_bos) = match model {
            "gpt2" => self.byte_level()?,
            "llama" => (self.sentence_piece(self.merges_by_score(), true), true),
            "gemma4" => (self.sentence_piece(self.listed_merges()?, false), true),
            "bert" => (word_piece::tokenizer(self.keys, self.token("unknown").map(|token| token.1)), true),
            "t5" => {
                let spellings = Vec::from_iter(self.tokens.iter().map(|token| token.0));
                let unknown = self.tokens.iter().position(|&(_, kind)| kind == UNKNOWN);
                (unigram::tokenizer(self.keys, &spellings, unknown)?, true)
            }
            other => bail!(
                "its tokenizer is of the kind {other:?}; only gpt2 (byte-level), llama (SentencePiece), gemma4, bert (WordPiece) and t5 (Unigram) are read"
            ),
        };
        if self.setting("normalizer.nfc") == true {
            let stages = [json!({"type": "NFC"}), tokenizer["normalizer"].take()];
            let stages = Value::from_iter(stages.into_iter().filter(Value::is_object));
            tokenizer["normalizer"] = json!({"type": "Sequence", "normalizers": stages});
        }
        let respell = |&(own, kind): &(&'a str, u64)| match model {
            "bert" => (word_piece::spelling(own, [UNKNOWN, CONTROL].contains(&kind)), kind),
            _ => (Cow::from(own), kind),
        };
        let (tokens, mut ids) = (Vec::from_iter(self.tokens.iter().map(respell)), Map::new());
        for (id, (spelling, _)) in tokens.iter().enumerate() {
            ids.entry(&**spelling).or_insert(id.into());
        }
        let added = tokens.iter().enumerate().filter(|&(id, (spelling, kind))| {
            [UNKNOWN, CONTROL, USER_DEFINED].contains(kind) && !spelling.is_empty() && ids[&**spelling] == id
        });
        let is_phi3 = self.is_phi3();
        let added = added.map(|(id, (content, kind))| {
            let strips_spaces = is_phi3 && !["<unk>", "<s>", "<|endoftext|>"].contains(&&**content);
            json!({"id": id, "content": content, "special": *kind != USER_DEFINED,
                "single_word": false, "lstrip": false, "rstrip": strips_spaces, "normalized": false})
        });
        tokenizer["added_tokens"] = added.collect();
        if tokenizer["model"]["vocab"].is_null() {
            tokenizer["model"]["vocab"] = ids.into();
        }
        let [start, end] = self.frame(adds_bos);
        if start.or(end).is_some() {
            tokenizer["post_processor"] = post_processor(start, end, model == "bert");
        }
        Ok(tokenizer)
    }

    /// The tokens that go before and after a text. An encoder always has both, whatever its file says.
    fn frame(&self, usually_adds_bos: bool) -> [Option<Token<'a>>; 2] {
        let architecture = self.keys.get("general.architecture").as_str().unwrap_or_default();
        let own = |name: &str| self.keys.get(&format!("{architecture}.{name}"));
        if own("attention.causal") == false || self.setting("model") == "bert" {
            let first_of = |roles: [&str; 2], usual: &str| {
                let spelled = || (0..).zip(&self.tokens).find(|(_, token)| token.0 == usual);
                let named = roles.into_iter().find_map(|role| self.token(role));
                named.or_else(|| spelled().map(|(id, token)| (id, token.0)))
            };
            // The misspelling is the format's own.
            return [first_of(["cls", "bos"], "[CLS]"), first_of(["seperator", "eos"], "[SEP]")];
        }
        let adds_bos = self.setting("add_bos_token").as_bool().unwrap_or(usually_adds_bos);
        // A prompt must not end, but the text of an embedding does.
        let embeds = matches!(own("pooling_type").as_u64(), Some(1..=3));
        let adds_eos = embeds && self.setting("add_eos_token") == true;
        [self.token("bos").filter(|_| adds_bos), self.token("eos").filter(|_| adds_eos)]
    }

    /// Phi-3's special tokens swallow the whitespace after them, which no key says. Phi-4 has the same
    /// architecture with a byte-level vocabulary, and some copies of Phi-3 have Llama's.
    fn is_phi3(&self) -> bool {
        let name = self.keys.get("general.name").as_str().unwrap_or_default().to_lowercase();
        let is_named = name.contains("phi-3") || name.contains("phi3");
        self.setting("model") == "llama" && (is_named || self.keys.get("general.architecture") == "phi3")
    }

    fn listed_merges(&self) -> Result<Value> {
        let merges = self.setting("merges").as_array().context("its tokenizer has no merges")?;
        Ok(merges
            .iter()
            .filter_map(|merge| merge.as_str()?.split_once(' '))
            .map(|pair| json!(pair))
            .collect())
    }

    /// The tokenizer short of its tokens, and whether it adds BOS where the file does not say.
    fn byte_level(&self) -> Result<(Value, bool)> {
        let kind = self.setting("pre").as_str().unwrap_or("default");
        let split = |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
        let stages = Vec::from_iter(word_patterns(kind)?.into_iter().map(split).chain([bytes.clone()]));
        let tokenizer = json!({
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": stages},
            "decoder": bytes,
            "model": {"type": "BPE", "ignore_merges": is_like_llama(kind), "merges": self.listed_merges()?},
        });
        Ok((tokenizer, is_like_llama(kind)))
    }

    /// SentencePiece joins whichever neighbours make the token of the highest score. As merges, that is
    /// every way to cut a token in two, ordered by the token's score.
    fn merges_by_score(&self) -> Value {
        // No real token comes near this, and the cuts of one take time by its length squared.
        const LONGEST: usize = 256;
        let ids: HashMap<_, _> =
            self.tokens.iter().zip(0usize..).map(|(&(spelling, _), id)| (spelling, id)).collect();
        let mut merges = Vec::new();
        let scores = self.setting("scores");
        for (id, &(spelling, kind)) in self.tokens.iter().enumerate() {
            if kind == NORMAL && spelling.len() <= LONGEST {
                let cuts = spelling.char_indices().skip(1).map(|(at, _)| spelling.split_at(at));
                let cuts = cuts.filter(|(left, right)| ids.contains_key(left) && ids.contains_key(right));
                merges.extend(cuts.map(|pair| (scores[id].as_f64().unwrap_or(0.0), pair)));
            }
        }
        merges.sort_by(|a, b| b.0.total_cmp(&a.0));
        merges.iter().map(|(_, pair)| json!(pair)).collect()
    }

    /// A tokenizer over characters that spells a space as `▁`, short of its tokens.
    fn sentence_piece(&self, merges: Value, usually_adds_space: bool) -> Value {
        let replace = |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
        let mut normalizers = vec![replace(" ", "▁")];
        let mut decoders = vec![replace("▁", " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
        if self.setting("add_space_prefix").as_bool().unwrap_or(usually_adds_space) {
            normalizers.insert(0, json!({"type": "Prepend", "prepend": "▁"}));
            decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
        }
        let unknown = self.tokens.iter().find(|(_, kind)| *kind == UNKNOWN).map(|(spelling, _)| spelling);
        json!({
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "decoder": {"type": "Sequence", "decoders": decoders},
            "model": {"type": "BPE", "byte_fallback": true, "fuse_unk": true, "unk_token": unknown, "merges": merges},
        })
    }
}

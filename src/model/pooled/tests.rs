//! Each family and pooling against what Transformers gives for a tiny random checkpoint, and for its GGUF form.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokenizers::Tokenizer;

use super::load::PooledLoading;
use super::*;
use crate::model::device::{Gpu, on_device};
use crate::model::encoder::{ENCODERS, encoder_family};
use crate::model::{Device, Folder, Kernels, LoadOptions, OnDevice, Placement, Quantization, Workers};
use crate::ops::{Cuda, Level};

/// The values have a spread of about 1.
const TOLERANCE: f32 = 0.01;
const BF16_TOLERANCE: f32 = 0.15;

#[derive(Deserialize)]
struct Reference {
    answers: Vec<u32>,
    passages: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    texts: Vec<String>,
    tokens: Vec<u32>,
    types: Vec<u32>,
    /// By the name of a pooling.
    #[serde(flatten)]
    vectors: Map<String, Value>,
}

impl Reference {
    fn of(path: &Path) -> Self {
        Folder::new(path).required_settings("reference.json").unwrap()
    }

    fn passages(&self) -> Vec<Passage<'_>> {
        self.passages
            .iter()
            .map(|case| Passage { tokens: &case.tokens, types: &case.types, unpooled: 0 })
            .collect()
    }

    fn poolings(&self) -> Vec<(&str, Pooling)> {
        let pooling = |name: &str| match name {
            "cls" => Pooling::Cls,
            "mean" => Pooling::Mean,
            "max" => Pooling::Max,
            "last" => Pooling::LastToken,
            "classifier" => Pooling::Classifier,
            _ => Pooling::YesNo { yes: self.answers[0], no: self.answers[1] },
        };
        self.passages[0].vectors.keys().map(|name| (name.as_str(), pooling(name))).collect()
    }

    /// The largest difference from the vectors of this name.
    fn error(&self, name: &str, mut model: Box<dyn PooledModel>) -> f32 {
        let mut gaps = Vec::new();
        for (ours, case) in model.pool(&self.passages()).unwrap().iter().zip(&self.passages) {
            let theirs = Vec::<f32>::deserialize(&case.vectors[name]).unwrap();
            assert_eq!([ours.len(), model.info().width], [theirs.len(); 2]);
            gaps.extend(ours.iter().zip(theirs).map(|(ours, theirs)| (ours - theirs).abs()));
        }
        gaps.into_iter().max_by(f32::total_cmp).unwrap()
    }
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/encoders").join(name)
}

fn fixtures() -> impl Iterator<Item = PathBuf> {
    fixture("").read_dir().unwrap().map(|entry| entry.unwrap().path())
}

fn gguf(path: &Path) -> Folder {
    Folder::of_gguf(path.join("model.gguf")).unwrap()
}

fn on(kernels: Kernels) -> LoadOptions {
    LoadOptions { device: Device::Cpu, kernels, ..LoadOptions::default() }
}

fn load(folder: &Folder, pooling: Pooling, options: &LoadOptions) -> anyhow::Result<Box<dyn PooledModel>> {
    // As if no thread could do any work, so that groups are as small as they get.
    on_device(options, &Arc::new(Workers::new(2)?), PooledLoading { folder, pooling, options, threads: 0 })
}

#[test]
fn every_family_has_a_checkpoint() {
    let family = |path| encoder_family(&Folder::new(path).required_settings("config.json").unwrap());
    let tested = Vec::from_iter(fixtures().filter_map(|path| Some(family(path)?.stem)));
    assert!(ENCODERS.iter().all(|family| tested.contains(&family.stem)));
}

#[test]
fn every_pooling_matches_transformers() {
    for path in fixtures() {
        let reference = Reference::of(&path);
        for (name, pooling) in reference.poolings() {
            let error =
                reference.error(name, load(&Folder::new(&path), pooling, &on(Kernels::Auto)).unwrap());
            assert!(error < TOLERANCE, "{path:?}, {name}: {error}");
        }
    }
}

#[test]
fn every_checkpoint_matches_transformers_on_every_level() {
    for path in fixtures() {
        let reference = Reference::of(&path);
        let (name, pooling) = reference.poolings().pop().unwrap();
        for kernels in Level::available().into_iter().map(Kernels::Tuned).chain([Kernels::Portable]) {
            let error = reference.error(name, load(&Folder::new(&path), pooling, &on(kernels)).unwrap());
            assert!(error < TOLERANCE, "{path:?}, {kernels:?}: {error}");
        }
    }
}

#[test]
fn every_checkpoint_matches_transformers_on_the_cuda_operations() {
    for path in fixtures() {
        let reference = Reference::of(&path);
        let poolings = reference.poolings().into_iter().take(2);
        for ((name, pooling), (way, cuda)) in
            poolings.flat_map(|pooling| Cuda::both_ways().map(|way| (pooling, way)))
        {
            let gpu = Gpu { name: String::new(), free_bytes: 1 << 34, total_bytes: 1 << 34, bandwidth: 1.0 };
            let placement = Placement { kernels: "cuda".to_owned(), fell_back_from: None, gpu: Some(gpu) };
            let loading = PooledLoading {
                folder: &Folder::new(&path),
                pooling,
                options: &LoadOptions::default(),
                threads: 1,
            };
            let error = reference.error(name, loading.run(cuda, placement).unwrap());
            assert!(error < BF16_TOLERANCE, "{path:?}, {name}, {way}: {error}");
        }
    }
}

#[test]
fn a_gguf_file_gives_the_pooling_the_tokens_and_the_vectors_of_its_checkpoint() {
    for (model, name, pooling) in [
        ("bert", "mean", Pooling::Mean),
        ("nomic", "mean", Pooling::Mean),
        ("xlm-roberta", "cls", Pooling::Cls),
        ("xlm-roberta-classifier", "classifier", Pooling::Classifier),
        ("roberta-classifier", "classifier", Pooling::Classifier),
        ("qwen3-embedding-tied", "last", Pooling::LastToken),
        ("qwen3-reranker", "yes_no", Pooling::Classifier),
    ] {
        let (folder, mut reference) = (gguf(&fixture(model)), Reference::of(&fixture(model)));
        let is_encoder = !model.starts_with("qwen");
        assert_eq!(Nature::read(&folder).unwrap(), Nature { is_encoder, pooling: Some(pooling) }, "{model}");

        let tokenizer: Tokenizer = folder.required_text("tokenizer.json").unwrap().parse().unwrap();
        for case in &reference.passages {
            let encoding = match &case.texts[..] {
                [text] => tokenizer.encode(&**text, true).unwrap(),
                [first, second] if is_encoder => tokenizer.encode((&**first, &**second), true).unwrap(),
                _ => continue,
            };
            assert_eq!(
                (encoding.get_ids(), encoding.get_type_ids()),
                (&*case.tokens, &*case.types),
                "{model}"
            );
        }
        // Conversion drops the position that RoBERTa gives to a padding token.
        reference.passages.retain(|case| !(model.contains("roberta") && case.tokens.contains(&1)));
        let error = reference.error(name, load(&folder, pooling, &on(Kernels::Auto)).unwrap());
        assert!(error < TOLERANCE, "{model}: {error}");
    }
}

#[test]
fn a_vector_has_the_same_bits_alone_and_in_any_batch() {
    let q8 = Some(Quantization::Q8);
    for (model, pooling, quantization) in [
        ("bert", Pooling::Mean, None),
        ("nomic", Pooling::Cls, q8),
        ("xlm-roberta-classifier", Pooling::Classifier, None),
        ("qwen3-embedding", Pooling::LastToken, None),
    ] {
        let tokens = Vec::from_iter((0..200).map(|index| index * 7 % 61));
        // More tokens than one group takes, and then more passages.
        let lengths = [80, 1, 33, 64, 79, 31, 32, 65, 77, 70, 5].into_iter().chain([2; 40]);
        let batch = lengths.zip(0..).map(|(len, at)| Passage {
            tokens: &tokens[at..][..len],
            types: &[],
            unpooled: 0,
        });
        let batch = Vec::from_iter(batch);
        for level in Level::available() {
            let options = LoadOptions { quantization, ..on(Kernels::Tuned(level)) };
            let mut loaded = load(&Folder::new(fixture(model)), pooling, &options).unwrap();
            let together = loaded.pool(&batch).unwrap();
            for (&passage, vector) in batch.iter().zip(together).rev() {
                assert_eq!(loaded.pool(&[passage]).unwrap(), [vector], "{model}, {level}");
            }
        }
    }
}

#[test]
fn unpooled_tokens_are_seen_but_not_counted() {
    let pool = |pooling, unpooled| {
        let mut model = load(&Folder::new(fixture("bert")), pooling, &on(Kernels::Auto)).unwrap();
        model.pool(&[Passage { tokens: &[2, 9, 3], types: &[], unpooled }]).unwrap().remove(0)
    };
    let (second, last) = (pool(Pooling::Cls, 1), pool(Pooling::LastToken, 0));
    assert_eq!(pool(Pooling::Mean, 1), Vec::from_iter(second.iter().zip(&last).map(|(a, b)| (a + b) / 2.0)));
    assert_eq!(pool(Pooling::Max, 9), last);
}

#[test]
fn a_passage_that_does_not_fit_the_model_is_an_error() {
    for (model, longest) in [("bert", 82), ("xlm-roberta", 80), ("nomic", 2048), ("qwen3-embedding", 640)] {
        let mut model = load(&Folder::new(fixture(model)), Pooling::Mean, &on(Kernels::Auto)).unwrap();
        assert_eq!(model.info().max_tokens, longest);
        for tokens in [vec![], vec![5; longest + 1], vec![model.info().vocab_size as u32]] {
            assert!(model.pool(&[Passage { tokens: &tokens, types: &[], unpooled: 0 }]).is_err());
        }
    }
}

#[test]
fn a_model_that_cannot_do_what_is_asked_says_so() {
    let refusal = |name, pooling, context_len| {
        let options = LoadOptions { context_len, ..on(Kernels::Auto) };
        format!("{:#}", load(&Folder::new(fixture(name)), pooling, &options).err().unwrap())
    };
    let chat = crate::model::load(
        &Folder::new(fixture("bert")),
        &on(Kernels::Auto),
        &Arc::new(Workers::new(1).unwrap()),
    );
    for (refusal, expected) in [
        (refusal("bert", Pooling::Classifier, None), "no tensor classifier.weight"),
        (refusal("bert", Pooling::YesNo { yes: 0, no: 1 }, None), "an encoder cannot answer"),
        (refusal("bert", Pooling::Mean, Some(83)), "only 82 positions"),
        (refusal("qwen3-embedding", Pooling::Mean, Some(usize::MAX)), "only 640 positions"),
        (refusal("qwen3-reranker", Pooling::YesNo { yes: 999, no: 1 }, None), "token 999 is outside"),
        (Nature::read(&gguf(&fixture("bert-classifier"))).unwrap_err().to_string(), "lacks a layer"),
        (chat.err().unwrap().to_string(), "is an encoder"),
    ] {
        assert!(refusal.contains(expected), "{expected}: {refusal}");
    }
}

#[test]
fn a_setting_that_changes_an_encoder_is_refused_by_name() {
    for (model, key, value) in [
        ("bert", "position_embedding_type", json!("alibi")),
        ("bert", "is_decoder", json!(true)),
        ("bert", "num_attention_heads", json!(5)),
        ("bert", "quantization_config", json!({})),
        ("xlm-roberta", "pad_token_id", json!(u32::MAX)),
        ("nomic", "moe_every_n_layers", json!(2)),
        ("nomic", "prenorm", json!(true)),
        ("nomic", "activation_function", json!("gelu")),
        ("nomic", "n_embd", json!(0)),
    ] {
        let mut config: Value = Folder::new(fixture(model)).required_settings("config.json").unwrap();
        config[key] = value;
        let copy = tempfile::tempdir().unwrap();
        std::fs::write(copy.path().join("config.json"), config.to_string()).unwrap();
        let refusal = format!("{:#}", Nature::read(&Folder::new(copy.path())).unwrap_err());
        assert!(refusal.contains(&format!("`{key}`")), "{key}: {refusal}");
    }
}

#[test]
fn the_digest_follows_the_weights_and_the_pooling() {
    let digest =
        |name, pooling| load(&Folder::new(fixture(name)), pooling, &on(Kernels::Auto)).unwrap().info().digest;
    assert_eq!(digest("bert", Pooling::Mean), digest("bert", Pooling::Mean));
    assert_ne!(digest("bert", Pooling::Mean), digest("bert", Pooling::Cls));
    assert_ne!(digest("bert", Pooling::Mean), digest("bert-classifier", Pooling::Mean));
}

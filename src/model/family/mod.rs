//! The architectures that the decoder runs: what each calls its settings and tensors, and how it
//! differs from Llama.

mod definition;
mod gemma;
mod gemma4;
mod gpt2;
mod gpt_oss;
mod granite;
mod lfm2;
mod llama;
mod mamba;
mod mistral;
mod nemotron;
mod opt;
mod phi;
mod qwen;
mod qwen3_5;
mod smollm;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use self::definition::Family;
use super::config::Config;
use super::encoder::{ENCODERS, encoder_family};
use super::folder::Folder;
use super::settings::Settings;

const FILE: &str = "config.json";
const TIE: &str = "tie_word_embeddings";

pub const FAMILIES: &[Family] = &[
    llama::LLAMA,
    mistral::MISTRAL,
    mistral::MIXTRAL,
    qwen::QWEN2,
    qwen::QWEN3,
    qwen::QWEN3_MOE,
    qwen3_5::QWEN3_5,
    qwen3_5::QWEN3_5_MOE,
    granite::GRANITE,
    granite::GRANITE_HYBRID,
    gemma::GEMMA3,
    gemma4::GEMMA4,
    gemma4::GEMMA4_UNIFIED,
    gpt_oss::GPT_OSS,
    lfm2::LFM2,
    lfm2::LFM2_MOE,
    nemotron::NEMOTRON_H,
    phi::PHI3,
    smollm::SMOLLM3,
    gpt2::GPT2,
    opt::OPT,
    mamba::MAMBA,
];

/// Each holds one of the families under `text_config`: its architecture, its model type, and the family
/// of a `text_config` that names none.
const WRAPPERS: &[[&str; 3]] = &[
    ["Gemma3ForConditionalGeneration", "gemma3", "gemma3_text"],
    ["Gemma4ForConditionalGeneration", "gemma4", "gemma4_text"],
    ["Gemma4UnifiedForConditionalGeneration", "gemma4_unified", "gemma4_unified_text"],
    ["Idefics3ForConditionalGeneration", "idefics3", "llama"],
    ["Lfm2VlForConditionalGeneration", "lfm2_vl", "lfm2"],
    ["LlavaForConditionalGeneration", "llava", "llama"],
    ["Qwen3_5ForConditionalGeneration", "qwen3_5", "qwen3_5_text"],
    ["Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", "qwen3_5_moe_text"],
    ["SmolVLMForConditionalGeneration", "smolvlm", "llama"],
];

/// Classes with no output layer, which embed or rerank, and the family of each.
const HEADLESS: &[[&str; 2]] = &[["Qwen3Model", "qwen3"], ["Qwen3ForSequenceClassification", "qwen3"]];

#[derive(Deserialize)]
struct Identity {
    #[serde(default)]
    architectures: Vec<String>,
    model_type: Option<String>,
}

/// Finds the model's family, and has that read `config.json`.
pub fn read_config(folder: &Folder) -> Result<Config> {
    let (family, settings) = identify(folder)?;
    let read = || {
        let quantization = settings.get::<Value>("quantization_config")?;
        if let Some(method) =
            quantization.as_ref().map(|fields| &fields["quant_method"]).filter(|&method| method != "mxfp4")
        {
            let method = method.as_str().unwrap_or("an unnamed method");
            bail!("it is quantized with {method}; choose its bf16, f16 or f32 version, or a GGUF file");
        }
        (family.read)(&settings)
    };
    read().with_context(|| format!("cannot run the model of {}", folder.path(FILE).display()))
}

/// The family and the settings of the whole file, or of the language model that it wraps.
pub fn identify(folder: &Folder) -> Result<(&'static Family, Settings)> {
    let identity: Identity = folder.required_settings(FILE)?;
    let mut fields: Map<String, Value> = folder.required_settings(FILE)?;
    ensure!(
        encoder_family(&fields).is_none(),
        "this model is an encoder, which embeds or reranks and cannot generate text; choose a chat model"
    );
    let mut name = identity.architectures.first().or(identity.model_type.as_ref()).cloned();
    let is_named = |name: &Option<String>, spellings: [&str; 2]| {
        spellings.iter().any(|spelling| name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(spelling)))
    };
    // A fine-tune of the language model alone may keep the name of the whole, or the other way round.
    let own_type = identity.model_type.filter(|_| fields.contains_key("text_config"));
    let wrapper = WRAPPERS.iter().find(|&&[architecture, model_type, _]| {
        is_named(&name, [architecture, model_type]) || own_type.as_deref() == Some(model_type)
    });
    if let Some(&[_, model_type, usual_family]) = wrapper {
        let mut inner = fields.get("text_config").and_then(Value::as_object).unwrap_or(&fields).clone();
        // LLaVA's weights are tied if either part says so. Elsewhere the outer one decides.
        if model_type == "llava" && inner.get(TIE) == Some(&Value::Bool(true)) {
            fields.remove(TIE);
        }
        inner.extend([TIE, "quantization_config"].iter().flat_map(|&key| fields.remove_entry(key)));
        let inner_type = inner.get("model_type").and_then(Value::as_str).filter(|&inner| inner != model_type);
        (name, fields) = (Some(inner_type.unwrap_or(usual_family).to_owned()), inner);
    }
    if let Some([_, family]) = HEADLESS.iter().find(|[class, _]| name.as_deref() == Some(class)) {
        name = Some((*family).to_owned());
    }
    let family = FAMILIES.iter().find(|family| is_named(&name, [family.architecture, family.model_type]));
    let family = family.with_context(|| {
        let wrappers = WRAPPERS.iter().map(|&[architecture, ..]| architecture);
        let supported: Vec<_> = FAMILIES.iter().map(|family| family.architecture).chain(wrappers).collect();
        let name = name.as_deref().unwrap_or("(none given)");
        let encoders = Vec::from_iter(ENCODERS.iter().map(|family| format!("{}Model", family.stem)));
        let (supported, encoders) = (supported.join(", "), encoders.join(", "));
        format!("the architecture {name} is not supported; choose a model of {supported}, {encoders}")
    })?;
    Ok((family, Settings::new(fields, family.defaults, family.synonyms, &family.names)?))
}

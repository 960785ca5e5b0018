//! What a user may have meant by a name that gives no model.

use std::path::Path;

use super::listing::cached_models;
use super::name::HubName;

const SITES: [&str; 2] = ["huggingface.co/", "hf.co/"];
const MOST_SUGGESTIONS: usize = 3;
const MOST_TYPOS: usize = 2;
/// A name may come from a request, and comparing two takes memory for the product of their lengths.
const LONGEST_NAME: usize = 256;

/// A question that offers the cached models with such a name, if there are any.
pub fn cached_alike(model: &str) -> Option<String> {
    let names = cached_models().into_iter().map(|cached| cached.name);
    let alike = names_alike(model, names.collect());
    (!alike.is_empty()).then(|| format!("did you mean {}, from the cache?", alike.join(" or ")))
}

/// For a name that is not on the hub in this form, whatever the hub has.
pub fn misnamed(model: &str) -> Option<String> {
    if let Some(name) = within_address(model) {
        return Some(format!("{model} is an address; give only the model's name, {name}"));
    }
    let name = HubName::parse(model)?;
    let is_tag = name.quant.is_some_and(|tag| tag == "latest" || !name.has_owner());
    is_tag.then(|| {
        let advice = cached_alike(model).unwrap_or_else(|| search_advice(model));
        format!("{model} is not a name on Hugging Face's hub, and Ollama's names are not used here; {advice}")
    })
}

/// Where to look for a model that is known by a short name, as Ollama's are.
pub fn search_advice(model: &str) -> String {
    let words = Vec::from_iter(without_owner(model).split(':').filter(|&word| word != "latest"));
    // `llama3.2` is published as `Llama-3.2`.
    let (family, version) = words.first().map_or(("", ""), |name| {
        name.split_at(name.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(name.len()))
    });
    let terms = [family, version.trim_start_matches('-')].into_iter().chain(words.iter().skip(1).copied());
    let terms = Vec::from_iter(terms.filter(|term| !term.is_empty())).join("+");
    format!("find it at https://huggingface.co/models?library=gguf&search={terms} and give owner/name:Q4_K_M")
}

/// For a name that is neither a path nor a hub id.
pub fn no_such_path(model: &str) -> String {
    let usual = "give a model's folder, a GGUF file, or a hub id such as owner/name or owner/name:Q4_K_M";
    let alike = Some(model).filter(|model| !Path::new(model).has_root()).and_then(cached_alike);
    format!("there is no folder or file {model}; {}", alike.as_deref().unwrap_or(usual))
}

/// The name in the address of a model's page or file, or in Ollama's `hf.co/owner/name:QUANT`.
fn within_address(model: &str) -> Option<String> {
    let address = model.split_once("://").map_or(model, |(_, rest)| rest);
    let path = SITES.iter().find_map(|site| address.strip_prefix(site))?.split(['?', '#']).next()?;
    let id = Vec::from_iter(path.split('/').take(2)).join("/");
    let is_file = path.ends_with(".gguf");
    Some(match is_file {
        true => format!("{id}:{}", super::quant::name_of(path, &[path.to_owned()])),
        false => id.trim_end_matches(":latest").to_owned(),
    })
}

/// Those that differ only in owner and case, or else those that have more words, or else differ by typos.
pub fn names_alike(model: &str, mut names: Vec<String>) -> Vec<String> {
    if model.len() > LONGEST_NAME {
        return Vec::new();
    }
    names.retain(|name| name != model);
    let plain = |name: &str| without_owner(name).trim_end_matches(":latest").to_lowercase();
    let given = plain(model);
    let given_words = words(&given);
    let numbers = |name: &str| name.replace(|c: char| !c.is_ascii_digit(), "");
    let tests: [&dyn Fn(&str) -> bool; 3] = [
        &|name| name == given,
        &|name| {
            let mut own = words(name).into_iter();
            !given_words.is_empty() && given_words.iter().all(|word| own.any(|own| own == *word))
        },
        // Another number is another model.
        &|name| {
            let typos = strsim::damerau_levenshtein(name, &given);
            numbers(name) == numbers(&given) && typos <= MOST_TYPOS.min(given.len() / 4)
        },
    ];
    let passing = |test: &dyn Fn(&str) -> bool| {
        Vec::from_iter(names.iter().filter(|name| test(&plain(name))).take(MOST_SUGGESTIONS).cloned())
    };
    tests.into_iter().map(passing).find(|found| !found.is_empty()).unwrap_or_default()
}

fn without_owner(model: &str) -> &str {
    model.rsplit('/').next().unwrap_or(model)
}

/// Runs of letters, and runs of digits.
fn words(name: &str) -> Vec<&[u8]> {
    let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_punctuation() || byte.is_ascii_whitespace());
    name.as_bytes().chunk_by(|a, b| kind(a) == kind(b)).filter(|run| !kind(&run[0]).1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_or_mistyped_name_finds_its_model_and_no_other() {
        let names = [
            "ibm-granite/granite-4.0-350m",
            "a/Llama-3.2-1B-Instruct",
            "b/Llama-3.2-3B-Instruct-GGUF:Q4_K_M",
            "openai-community/gpt2",
            "openai-community/gpt2-large",
        ];
        for (given, meant) in [
            ("granite-4.0-350m", &names[..1]),
            ("ibm/Granite-4.0-350M", &names[..1]),
            ("granite4:350m", &names[..1]),
            ("ibm-granite/grainte-4.0-350m", &names[..1]),
            ("llama3.2:3b", &names[2..3]),
            ("llama3.2:latest", &names[1..3]),
            ("b/Llama-3.2-3B-Instruct-GGUF", &names[2..3]),
            ("gpt2", &names[3..4]),
            ("a/Llama-3.2-7B-Instruct", &[]),
            ("qwen3:4b", &[]),
            ("模型", &[]),
            ("...", &[]),
            (&format!("{}/gpt2", "a".repeat(LONGEST_NAME)), &[]),
        ] {
            assert_eq!(names_alike(given, names.map(str::to_owned).into()), meant, "{given}");
        }
    }

    #[test]
    fn an_address_gives_the_name_within_it() {
        for (address, name) in [
            ("https://huggingface.co/a/b", "a/b"),
            ("https://huggingface.co/a/b/tree/main", "a/b"),
            ("https://huggingface.co/a/b/resolve/main/b-Q5_K_S.gguf?download=true", "a/b:Q5_K_S"),
            ("hf.co/a/b:Q8_0", "a/b:Q8_0"),
        ] {
            assert_eq!(within_address(address).as_deref(), Some(name));
        }
        assert_eq!(within_address("a/b"), None);
    }
}

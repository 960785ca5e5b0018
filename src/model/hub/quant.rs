//! Finds the GGUF file that `owner/name:QUANT` stands for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::cache::{Cache, is_intact};
use super::client::RemoteFile;
use super::repository::Repository;
use super::support::check_supported;
use crate::model::folder::Folder;
use crate::model::gguf::{Gguf, Header, shards_of};

/// How much of a file is fetched to find the end of its header. A large vocabulary takes about 10 MB.
const PEEKED_BYTES: [u64; 4] = [1 << 20, 4 << 20, 16 << 20, 64 << 20];

/// The latest commit of which the cache has all the file's shards, and their names.
pub fn cached(cache: &Cache, quant: &str) -> Option<(String, Vec<String>)> {
    cache.commits().into_iter().find_map(|commit| {
        let snapshot = cache.snapshot(&commit);
        let list = |folder: &Path| {
            Vec::from_iter(folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()))
        };
        // Large repositories keep each quantization in a folder of its own.
        let paths = list(&snapshot).into_iter().flat_map(|path| [list(&path), vec![path]].concat());
        let names = paths.filter_map(|path| Some(path.strip_prefix(&snapshot).ok()?.to_str()?.to_owned()));
        let shards = choose(&Vec::from_iter(names), quant)?;
        shards.iter().all(|shard| snapshot.join(shard).is_file()).then_some((commit, shards))
    })
}

/// Of a cached model that cannot be opened, the shards that must be downloaded again.
pub fn damaged(snapshot: &Path, shards: &[String]) -> Vec<String> {
    let is_sound = |path: PathBuf| is_intact(&path).unwrap_or_else(|| Header::read(&path).is_ok());
    shards.iter().filter(|shard| !is_sound(snapshot.join(shard))).cloned().collect()
}

/// Gives the path of the first shard.
pub fn download(repository: &Repository, quant: &str) -> Result<PathBuf> {
    let mut names = repository.list()?;
    names.retain(|path| is_model(path) && !path.split('/').any(|name| ["", ".", ".."].contains(&name)));
    let names = choose(&names, quant).with_context(|| match names.is_empty() {
        true => format!("it has no GGUF files; drop :{quant}, or choose a repository that has"),
        false => format!("it has no file for {quant}; its files are {}", names.join(", ")),
    })?;
    // All shards come from the commit of the first, even if the model is updated meanwhile.
    let mut shards = vec![repository.describe(None, &names[0])?];
    let commit = shards[0].commit.clone();
    for name in &names[1..] {
        shards.push(repository.describe(Some(&commit), name)?);
    }
    ensure_supported(repository, &shards)?;
    shards.iter().try_for_each(|shard| repository.download(shard))?;
    repository.cache.set_main_commit(&commit).context("cannot write to the cache")?;
    Ok(repository.cache.snapshot(&commit).join(&names[0]))
}

/// Refuses a model from its headers alone, by the checks that loading it would make.
fn ensure_supported(repository: &Repository, shards: &[RemoteFile]) -> Result<()> {
    let headers: Result<Option<Vec<_>>> = shards.iter().map(|shard| peek_header(repository, shard)).collect();
    // A header that makes no sense may have been damaged on its way, which the download's hash will tell.
    let Some(headers) = headers? else { return Ok(()) };
    let gguf = Gguf::of_headers(headers)?;
    check_supported(&Folder::with_gguf(&shards[0].name, gguf))
}

fn peek_header(repository: &Repository, shard: &RemoteFile) -> Result<Option<Header>> {
    let (Some(size), Ok(file)) = (shard.size, tempfile::tempfile().map(Arc::new)) else { return Ok(None) };
    for len in PEEKED_BYTES {
        repository.peek(shard, &file, len.min(size))?;
        if let Some(header) = Header::of_start(&file).map_err(|error| anyhow!("{} {error:#}", shard.name))? {
            return Ok(Some(header));
        }
    }
    Ok(None)
}

/// Image projectors are published in GGUF beside the models.
pub fn is_model(path: &str) -> bool {
    path.ends_with(".gguf") && !path.rsplit('/').next().is_some_and(|name| name.contains("mmproj"))
}

/// Whether the file's name has `quant` as a whole word.
pub fn has_word(path: &str, quant: &str) -> bool {
    let (name, quant) = (path.rsplit('/').next().unwrap_or_default().to_lowercase(), quant.to_lowercase());
    let mut edges =
        name.match_indices(&quant).map(|(start, _)| (&name[..start], &name[start + quant.len()..]));
    edges.any(|(before, after)| !before.ends_with(char::is_alphanumeric) && after.starts_with(['.', '-']))
}

/// The shards of the file whose name has `quant`. Of several, the plainest name wins.
fn choose(paths: &[String], quant: &str) -> Option<Vec<String>> {
    let matching = paths.iter().filter(|path| is_model(path) && has_word(path, quant));
    matching.min_by_key(|&path| (path.len(), path)).map(|path| shards(path))
}

fn shards(path: &str) -> Vec<String> {
    shards_of(path).unwrap_or_else(|| vec![path.to_owned()])
}

/// A short `quant` that chooses this file, or its first shard, among `paths`.
pub fn name_of(path: &str, paths: &[String]) -> String {
    let name = path.rsplit('/').next().unwrap_or_default().trim_end_matches(".gguf");
    let stem = if shards_of(path).is_some() { name.rsplitn(4, '-').last().unwrap_or(name) } else { name };
    let starts = stem.rmatch_indices(['-', '.']).map(|(index, _)| index + 1).chain([0]);
    let endings = starts.map(|start| &stem[start..]);
    let types = stem.rsplit(['-', '.']).filter(|word| is_type(word));
    let own = Some(shards(path));
    let mut candidates = types.chain(endings).filter(|quant| quant.starts_with(char::is_alphanumeric));
    candidates.find(|quant| choose(paths, quant) == own).unwrap_or(stem).to_owned()
}

/// Such as `Q4_K_M`, `IQ4_XS` or `BF16`.
fn is_type(word: &str) -> bool {
    let letters = word.split_once(|c: char| c.is_ascii_digit()).map(|(letters, _)| letters.to_lowercase());
    letters.is_some_and(|letters| ["q", "iq", "tq", "f", "bf", "fp", "mxfp"].contains(&letters.as_str()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_quantization_is_matched_as_a_whole_word_in_any_case() {
        let paths = [
            "m-bf16.gguf",
            "m.Q4_K_M.gguf",
            "m-UD-Q4_K_M.gguf",
            "mmproj-f16.gguf",
            "m-IQ4_0.gguf",
            "Q8_0/m-Q8_0-00002-of-00002.gguf",
        ];
        let choose = |quant| super::choose(&paths.map(str::to_owned), quant).map(|shards| shards.join(" "));
        assert_eq!(choose("q4_k_m").unwrap(), "m.Q4_K_M.gguf");
        assert_eq!(choose("BF16").unwrap(), "m-bf16.gguf");
        assert_eq!(
            choose("Q8_0").unwrap(),
            "Q8_0/m-Q8_0-00001-of-00002.gguf Q8_0/m-Q8_0-00002-of-00002.gguf"
        );
        assert_eq!(["F16", "Q4_K", "Q4_0"].map(choose), [None, None, None]);
    }

    #[test]
    fn each_file_has_a_name_that_chooses_it() {
        let (paths, names): (Vec<_>, Vec<_>) = [
            ("m-1.5B.Q4_K_M.gguf", "Q4_K_M"),
            ("m-1.5B-UD-Q4_K_M.gguf", "UD-Q4_K_M"),
            ("m-iq4_xs-imat.gguf", "iq4_xs"),
            ("Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0"),
            ("Q8_0/m-Q8_0-00002-of-00002.gguf", "Q8_0"),
            ("model.gguf", "model"),
            ("模型-f16.gguf", "f16"),
        ]
        .map(|(path, name)| (path.to_owned(), name))
        .into_iter()
        .unzip();
        assert_eq!(Vec::from_iter(paths.iter().map(|path| super::name_of(path, &paths))), names);
    }
}

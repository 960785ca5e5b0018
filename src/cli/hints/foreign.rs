//! The flags and commands that people bring from llama.cpp, vLLM and Ollama.

use Advice::{Note, Use};

#[derive(Clone, Copy)]
pub enum Advice {
    /// Our name for the same thing. Of `A or B`, the one that the command has.
    Use(&'static str),
    /// `COMMAND` stands for the one that was given.
    Note(&'static str),
}

/// Each row's spellings are parted by spaces.
type Table = &'static [(&'static str, Advice)];

pub fn advice_on(table: Table, given: &str) -> Option<Advice> {
    table.iter().find(|(theirs, _)| theirs.split(' ').any(|name| name == given)).map(|&(_, advice)| advice)
}

#[rustfmt::skip]
pub const FLAGS: Table = &[
    // The model.
    ("-m --model --model-path --model-id -hf -hfr --hf-repo", Note("give the model with no flag: 'sconce COMMAND MODEL'")),
    ("-hff --hf-file", Note("put the file's quantization after the model: 'sconce COMMAND owner/name:Q4_K_M'")),
    ("-hft --hf-token", Note("set HF_TOKEN in the environment")),
    ("--download-dir --cache-dir", Note("set HF_HUB_CACHE in the environment")),
    ("--offline", Note("set HF_HUB_OFFLINE=1 in the environment")),
    ("--revision --tokenizer", Note("put the files that you want in a folder, and give that as the model")),
    ("-a --alias", Use("--served-model-name")),
    ("-q --quantization", Use("--quantize")),
    ("--dtype", Note("weights keep the type that they are stored in, unless you give --quantize")),
    ("-mm --mmproj", Note("image projectors in GGUF are not read; give the model's safetensors version")),
    ("--lora --lora-scaled --enable-lora --lora-modules", Note("adapters are not supported; merge yours into the model")),
    ("--chat-template-file", Use("--chat-template")),
    ("--rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --hf-overrides", Note("change that in the model's config.json")),
    // Memory and devices.
    ("-c --ctx-size --ctx --n-ctx --num-ctx --context --context-size --context-length --max-seq-len", Use("--max-model-len")),
    ("-np --parallel --num-parallel", Use("--max-num-seqs")),
    ("-b --batch-size -ub --ubatch-size --num-batch", Use("--max-num-batched-tokens")),
    ("-t -tb --threads-batch --n-threads --num-thread", Use("--threads")),
    ("-ctk -ctv --cache-type-k --cache-type-v", Use("--kv-cache-dtype")),
    ("--kv-cache-memory-bytes --num-gpu-blocks-override -cram --cache-ram", Use("--kv-cache-size")),
    ("--slot-save-path --prompt-cache", Use("--disk-cache")),
    ("-ngl --n-gpu-layers --gpu-layers --num-gpu -mg --main-gpu -dev --cpu-offload-gb -ot --override-tensor -cmoe --cpu-moe -ncmoe --n-cpu-moe",
        Note("a model runs whole on one device, which --device chooses")),
    ("-tp --tensor-parallel-size -pp --pipeline-parallel-size -dp --data-parallel-size -ts --tensor-split -sm --split-mode",
        Note("a model runs on one device; for more, start a replica on each, behind a router")),
    ("-md --model-draft --spec-draft-model -hfd --hf-repo-draft --speculative-model --speculative-config", Use("--draft-model")),
    // Several models.
    ("--models-dir", Use("--all-models")),
    ("--models-max", Use("--memory-budget")),
    ("--models-preset", Use("--config")),
    ("--keepalive --sleep-idle-seconds", Use("--keep-alive")),
    // What needs no flag.
    ("--jinja -fa --flash-attn -cb --cont-batching --metrics --cache-reuse --enable-prefix-caching --enable-chunked-prefill \
        --enable-auto-tool-choice --enable-prompt-embeds -cnv --conversation -i --interactive",
        Note("leave it out: that is always on")),
    ("--reasoning-parser --reasoning-format --enable-reasoning --embedding --embeddings --reranking --rerank --pooling --task \
        --runner --load-format --tokenizer-mode",
        Note("leave it out: the model's own files decide that")),
    ("--trust-remote-code --enforce-eager --mlock --no-mmap --no-warmup --numa --swap-space --block-size --no-context-shift \
        --guided-decoding-backend --disable-log-requests --disable-log-stats --nowordwrap",
        Note("leave it out: nothing here needs it")),
    // The server.
    ("--listen --bind", Use("--host")),
    ("--host --port --base-url --url", Use("--url or --base-url")),
    ("--origins", Use("--allowed-origins")),
    ("--ssl-key-file --ssl-cert-file --ssl-keyfile --ssl-certfile", Note("the server speaks plain HTTP; put a proxy before it for TLS")),
    ("-v --verbose -lv --log-level --verbosity --uvicorn-log-level", Note("for a fuller log, set RUST_LOG=sconce=debug in the environment")),
    ("--limit-mm-per-prompt", Use("--max-images")),
    // Decoding.
    ("--temp", Use("--temperature")),
    ("-n --n-predict --predict --num-predict --max-new-tokens", Use("--max-tokens")),
    ("-s", Use("--seed")),
    ("--repeat-penalty", Use("--repetition-penalty")),
    ("--typical", Use("--typical-p")),
    ("--top-nsigma", Use("--top-n-sigma")),
    ("--dry-sequence-breaker", Use("--dry-sequence-breakers")),
    ("-r --reverse-prompt", Use("--stop")),
    ("-sys --system-prompt", Use("--system")),
    ("-no-cnv --no-conversation", Use("--raw")),
    ("--file", Note("send the file to standard input: 'sconce run MODEL < FILE'")),
    ("--grammar-file", Use("--grammar")),
    ("-j --json-schema -jf --json-schema-file --format", Note("for JSON, give 'sconce run' a schema with --schema FILE")),
    ("--reasoning-budget", Use("--thinking-budget")),
    ("--reasoning-budget-message", Use("--thinking-budget-message")),
    ("--think --hidethinking", Note("reasoning goes to standard error, and only the answer to standard output")),
    ("--mirostat --mirostat-lr --mirostat-ent --dynatemp-range --dynatemp-exp --repeat-last-n --samplers",
        Note("there is no such control; 'sconce run --help' lists those that there are")),
    ("-f --force", Use("--yes")),
];

#[rustfmt::skip]
pub const COMMANDS: Table = &[
    ("start server", Use("serve")),
    ("chat complete generate cli", Use("run")),
    ("download get fetch install", Use("pull")),
    ("models tags show", Use("list")),
    ("remove delete", Use("rm")),
    ("ps", Note("a running server lists its loaded models at /api/ps")),
    ("stop", Note("a server unloads idle models as --keep-alive says, and Ctrl-C or SIGTERM stops it")),
    ("create cp push", Note("there are no Modelfiles; give 'sconce serve' a folder or a GGUF file, and its settings in a file for --config")),
];

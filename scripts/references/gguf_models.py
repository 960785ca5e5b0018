"""Write tiny random models as GGUF files, and record their logits, in tests/fixtures/gguf/.

Run with torch, transformers, sentencepiece and gguf installed, and llama.cpp's programs on the PATH:
python scripts/references/gguf_models.py [NAME...]

The files are written by llama.cpp's gguf package and llama-quantize. The logits are Transformers', and
llama-server must agree with them, which shows that a file follows the format's conventions.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import gguf
import torch
from fixture_io import FIXTURES, Json, rounded, write_json
from gguf_tokenizers import add_keys, sentence_piece_keys
from tiny_checkpoints import MULTIPLIERS, VOCAB, WIDE_VOCAB, Checkpoint, config
from tiny_models import LENGTH, POSITIONS, Weights, logits, random_weights, save
from transformers import AutoConfig, AutoModelForCausalLM

FOLDER = FIXTURES / "gguf"
INTERLEAVED = ["llama", "granite", "smollm3"]
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {"type": "longrope", "short_factor": [1.0, 1.1, 1.2], "long_factor": [1.0, 2.0, 4.0]}
ORIGINAL = {"original_max_position_embeddings": 32}
SMALL = {"dtype": "float16", "rope_theta": 500.0, "intermediate_size": 16, "num_hidden_layers": 1}
TYPES = {"token_embd": "q5_0", "attn_q": "q4_k", "attn_k": "q8_0", "attn_v": "q6_k", "attn_output": "q5_k"}
TYPES |= {"ffn_gate": "q4_0", "ffn_up": "q3_k", "ffn_down": "q4_k"}


def small(family: str, **keys: Any) -> Json:
    return config(family, **SMALL | keys)


MODELS = {
    "llama3": (
        "llama",
        small("Llama", head_dim=16, rope_scaling=LLAMA3 | ORIGINAL, tie_word_embeddings=False),
    ),
    "mixtral": ("llama", small("Mixtral", **EXPERTS)),
    "qwen2": ("qwen2", small("Qwen2", rope_scaling={"type": "yarn", "factor": 4.0} | ORIGINAL)),
    "qwen3": ("qwen3", small("Qwen3", head_dim=16)),
    "qwen3moe": (
        "qwen3moe",
        small("Qwen3Moe", model_type="qwen3_moe", moe_intermediate_size=8, norm_topk_prob=True, **EXPERTS),
    ),
    "granite": ("granite", small("Granite", **MULTIPLIERS)),
    "smollm3": ("smollm3", small("SmolLM3", num_hidden_layers=4, pad_token_id=0)),
    "phi3": (
        "phi3",
        small("Phi3", partial_rotary_factor=0.75, rope_scaling=LONGROPE, pad_token_id=0, **ORIGINAL),
    ),
    "gemma3": (
        "gemma3",
        small(
            "Gemma3",
            model_type="gemma3_text",
            num_hidden_layers=6,
            num_attention_heads=2,
            num_key_value_heads=1,
            head_dim=8,
            query_pre_attn_scalar=8,
            sliding_window=20,
            final_logit_softcapping=5.0,
            rope_scaling={"rope_type": "linear", "factor": 8.0},
        ),
    ),
    "quantized": ("llama", small("Llama", vocab_size=WIDE_VOCAB, hidden_size=256, intermediate_size=256)),
}


def interleave(weight: Any, heads: int) -> Any:
    return weight.reshape(heads, 2, -1, *weight.shape[1:]).swapaxes(1, 2).reshape(weight.shape)


def converted(architecture: str, keys: Json, weights: Weights) -> dict[str, Any]:
    """Each tensor under its GGUF name, with the changes that llama.cpp expects."""
    number = next(number for number, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, keys["num_hidden_layers"])
    tensors: dict[str, Any] = {}
    for name, weight in weights.items():
        heads = {"q_proj": keys["num_attention_heads"], "k_proj": keys["num_key_value_heads"]}
        if architecture in INTERLEAVED and (count := heads.get(name.split(".")[-2])):
            weight = interleave(weight, count)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            weight = weight.float() + 1
        if ".experts.0." in name:
            experts = range(keys["num_local_experts"])
            weight = torch.stack([weights[name.replace(".experts.0.", f".experts.{n}.")] for n in experts])
            name = name.replace(".experts.0.", ".experts.").replace("block_sparse_moe.e", "feed_forward.e")
            name = name.replace("model.", "") if "feed_forward" in name else name
        elif ".experts." in name:
            continue
        name = names.get_name(name, try_suffixes=[".weight", ".bias"])
        tensors[name] = weight.float() if weight.dim() == 1 or "gate_inp" in name else weight
    return tensors


def add_rope(writer: Any, keys: Json, head_size: int) -> None:
    scaling = keys.get("rope_scaling") or {}
    kind = scaling.get("rope_type", scaling.get("type"))
    writer.add_rope_freq_base(keys["rope_theta"])
    writer.add_rope_dimension_count(int(head_size * keys.get("partial_rotary_factor", 1)))
    if kind in ["yarn", "longrope"]:
        writer.add_rope_scaling_orig_ctx_len(ORIGINAL["original_max_position_embeddings"])
    if kind in ["yarn", "linear"]:
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(scaling["factor"])
    elif kind:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(json.dumps(keys))))
        rotary = model.model.rotary_emb
        if kind == "llama3":
            plain = keys["rope_theta"] ** -(torch.arange(0, head_size, 2) / head_size)
            writer.add_tensor("rope_freqs.weight", (plain / rotary.inv_freq).float().numpy())
            return
        writer.add_rope_scaling_attn_factors(rotary.attention_scaling)
        for length in ["long", "short"]:
            writer.add_tensor(
                f"rope_factors_{length}.weight", torch.tensor(scaling[f"{length}_factor"]).numpy()
            )


def add_vocabulary(writer: Any, size: int) -> None:
    add_keys(writer, {k: v[:size] if isinstance(v, list) else v for k, v in sentence_piece_keys().items()})


def write(path: Path, architecture: str, keys: Json, weights: Weights) -> None:
    writer = gguf.GGUFWriter(path, architecture)
    head_size = keys.get("head_dim", keys["hidden_size"] // keys["num_attention_heads"])
    setters = {
        "max_position_embeddings": [writer.add_context_length],
        "hidden_size": [writer.add_embedding_length],
        "intermediate_size": [writer.add_feed_forward_length],
        "num_hidden_layers": [writer.add_block_count],
        "num_attention_heads": [writer.add_head_count],
        "num_key_value_heads": [writer.add_head_count_kv],
        "head_dim": [writer.add_key_length, writer.add_value_length],
        "rms_norm_eps": [writer.add_layer_norm_rms_eps],
        "sliding_window": [writer.add_sliding_window],
        "num_local_experts": [writer.add_expert_count],
        "num_experts_per_tok": [writer.add_expert_used_count],
        "moe_intermediate_size": [writer.add_expert_feed_forward_length],
        "embedding_multiplier": [writer.add_embedding_scale],
        "attention_multiplier": [writer.add_attention_scale],
        "residual_multiplier": [writer.add_residual_scale],
        "logits_scaling": [writer.add_logit_scale],
        "final_logit_softcapping": [writer.add_final_logit_softcapping],
    }
    for key in setters:
        for setter in setters[key] if key in keys else []:
            setter(keys[key])
    add_rope(writer, keys, head_size)
    add_vocabulary(writer, keys["vocab_size"])
    for name, tensor in converted(architecture, keys, weights).items():
        writer.add_tensor(name, tensor.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(path: Path, keys: Json, weights: Weights) -> Weights:
    """Gives nearly every matrix a type of its own, and returns the weights that the file then stands for."""
    types = [f"--tensor-type={name}={kind}".split("=", 1) for name, kind in TYPES.items()]
    source = path.rename(path.with_suffix(".source"))
    options = [*sum(types[1:], []), "--token-embedding-type", TYPES["token_embd"]]
    subprocess.run(["llama-quantize", *options, source, path, "Q4_K_M"], check=True, capture_output=True)
    source.unlink()
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    assert {tensor.tensor_type.name.lower() for tensor in stored.values()} == {*TYPES.values(), "f32"}
    result = {}
    for name, weight in weights.items():
        # Converting the rows' own numbers shows where each has gone.
        numbers = torch.arange(len(weight))
        [(own_name, order)] = converted("llama", keys, {name: numbers}).items()
        values = gguf.dequantize(stored[own_name].data, stored[own_name].tensor_type)
        result[name] = torch.tensor(values)[order.argsort()]
    return result


def ask_llama_cpp(path: Path, flags: list[str], requests: list[tuple[str, Json]]) -> list[Any]:
    """The replies of llama-server to requests, each a route and a body."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "-m", str(path), "--port", str(port), "-np", "1", "-t", "1", *flags]

    def ask(route: str, body: Json) -> Any:
        return json.load(urllib.request.urlopen(f"http://127.0.0.1:{port}{route}", json.dumps(body).encode()))

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                try:
                    return [ask(*request) for request in requests]
                except OSError as error:
                    if getattr(error, "code", 503) != 503:
                        raise
                    time.sleep(0.1)
            raise RuntimeError(f"llama-server does not load {path}")
        finally:
            server.kill()


def llama_cpp_logprobs(path: Path, tokens: list[int]) -> dict[int, float]:
    """Of the token after these."""
    body = {"prompt": tokens, "n_predict": 1, "n_probs": WIDE_VOCAB, "logit_bias": [[1, 100]]}
    [reply] = ask_llama_cpp(path, ["-c", "128"], [("/completion", body)])
    return {entry["id"]: entry["logprob"] for entry in reply["completion_probabilities"][0]["top_logprobs"]}


def record_logits(path: Path, checkpoint: Checkpoint, weights: Weights, is_quantized: bool) -> None:
    """Transformers', beside the file, once llama.cpp has agreed with them."""
    tokens = torch.randint(VOCAB, (LENGTH,), generator=torch.Generator().manual_seed(1))
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder), checkpoint.config, weights, checkpoint)
        expected = logits(Path(folder), tokens)
    theirs = llama_cpp_logprobs(path, tokens.tolist())
    gaps = torch.tensor([theirs[token] for token in range(VOCAB)]) - expected[-1]
    difference = (gaps - gaps.mean()).abs().max()
    print(f"{path.stem}: llama.cpp differs by {difference:.3f}")
    assert difference < (0.25 if is_quantized else 0.05)
    rows = [rounded(row) for row in expected.tolist()]
    reference = {"tokens": tokens.tolist(), "positions": POSITIONS, "logits": rows, "without": []}
    write_json(path.with_suffix(".json"), reference)


def record(name: str, architecture: str, keys: Json) -> None:
    path, checkpoint = FOLDER / f"{name}.gguf", Checkpoint(name, keys)
    weights = random_weights(checkpoint)
    write(path, architecture, keys, weights)
    if name == "quantized":
        weights = quantize(path, keys, weights)
    record_logits(path, checkpoint, weights, is_quantized=name == "quantized")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:] or MODELS:
        record(name, *MODELS[name])

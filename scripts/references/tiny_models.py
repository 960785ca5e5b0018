"""Build tiny random checkpoints, and record their logits, in tests/fixtures/tiny/.

Run with torch and transformers installed: python scripts/references/tiny_models.py

Each "without" entry of a reference.json switches off one feature of its checkpoint. The script checks
that doing so moves the logits far more than rounding does, so a test's tolerance can lie between.
"""

import json
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from fixture_io import FIXTURES, Json, rounded, write_json
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils import logging

VOCAB = 96
HIDDEN = 32
LENGTH = 80
POSITIONS = [0, 1, 15, 19, 20, 31, 32, 47, 63, 64, 79]
LOGIT_STD = 2.0
MIN_FEATURE_EFFECT = 1.0
MAX_ROUNDING_EFFECT = 0.12
EMBEDDING = "model.embed_tokens.weight"

Weights = dict[str, Any]


@dataclass
class Checkpoint:
    name: str
    config: Json
    without: list[Json] = field(default_factory=list)
    sharded: bool = False
    store_tied_head: bool = False


def config(family: str, **keys: Any) -> Json:
    return {
        "architectures": [f"{family}ForCausalLM"],
        "model_type": family.lower(),
        "vocab_size": VOCAB,
        "hidden_size": HIDDEN,
        "intermediate_size": 40,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "hidden_act": "silu",
        "max_position_embeddings": 128,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "dtype" if "rope_parameters" in keys else "torch_dtype": keys.pop("dtype", "bfloat16"),
        **keys,
    }


def off(feature: str, zero: tuple[str, ...] = (), ones: tuple[str, ...] = (), **keys: Any) -> Json:
    return {"feature": feature, "config": keys, "zero": list(zero), "ones": list(ones)}


def rope(rope_type: str = "default", **keys: Any) -> Json:
    return {"rope_type": rope_type, "rope_theta": 500.0, **keys}


def scaled(name: str, **keys: Any) -> Checkpoint:
    """A Llama with RoPE scaling, and heads wide enough to have frequencies in every band."""
    unscaled: Json = {"rope_parameters": rope()} if "rope_parameters" in keys else {"rope_scaling": None}
    return Checkpoint(f"rope-{name}", config("Llama", head_dim=16, **keys), [off("scaling", **unscaled)])


ORIGINAL_32 = {"original_max_position_embeddings": 32}
QKV_BIAS = ("q_proj.bias", "k_proj.bias", "v_proj.bias")
MULTIPLIERS = {
    "embedding_multiplier": 6,
    "attention_multiplier": 0.125,
    "residual_multiplier": 0.4,
    "logits_scaling": 4,
}

CHECKPOINTS = [
    Checkpoint("llama", config("Llama", rope_theta=500, rope_scaling=None), [off("theta", rope_theta=10000)]),
    Checkpoint(
        "llama-bias-sharded",
        config(
            "Llama",
            dtype="float32",
            attention_bias=True,
            mlp_bias=True,
            tie_word_embeddings=False,
            rope_parameters=rope(),
        ),
        [
            off("qkv bias", zero=QKV_BIAS),
            off("output bias", zero=("o_proj.bias",)),
            off("mlp bias", zero=("gate_proj.bias", "up_proj.bias", "down_proj.bias")),
        ],
        sharded=True,
    ),
    Checkpoint(
        "llama-head-dim",
        config("Llama", dtype="float16", head_dim=24, rope_parameters=rope()),
        [off("theta", rope_parameters=rope(rope_theta=10000.0))],
        store_tied_head=True,
    ),
    scaled(
        "llama3",
        rope_theta=500.0,
        rope_scaling={
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            **ORIGINAL_32,
        },
    ),
    scaled("linear", rope_theta=500.0, rope_scaling={"type": "linear", "factor": 4.0}),
    scaled("yarn", rope_parameters=rope("yarn", factor=4.0, **ORIGINAL_32)),
    scaled(
        "dynamic",
        max_position_embeddings=32,
        rope_theta=500.0,
        rope_scaling={"rope_type": "dynamic", "factor": 4.0},
    ),
    scaled(
        "longrope",
        rope_parameters=rope(
            "longrope",
            short_factor=[1.0, 1.0, 1.05, 1.1, 1.15, 1.2, 1.25, 1.3],
            long_factor=[1.0, 1.25, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0],
            **ORIGINAL_32,
        ),
    ),
    Checkpoint(
        "mistral",
        config("Mistral", sliding_window=20, tie_word_embeddings=False, rope_theta=500.0),
        [off("sliding window", sliding_window=None)],
    ),
    Checkpoint(
        "qwen2",
        config("Qwen2", use_sliding_window=True, sliding_window=20, max_window_layers=1, rope_theta=500.0),
        [
            off("qkv bias", zero=QKV_BIAS),
            off("sliding window", use_sliding_window=False),
            off("full first layer", max_window_layers=0),
        ],
    ),
    Checkpoint(
        "qwen3",
        config(
            "Qwen3",
            head_dim=16,
            use_sliding_window=True,
            sliding_window=20,
            layer_types=["sliding_attention", "full_attention"],
            rope_parameters=rope(),
        ),
        [
            off("q norm weights", ones=("q_norm.weight",)),
            off("k norm weights", ones=("k_norm.weight",)),
            off("sliding window", layer_types=["full_attention"] * 2),
        ],
    ),
    Checkpoint(
        "granite",
        config("Granite", rope_theta=500.0, **MULTIPLIERS),
        [
            off("embedding multiplier", embedding_multiplier=1.0),
            off("attention multiplier", attention_multiplier=round(8**-0.5, 4)),  # Llama's scale
            off("residual multiplier", residual_multiplier=1.0),
            off("logits scaling", logits_scaling=1.0),
        ],
    ),
    Checkpoint(
        "granite-hybrid-nope",
        config(
            "GraniteMoeHybrid",
            layer_types=["attention"] * 2,
            num_local_experts=0,
            num_experts_per_tok=0,
            shared_intermediate_size=48,
            mamba_n_heads=4,
            position_embedding_type="nope",
            rope_theta=500.0,
            rope_scaling=None,
            **MULTIPLIERS,
        ),
        [off("nope", position_embedding_type="rope")],
    ),
]


def save(folder: Path, keys: Json, weights: Weights, sharded: bool = False) -> None:
    (folder / "config.json").write_text(json.dumps(keys, indent=2) + "\n")
    if not sharded:
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
        return
    files = {
        name: f"model-{1 + 2 * i // len(weights):05}-of-00002.safetensors" for i, name in enumerate(weights)
    }
    for file in set(files.values()):
        save_file({k: v for k, v in weights.items() if files[k] == file}, folder / file, {"format": "pt"})
    index = {"metadata": {"total_size": sum(w.nbytes for w in weights.values())}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n")


def random_weights(checkpoint: Checkpoint) -> Weights:
    """Sized so that attention is selective and every layer matters, whatever the multipliers."""
    keys = checkpoint.config
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(json.dumps(keys))))
    dtype = getattr(torch, keys.get("dtype") or keys["torch_dtype"])
    attention = model.model.layers[0].self_attn
    score_gain = (1.5 / (attention.scaling * attention.head_dim**0.5)) ** 0.5
    generator = torch.Generator().manual_seed(0)
    weights = {}
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if name == EMBEDDING:
            weight = noise * 0.5 / keys.get("embedding_multiplier", 1)
        elif name.endswith("norm.weight"):
            weight = 1 + 0.3 * noise
        elif name.endswith("bias"):
            weight = 0.3 * noise
        else:
            weight = noise / parameter.shape[1] ** 0.5
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight *= score_gain
        if name.endswith(("o_proj.weight", "down_proj.weight", "output_linear.weight")):
            weight /= keys.get("residual_multiplier", 1)
        weights[name] = weight
    head = weights.get("lm_head.weight", weights[EMBEDDING])
    weights["model.norm.weight"] *= LOGIT_STD * keys.get("logits_scaling", 1) / (head.std() * HIDDEN**0.5)
    if checkpoint.store_tied_head:
        weights["lm_head.weight"] = head.clone()
    return {name: weight.to(dtype) for name, weight in weights.items()}


def logits(folder: Path, tokens: Any, round_inputs: bool = False) -> Any:
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    for module in model.modules():
        if round_inputs and isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16().float())
    return model(tokens[None], use_cache=False).logits[0, POSITIONS]


def logits_without(entry: Json, keys: Json, weights: Weights, tokens: Any) -> Any:
    keys = {k: v for k, v in (keys | entry["config"]).items() if v is not None or k not in entry["config"]}
    weights = dict(weights)
    for kind, fill in [("zero", torch.zeros_like), ("ones", torch.ones_like)]:
        weights |= {name: fill(w) for name, w in weights.items() if name.endswith(tuple(entry[kind]))}
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder), keys, weights)
        return logits(Path(folder), tokens)


def record(checkpoint: Checkpoint) -> None:
    folder = FIXTURES / "tiny" / checkpoint.name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    weights = random_weights(checkpoint)
    save(folder, checkpoint.config, weights, checkpoint.sharded)
    tokens = torch.randint(VOCAB, (LENGTH,), generator=torch.Generator().manual_seed(1))
    expected = logits(folder, tokens)
    rounding = (logits(folder, tokens, round_inputs=True) - expected).abs().max()
    print(f"{checkpoint.name}: std {expected.std():.2f}, bf16 inputs move logits by {rounding:.3f}")
    assert rounding < MAX_ROUNDING_EFFECT
    for entry in checkpoint.without:
        effect = (logits_without(entry, checkpoint.config, weights, tokens) - expected).abs().max()
        print(f"  without {entry['feature']}: {effect:.2f}")
        assert effect > MIN_FEATURE_EFFECT
    reference = {
        "tokens": tokens.tolist(),
        "positions": POSITIONS,
        "logits": [rounded(row) for row in expected.tolist()],
        "without": checkpoint.without,
    }
    write_json(folder / "reference.json", reference)


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    logging.disable_progress_bar()
    for checkpoint in CHECKPOINTS:
        record(checkpoint)


if __name__ == "__main__":
    main()

"""Writes a Llama with random weights. Imported by the GPU scripts; not run by itself."""

import json
import math
import random
import re
import struct
import sys
from pathlib import Path

SHAPE = "layers=16,hidden=2048,mlp=8192,heads=32,kv_heads=8,vocab=128256"


def tensor_shapes(shape: dict[str, int]) -> dict[str, list[int]]:
    hidden, mlp = shape["hidden"], shape["mlp"]
    keys = hidden // shape["heads"] * shape["kv_heads"]
    layer = {
        "input_layernorm": [hidden],
        "post_attention_layernorm": [hidden],
        "mlp.down_proj": [hidden, mlp],
    }
    layer |= {f"mlp.{name}_proj": [mlp, hidden] for name in ["gate", "up"]}
    layer |= {f"self_attn.{name}_proj": [keys if name in "kv" else hidden, hidden] for name in "qkvo"}
    shapes = {"embed_tokens": [shape["vocab"], hidden], "norm": [hidden]}
    shapes |= {
        f"layers.{index}.{name}": dims for index in range(shape["layers"]) for name, dims in layer.items()
    }
    return {f"model.{name}.weight": dims for name, dims in shapes.items()}


def write_weights(path: Path, shape: dict[str, int]) -> None:
    """In bf16. Each matrix is cut from one run of noise, whose length no width divides."""
    rng = random.Random(0)
    noise = b"".join(struct.pack("<f", rng.gauss(0, shape["hidden"] ** -0.5))[2:] for _ in range(1_000_003))
    header, end = {}, 0
    for name, dims in tensor_shapes(shape).items():
        start, end = end, end + 2 * math.prod(dims)
        header[name] = {"dtype": "BF16", "shape": dims, "data_offsets": [start, end]}
    with path.open("wb") as file:
        encoded = json.dumps(header).encode()
        file.write(struct.pack("<Q", len(encoded)) + encoded)
        for dims in tensor_shapes(shape).values():
            left, turn = 2 * math.prod(dims), 2 * rng.randrange(len(noise) // 2)
            source = noise[turn:] + noise[:turn] if len(dims) == 2 else struct.pack("<f", 1)[2:] * dims[0]
            while left:
                left -= file.write(source[:left])


def write_tokenizer(folder: Path, tokens: list[str]) -> None:
    decoders = [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}]
    vocabulary = {token: id for id, token in enumerate(tokens)}
    tokenizer = {
        "model": {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": []},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def write_random_model(folder: Path, description: str) -> None:
    """A Llama whose tokens are the bytes, and then words that only it writes."""
    shape = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", f"{SHAPE},{description}")}
    if len(shape) > SHAPE.count("="):
        sys.exit(f"error: --shape takes the keys of {SHAPE}")
    config = {
        "model_type": "llama",
        "num_hidden_layers": shape["layers"],
        "hidden_size": shape["hidden"],
        "intermediate_size": shape["mlp"],
        "num_attention_heads": shape["heads"],
        "num_key_value_heads": shape["kv_heads"],
        "vocab_size": shape["vocab"],
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
    }
    tokens = [f"<0x{byte:02X}>" for byte in range(256)] + [f"▁w{n}" for n in range(256, shape["vocab"])]
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder, tokens)
    write_weights(folder / "model.safetensors", shape)

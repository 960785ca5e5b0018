"""Checks and measures Sconce on a GPU. Needs only Python's standard library; scripts/gpu-report runs it."""

import argparse
import json
import math
import random
import re
import struct
import subprocess
import sys
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from serving import serving

SHAPE = "layers=16,hidden=2048,mlp=8192,heads=32,kv_heads=8,vocab=128256"
CLIENTS = [1, 16, 128]
OUTPUT_TOKENS = 128
PROMPTS = ["The lighthouse keeper climbed the stairs, and ", "def mean(values):\n", "One, two, three. " * 40]
# bf16 keeps eight bits, so a logit of 16 is already rounded by up to 0.06.
MEAN_TOLERANCE, WORST_TOLERANCE = 0.06, 0.5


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
    }
    tokens = [f"<0x{byte:02X}>" for byte in range(256)] + [f"▁w{n}" for n in range(256, shape["vocab"])]
    decoders = [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}]
    vocabulary = {token: id for id, token in enumerate(tokens)}
    tokenizer = {
        "model": {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": []},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    write_weights(folder / "model.safetensors", shape)


def streamed_bytes(folder: Path) -> int:
    """What a step reads of the weights, in bf16: all but embeddings that are only looked up."""
    sizes: dict[str, int] = {}
    for path in folder.glob("*.safetensors"):
        with path.open("rb") as file:
            header = json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))
        sizes |= {name: 2 * math.prod(entry["shape"]) for name, entry in header.items() if "shape" in entry}
    has_head = any(name.endswith("lm_head.weight") for name in sizes)
    return sum(
        size for name, size in sizes.items() if not (has_head and name.endswith("embed_tokens.weight"))
    )


def complete(url: str, **body: Any) -> Any:
    body |= {"temperature": 0, "ignore_eos": True, "return_token_ids": True}
    with urllib.request.urlopen(f"{url}/v1/completions", json.dumps(body).encode(), timeout=600) as reply:
        return json.load(reply)["choices"][0]


def compare(url: str, cpu_url: str) -> bool:
    """The CPU scores what the device wrote in one mixed batch, with logprobs and without."""
    jobs = [{"prompt": p, "max_tokens": 24, "logprobs": logprobs} for p in PROMPTS for logprobs in [0, None]]
    with ThreadPoolExecutor(len(jobs)) as pool:
        choices = list(pool.map(lambda job: complete(url, **job), jobs))
    differences, shortfalls = [], []
    for choice in choices:
        tokens, count = choice["prompt_token_ids"] + choice["token_ids"], len(choice["token_ids"])
        scored = complete(cpu_url, prompt=tokens, max_tokens=0, echo=True, logprobs=1)["logprobs"]
        expected, tops = scored["token_logprobs"][-count:], scored["top_logprobs"][-count:]
        shortfalls += [max(top.values()) - logprob for top, logprob in zip(tops, expected, strict=True)]
        if choice["logprobs"]:
            differences += [
                abs(a - b) for a, b in zip(choice["logprobs"]["token_logprobs"], expected, strict=True)
            ]
    mean, worst = sum(differences) / len(differences), max(differences)
    print(f"logprobs against the CPU: mean difference {mean:.4f}, worst {worst:.4f}")
    print(f"greedy tokens: at worst {max(shortfalls):.4f} below the CPU's best")
    return mean < MEAN_TOLERANCE and max(worst, *shortfalls) < WORST_TOLERANCE


def measure(binary: str, url: str, steps_a_second: float | None) -> None:
    print("clients  output tokens/s  share of the bandwidth limit")
    for clients in CLIENTS:
        load = ["--concurrency", str(clients), "--input-len", "4", "--output-len", str(OUTPUT_TOKENS)]
        report = subprocess.check_output(
            [binary, "bench", "--base-url", url, "--temperature", "0", *load], text=True
        )
        line = next(line for line in report.splitlines() if line.startswith("output tokens"))
        speed = float(re.findall(r"[\d.]+", line)[1])
        share = (
            f"{speed / clients / steps_a_second:.0%} of {clients * steps_a_second:.0f}"
            if steps_a_second
            else "-"
        )
        print(f"{clients:7}  {speed:15.1f}  {share}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/gpu-report", description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, help="a model in safetensors; by default, random weights"
    )
    parser.add_argument("--shape", default="", help=f"of the random weights; any of {SHAPE}")
    parser.add_argument("--device", default="cuda", help="cuda:N, or cpu to try this script without a GPU")
    parser.add_argument("--binary", required=True, help="by default, built from this checkout")
    flags = parser.parse_args()

    selftest = subprocess.run(
        [flags.binary, "selftest", "--device", flags.device], stdout=subprocess.PIPE, text=True
    )
    print(selftest.stdout, end="", flush=True)
    if selftest.returncode:
        sys.exit("FAILED")
    bandwidth = re.search(r"bandwidth: (\d+)", selftest.stdout)
    with tempfile.TemporaryDirectory() as scratch:
        folder = flags.folder or Path(scratch)
        if not flags.folder:
            write_random_model(folder, flags.shape)
        weights = streamed_bytes(folder)
        print(f"model: {flags.folder or 'random weights'}, {weights / 1e9:.2f} GB read a step")
        options = ["--max-num-seqs", str(max(CLIENTS)), "--speculate", "off"]
        with serving(flags.binary, str(folder), "--device", flags.device, *options) as server:
            with serving(flags.binary, str(folder), "--device", "cpu") as cpu:
                agrees = compare(server.url, cpu.url)
            measure(
                flags.binary, server.url, int(bandwidth[1]) * 1e9 / weights if bandwidth and weights else None
            )
    if not agrees:
        sys.exit("FAILED: the logprobs differ by more than bf16 explains")
    print("PASSED")


if __name__ == "__main__":
    main()

"""Checks and measures Sconce on a GPU. Needs only Python's standard library; scripts/gpu-report runs it."""

import argparse
import json
import math
import re
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from random_model import SHAPE, write_random_model, write_tokenizer
from serving import serving

CLIENTS = [1, 16, 128]
OUTPUT_TOKENS = 128
PROMPTS = ["The lighthouse keeper climbed the stairs, and ", "def mean(values):\n", "One, two, three. " * 40]
# bf16 keeps eight bits, so a logit of 16 is already rounded by up to 0.06.
MEAN_TOLERANCE, WORST_TOLERANCE = 0.06, 0.5
CHECKPOINTS = Path(__file__).parent.parent / "tests/fixtures/tiny"
SERVERS_AT_ONCE = 8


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


def gaps(url: str, cpu_url: str, prompts: list[Any]) -> tuple[list[float], list[float]]:
    """The CPU scores what the device wrote in one mixed batch, with logprobs and without.

    Returns how far the logprobs differ, and how far each greedy token is below the CPU's best.
    """
    jobs = [{"prompt": p, "max_tokens": 24, "logprobs": logprobs} for p in prompts for logprobs in [0, None]]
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
    return differences, shortfalls


def compare(url: str, cpu_url: str) -> bool:
    differences, shortfalls = gaps(url, cpu_url, PROMPTS)
    mean, worst = sum(differences) / len(differences), max(differences)
    print(f"logprobs against the CPU: mean difference {mean:.4f}, worst {worst:.4f}")
    print(f"greedy tokens: at worst {max(shortfalls):.4f} below the CPU's best")
    return mean < MEAN_TOLERANCE and max(worst, *shortfalls) < WORST_TOLERANCE


def family_agrees(binary: str, device: str, checkpoint: Path) -> bool:
    """Judged by most tokens, since where two experts nearly tie, bf16 may choose the other."""
    reference = json.loads((checkpoint / "reference.json").read_text())
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(checkpoint, folder, dirs_exist_ok=True)
        write_tokenizer(Path(folder), [f"▁w{token}" for token in range(len(reference["logits"][0]))])
        options = [folder, "--kv-cache-size", "64MB", "--max-model-len", "96", "--threads", "1", "--device"]
        with serving(binary, *options, device) as server, serving(binary, *options, "cpu") as cpu:
            prompts = [reference["tokens"][:end] for end in [1, 13, 70]]
            # Each prompt is judged by itself, since each length has kernels of its own.
            found = [gaps(server.url, cpu.url, [prompt]) for prompt in prompts]
    median = max(statistics.median(differences) for differences, _ in found)
    shortfall = max(statistics.quantiles(shortfalls)[-1] for _, shortfalls in found)
    worst = max(max(differences) for differences, _ in found)
    print(f"{checkpoint.name:20} median difference {median:.4f}, worst {worst:.4f}\n", end="")
    return max(median, shortfall) < MEAN_TOLERANCE


def measure(binary: str, url: str, steps_a_second: float | None) -> None:
    print("clients  output tokens/s  share of the bandwidth limit")
    for clients in CLIENTS:
        load = ["--concurrency", str(clients), "--input-len", "4", "--output-len", str(OUTPUT_TOKENS)]
        load += ["--requests", str(8 * clients)]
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
    parser.add_argument("--families", action="store_true", help="also check a tiny model of each family")
    parser.add_argument("--device", default="cuda", help="cuda:N, or cpu to try this script without a GPU")
    parser.add_argument("--binary", required=True, help="by default, built from this checkout")
    flags = parser.parse_args()

    selftest = subprocess.run(
        [flags.binary, "selftest", "--device", flags.device], stdout=subprocess.PIPE, text=True
    )
    print(selftest.stdout, end="", flush=True)
    if selftest.returncode:
        sys.exit("FAILED")
    if flags.families:
        with ThreadPoolExecutor(SERVERS_AT_ONCE) as pool:
            check = partial(family_agrees, flags.binary, flags.device)
            if not all(list(pool.map(check, sorted(CHECKPOINTS.iterdir())))):
                sys.exit("FAILED: a family's logprobs differ by more than bf16 explains")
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

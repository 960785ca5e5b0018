"""Race Sconce, over HTTP, against Transformers' `generate` in this process, on one GPU.

Run with torch and transformers installed: python scripts/race_transformers.py BINARY [MODEL_FOLDER]

Both write greedily in bf16, after prompts of random tokens that no cache has seen. Transformers gets all
clients as one batch of equal lengths, which is its best case. It runs as it comes, and with a static cache,
which compiles it.
"""

import argparse
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from gpu_report import CLIENTS, complete
from random_model import write_random_model
from serving import serving

PROMPT_TOKENS = OUTPUT_TOKENS = 128
ROUNDS = 3

# Writes a whole reply to each prompt.
Writer = Callable[[list[list[int]]], None]


def speed(write: Writer, clients: int) -> float:
    """Output tokens a second, prompts included: the median of the rounds after one that warms up."""
    seconds = []
    for _ in range(1 + ROUNDS):
        prompts = [random.choices(range(1000), k=PROMPT_TOKENS) for _ in range(clients)]
        start = time.perf_counter()
        write(prompts)
        seconds.append(time.perf_counter() - start)
    return clients * OUTPUT_TOKENS / statistics.median(seconds[1:])


def ask_sconce(url: str, prompts: list[list[int]]) -> None:
    with ThreadPoolExecutor(len(prompts)) as pool:
        for choice in pool.map(
            lambda prompt: complete(url, prompt=prompt, max_tokens=OUTPUT_TOKENS), prompts
        ):
            assert len(choice["token_ids"]) == OUTPUT_TOKENS


def generate(model: Any, cache: str, prompts: list[list[int]]) -> None:
    tokens = torch.tensor(prompts, device=model.device)
    options = {"max_new_tokens": OUTPUT_TOKENS, "eos_token_id": None, "pad_token_id": 0, "do_sample": False}
    written = model.generate(
        tokens, attention_mask=torch.ones_like(tokens), cache_implementation=cache, **options
    )
    assert written.cpu().shape == (len(prompts), PROMPT_TOKENS + OUTPUT_TOKENS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("folder", nargs="?", help="by default, random weights of a 1.2B Llama")
    parser.add_argument("--device", default="cuda", help="cuda:N, or cpu to try this script without a GPU")
    flags = parser.parse_args()

    # A server whose kernels fail their check would run, and be timed, on slower ones.
    subprocess.run([flags.binary, "selftest", "--device", flags.device], check=True)

    def report(name: str, write: Writer) -> None:
        print(f"{name:24}", *(f"{speed(write, clients):9.0f}" for clients in CLIENTS), flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        folder = flags.folder or scratch
        if not flags.folder:
            write_random_model(Path(folder), "")
        print(f"{'tokens/s, by clients':24}", *(f"{clients:9}" for clients in CLIENTS))
        options = ["--device", flags.device, "--max-num-seqs", str(max(CLIENTS))]
        with serving(flags.binary, folder, *options) as server:
            report("Sconce", partial(ask_sconce, server.url))
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to(flags.device)
        report("Transformers", partial(generate, model, "dynamic"))
        report("Transformers, compiled", partial(generate, model, "static"))


if __name__ == "__main__":
    main()

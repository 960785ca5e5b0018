"""Loads a server that has three models and room for two, and checks that they share it soundly.

    python scripts/soak_models.py target/release/sconce [CHECK...]

`churn` sends the traffic of `soak.py` to all three, so that they keep unloading each other.
`shares` keeps two busy at once, and compares each one's rate with its rate alone. Linux only.
"""

import argparse
import itertools
import json
import random
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from calls import COMPLETIONS, SMALL_MODEL, Json, memory, metrics, read, verdict
from serving import Server, serving
from soak import MODEL as SEEING_MODEL
from soak import Traffic, failures, is_empty, replay
from soak_requests import request

CALLING_MODEL = "ibm-granite/granite-4.0-350m"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
MODELS = (SMALL_MODEL, SEEING_MODEL, CALLING_MODEL)
FLAGS = (*MODELS, "--max-model-len", "1024", "--kv-cache-size", "64MiB")
BYTES = "sconce:model_memory_bytes"
KEEP_ALIVE_SECONDS = 5
# The allocator gives freed pages back over ten seconds.
RETURN_SECONDS = 30
MOST_KEPT = 0.1
LEAST_SHARE = 0.4
WINDOW_SECONDS = 6


class Load(NamedTuple):
    """A request that keeps a model busy, and the metric that counts its work."""

    path: str
    body: Json
    counter: str


WRITING = Load(
    COMPLETIONS,
    {"prompt": "Once upon a time", "max_tokens": 64, "ignore_eos": True},
    "vllm:generation_tokens_total",
)
EMBEDDING = Load(
    "/v1/embeddings",
    {"input": ["Owls hunt at night, and rest by day. " * 8] * 16, "encoding_format": "base64"},
    "vllm:prompt_tokens_total",
)
LOADS = {SMALL_MODEL: WRITING, CALLING_MODEL: WRITING, EMBEDDER: EMBEDDING}


def mixed(number: int) -> tuple[str, Json]:
    """The soak's request, for a model that can serve it. The budget does not cover heavy grammars."""
    path, body = request(number, heavy_share=0)
    if "tools" in body:
        model = CALLING_MODEL
    elif "prompt_embeds" in body or "image_url" in json.dumps(body):
        model = SEEING_MODEL
    else:
        model = random.Random(f"model {number}").choice(MODELS)
    return path, body | {"model": model}


def room_for_two(binary: str) -> int:
    with serving(binary, *FLAGS) as server:
        sizes = [metrics(server.url, model)[BYTES] for model in MODELS]
    return int(sum(sizes) - min(sizes))


def churn(binary: str, seconds: int, clients: int) -> dict[str, bool]:
    budget = room_for_two(binary)
    limits = ("--memory-budget", f"{budget}B", "--keep-alive", str(KEEP_ALIVE_SECONDS))
    with serving(binary, *FLAGS, *limits) as server:
        traffic = Traffic(server, None, time.monotonic() + seconds, mixed)
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(lambda _: traffic.client(), range(clients)))
        loads = [round(metrics(server.url, model)["sconce:model_loads_total"]) for model in MODELS]
        peak, allowed = memory(server.process.pid, "VmHWM"), budget / 2**20
        checks = traffic.outcome() | {
            f"each model was loaded again and again: {loads}": min(loads) > 2,
            "the server counts no failure": failures(server) == 0
            and metrics(server.url)["sconce:model_failures_total"] == 0,
            "every block came back": is_empty(server),
            f"the peak of {peak:.0f} MiB is within the budget of {allowed:.0f} MiB": peak <= allowed,
        }
        deadline = time.monotonic() + KEEP_ALIVE_SECONDS + RETURN_SECONDS
        left, is_back = peak, False
        while not is_back and time.monotonic() < deadline:
            time.sleep(1)
            left = memory(server.process.pid)
            is_back = metrics(server.url)[BYTES] == 0 and left <= allowed * MOST_KEPT
        checks[f"{left:.0f} MiB are left once all are unloaded"] = is_back
    return checks | replay(binary, FLAGS, traffic, count=60)


@contextmanager
def kept_busy(server: Server, models: Sequence[str]) -> Iterator[None]:
    is_over = threading.Event()

    def client(model: str) -> None:
        path, body, _ = LOADS[model]
        while not is_over.is_set():
            read(server.url, path, body | {"model": model})

    with ThreadPoolExecutor() as pool:
        # Two each, so that a model has work while one of them is between requests.
        clients = [pool.submit(client, model) for model in [*models, *models]]
        try:
            yield
        finally:
            is_over.set()
    for each in clients:
        each.result()


def rates(server: Server, models: Sequence[str]) -> dict[str, float]:
    """Tokens a second, while all these models are busy."""

    def counts() -> dict[str, float]:
        return {model: metrics(server.url, model)[LOADS[model].counter] for model in models}

    with kept_busy(server, models):
        time.sleep(1)
        start, before = time.monotonic(), counts()
        time.sleep(WINDOW_SECONDS)
        after, seconds = counts(), time.monotonic() - start
    return {model: (after[model] - before[model]) / seconds for model in models}


def shares(binary: str) -> dict[str, bool]:
    """The other models' steps are several times as long as the small one's, so equal turns would not do."""
    with serving(binary, *LOADS, "--speculate", "off") as server:
        before = {model: rates(server, [model])[model] for model in LOADS}
        pairs = [rates(server, [SMALL_MODEL, other]) for other in (CALLING_MODEL, EMBEDDER)]
        alone = {model: (before[model] + rates(server, [model])[model]) / 2 for model in LOADS}
    return {
        f"beside {other}, {model} keeps {pair[model] / alone[model]:.0%} of its rate: "
        f"{pair[model]:.1f} of {alone[model]:.1f} tokens a second": pair[model] >= LEAST_SHARE * alone[model]
        for pair in pairs
        for model, other in itertools.permutations(pair)
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("checks", nargs="*", metavar="CHECK", help="churn or shares; both by default")
    parser.add_argument("--seconds", type=int, default=300, help="how long the churn lasts")
    parser.add_argument("--clients", type=int, default=16)
    options = parser.parse_args()
    checks = {
        "churn": lambda: churn(options.binary, options.seconds, options.clients),
        "shares": lambda: shares(options.binary),
    }
    if unknown := set(options.checks) - set(checks):
        parser.error(f"there is no check {unknown.pop()}")
    return max([verdict(checks[name]()) for name in options.checks or checks])


if __name__ == "__main__":
    sys.exit(main())

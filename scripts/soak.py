"""Loads a server with mixed traffic, and checks that nothing fails, sticks, leaks or changes.

    python scripts/soak.py target/release/sconce

A third of the requests are abandoned part-way, the KV cache is small enough to preempt, and some
prompts are read by a second replica and pulled from it. Requests have several priorities, and a
few are among the heavy ones of `heavy_requests.py`. `--seconds` sets the duration. Linux only.
"""

import argparse
import itertools
import random
import re
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field

import heavy_requests
from calls import (
    COMPLETIONS,
    KEY,
    Failed,
    Json,
    choices,
    free_port,
    memory,
    metrics,
    opened,
    post,
    read,
    verdict,
)
from serving import Server, serving
from soak_requests import request

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
# The model has no tool format of its own.
FLAGS = (MODEL, "--api-key", KEY, "--tool-call-parser", "hermes", "--max-model-len", "1024")
SMALL_CACHE = ("--kv-cache-size", "48MiB")
WARM_UP_SHARE = 0.2
SCHEMAS_TO_FILL_CACHES = 40
MEMORY_WINDOWS = 8
MEMORY_TOLERANCE = 0.05
GAUGES = ("vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc")


@dataclass
class Traffic:
    server: Server
    prefill: Server | None
    deadline: float
    request: Callable[[int], tuple[str, Json]]
    numbers: "itertools.count[int]" = field(default_factory=itertools.count)
    replies: dict[int, str] = field(default_factory=dict)
    waits: list[float] = field(default_factory=list)
    abandoned: list[int] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def client(self) -> None:
        while time.monotonic() < self.deadline:
            number = next(self.numbers)
            try:
                self.send(number)
            except (Failed, OSError) as fault:
                self.faults.append(f"request {number}: {fault!r}")

    def send(self, number: int) -> None:
        path, body = self.request(number)
        if self.prefill and number % 10 == 0 and "max_tokens" in body:
            edits = {"max_tokens": 1, "stream": False, "kv_transfer_params": {"do_remote_decode": True}}
            body["kv_transfer_params"] = post(self.prefill.url, path, body | edits)[0]["kv_transfer_params"]
        start = time.monotonic()
        if number % 3 == 0:
            with opened(self.server.url, path, body):
                # Up to a usual request's time, so that clients leave in the queue, in prefill and in decode.
                time.sleep(random.random() * statistics.median(self.waits[-50:] or [5]))
            self.abandoned.append(number)
        else:
            self.replies[number] = choices(post(self.server.url, path, body))
            self.waits.append(time.monotonic() - start)

    def outcome(self) -> dict[str, bool]:
        return {
            f"{len(self.replies)} served, {len(self.abandoned)} abandoned, the slowest in "
            f"{max(self.waits):.0f} s; failed or stuck: {self.faults[:5]}": not self.faults
        }


def is_empty(server: Server) -> bool:
    """Cancellations take a step to show."""
    for _ in range(100):
        if not any(metrics(server.url)[gauge] for gauge in GAUGES):
            return True
        time.sleep(0.1)
    return False


def failures(server: Server) -> float:
    """By the server's own count, which includes the requests that were abandoned unread."""
    series = r'^\S*(?:finished_reason="error"|status="5\d\d")\S* (\S+)$'
    return sum(map(float, re.findall(series, read(server.url, "/metrics"), re.MULTILINE)))


def fill_grammar_caches(server: Server) -> None:
    """Heavy requests are so few that the load would take most of its time to fill them."""
    dice = random.Random(0)
    for _ in range(SCHEMAS_TO_FILL_CACHES):
        body = heavy_requests.optional_properties(dice, 2000)
        post(server.url, COMPLETIONS, body | {"max_tokens": 1, "min_tokens": 0})


def soak(traffic: Traffic, clients: int) -> dict[str, bool]:
    sizes = []
    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(traffic.client) for _ in range(clients)]
        while time.monotonic() < traffic.deadline:
            sizes.append(memory(traffic.server.process.pid))
            wait(running, timeout=0.5)
    for client in running:
        client.result()
    sizes = sizes[int(len(sizes) * WARM_UP_SHARE) :]
    width = len(sizes) // MEMORY_WINDOWS
    levels = [statistics.median(sizes[window * width :][:width]) for window in range(MEMORY_WINDOWS)]
    totals = metrics(traffic.server.url)
    preemptions, pulled = (
        totals["vllm:num_preemptions_total"],
        totals["vllm:external_prefix_cache_hits_total"],
    )
    replicas = [replica for replica in (traffic.server, traffic.prefill) if replica]
    return traffic.outcome() | {
        f"{preemptions:.0f} preemptions, and {pulled:.0f} tokens pulled": preemptions > 0 and pulled > 0,
        "neither replica counts a failure": not any(map(failures, replicas)),
        "every block came back": all(map(is_empty, replicas)),
        f"memory after warm-up is flat: {[round(level) for level in levels]} MiB": (
            max(levels) <= min(levels) * (1 + MEMORY_TOLERANCE)
        ),
    }


def replay(binary: str, flags: tuple[str, ...], traffic: Traffic, count: int) -> dict[str, bool]:
    replies = traffic.replies
    sample = random.sample(sorted(replies), min(count, len(replies)))
    with serving(binary, *flags, "--speculate", "off") as lone:
        differing = [it for it in sample if choices(post(lone.url, *traffic.request(it))) != replies[it]]
    return {f"{len(sample)} replies run again alone; different: {differing}": not differing}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--seconds", type=int, default=600, help="how long the load lasts")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--replays", type=int, default=300, help="replies to compare with their solo runs")
    options = parser.parse_args()
    address = f"127.0.0.1:{(port := free_port())}"
    with (
        serving(
            options.binary, *FLAGS, *SMALL_CACHE, "--port", str(port), "--kv-address", address
        ) as prefill,
        serving(options.binary, *FLAGS, *SMALL_CACHE, "--kv-peers", address) as server,
    ):
        fill_grammar_caches(server)
        traffic = Traffic(server, prefill, time.monotonic() + options.seconds, request)
        code = verdict(soak(traffic, options.clients))
    return code | verdict(replay(options.binary, FLAGS, traffic, options.replays))


if __name__ == "__main__":
    sys.exit(main())

"""Checks replicas behind the real vllm-router: python scripts/check_router.py target/release/sconce"""

import http.client
import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from calls import CHAT, COMPLETIONS, SMALL_MODEL, Failed, Json, choices, metrics, post, verdict
from fleet import Fleet, fleet
from serving import serving

CLIENTS = 6
BLOCK_TOKENS = 32


def document(number: int, lines: int) -> str:
    """Texts that differ from their first character on, which is what the router compares."""
    return " ".join(f"{number % 10}{number} ships left pier {line} today." for line in range(lines))


def completion(prompt: str | list[str], **fields: object) -> Json:
    return {"model": SMALL_MODEL, "prompt": prompt, "max_tokens": 8, "seed": 1, **fields}


def check_affinity(up: Fleet) -> dict[str, bool]:
    def cached(prompt: str) -> int:
        [reply] = post(up.url, COMPLETIONS, completion(prompt, max_tokens=1))
        return int(reply["usage"]["prompt_tokens_details"]["cached_tokens"])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(cached, [document(number, 8) for number in range(4)]))
    hits = [cached(document(number, 8) + question) for number in range(4) for question in (" Why?", " Who?")]
    return {f"each follow-up found its prefix cached: {hits} tokens": min(hits) >= 2 * BLOCK_TOKENS}


@dataclass(frozen=True)
class Attempt:
    start: float
    is_served: bool


def check_failover(up: Fleet) -> dict[str, bool]:
    attempts: list[Attempt] = []
    numbers, done = itertools.count(100), threading.Event()

    def client(is_streamed: bool) -> None:
        while not done.is_set():
            body = completion(document(next(numbers), 1), stream=is_streamed, max_tokens=24, min_tokens=24)
            start = time.monotonic()
            try:
                post(up.url, COMPLETIONS, body)
                attempts.append(Attempt(start, True))
            except (Failed, OSError, http.client.HTTPException):
                attempts.append(Attempt(start, False))

    def wait_for(count: int) -> None:
        while len(attempts) < count:
            time.sleep(0.05)

    victim, survivor = up.replicas
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, number % 3 > 0) for number in range(CLIENTS)]
        try:
            wait_for(2 * CLIENTS)
            deadline = time.monotonic() + 60
            while not (running := metrics(victim.url)["vllm:num_requests_running"]):
                assert time.monotonic() < deadline, "the router sends nothing to the first replica"
            victim.process.kill()
            victim.process.wait()
            killed = time.monotonic()
            wait_for(len(attempts) + 5 * CLIENTS)
        finally:
            done.set()
    for finished in clients:
        finished.result()
    failed = [attempt for attempt in attempts if not attempt.is_served]
    later = [attempt for attempt in attempts if attempt.start > killed]
    totals = metrics(survivor.url)
    return {
        f"{len(failed)} of {len(attempts)} requests failed; the killed replica was running {running:.0f}": (
            len(failed) <= CLIENTS
        ),
        f"all {len(later)} requests sent after the kill were served": all(it.is_served for it in later),
        "the other replica finished every request that it began": (
            totals["vllm:request_success_total"] == totals["vllm:e2e_request_latency_seconds_count"]
        ),
    }


def check_split(binary: str, up: Fleet) -> dict[str, bool]:
    chat = {"model": SMALL_MODEL, "max_tokens": 12, "seed": 1, "logprobs": True}
    requests = [
        (COMPLETIONS, completion(document(1, 40), temperature=0, logprobs=2)),
        (COMPLETIONS, completion(document(2, 10), stream=True, n=2, min_new_tokens=8, cache_salt="tenant")),
        (COMPLETIONS, completion([document(3, 10), document(4, 5)], guided_regex="[a-z ]+")),
        (CHAT, {**chat, "messages": [{"role": "user", "content": document(5, 10)}], "stream": True}),
    ]
    before = metrics(up.replicas[1].url)
    with ThreadPoolExecutor(len(requests)) as pool:
        split = list(pool.map(lambda request: choices(post(up.url, *request)), requests))
    with serving(binary, SMALL_MODEL) as lone:
        expected = [choices(post(lone.url, *request)) for request in requests]
    after = metrics(up.replicas[1].url)
    prompts, tokens, hits, pulled, failures = (
        round(after[name] - before[name])
        for name in (
            "vllm:request_queue_time_seconds_count",
            "vllm:prompt_tokens_total",
            "vllm:prefix_cache_hits_total",
            "vllm:external_prefix_cache_hits_total",
            "sconce:kv_transfer_failures_total",
        )
    )
    return {
        "split serving gives one server's tokens and logprobs": split == expected,
        f"decode pulled {pulled} of {tokens} prompt tokens, and computed only each prompt's last block": (
            failures == 0 and hits == pulled and tokens - hits <= prompts * BLOCK_TOKENS
        ),
    }


def main(binary: str) -> int:
    with fleet(binary, SMALL_MODEL, is_split=False) as up:
        checks = check_affinity(up) | check_failover(up)
    with fleet(binary, SMALL_MODEL, is_split=True) as up:
        return verdict(checks | check_split(binary, up))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))

"""Runs two replicas behind vllm-router on loopback, until interrupted.

    pip install vllm-router
    python scripts/fleet.py target/release/sconce [--split]

Clients send the key that it prints.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from calls import COMPLETIONS, KEY, SMALL_MODEL, Failed, free_port, post
from serving import Server, serving

START_SECONDS = 120


@dataclass(frozen=True)
class Fleet:
    url: str
    # In a split, prefill and then decode.
    replicas: tuple[Server, Server]


@contextmanager
def fleet(binary: str, model: str, is_split: bool, port: int = 0) -> Iterator[Fleet]:
    """Two equal replicas with cache-aware routing, or else one for prefill and one for decode."""
    with ExitStack() as stack:

        def replica(*flags: str) -> Server:
            shared = ("--api-key", KEY, "--threads", str(max(1, (os.cpu_count() or 1) // 2)))
            return stack.enter_context(serving(binary, model, *shared, *flags))

        if is_split:
            address = f"127.0.0.1:{(prefill_port := free_port())}"
            first = replica("--port", str(prefill_port), "--kv-address", address)
            second = replica("--kv-peers", address)
            routing = ["--vllm-pd-disaggregation", "--prefill", first.url, "--decode", second.url]
        else:
            first, second = replica(), replica()
            routing = ["--worker-urls", first.url, second.url]
        port = port or free_port()
        command = [sys.executable, "-m", "vllm_router.launch_router", *routing, "--policy", "cache_aware"]
        command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "error"]
        command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
        command += ["--worker-startup-check-interval", "1", "--health-check-interval-secs", "1"]
        # In a split, the router sends this in place of the client's key.
        environment = os.environ | {"OPENAI_API_KEY": KEY}
        router = stack.enter_context(subprocess.Popen(command, env=environment))
        stack.callback(router.kill)
        _await_service(url := f"http://127.0.0.1:{port}", model)
        yield Fleet(url, (first, second))


def _await_service(url: str, model: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            post(url, COMPLETIONS, {"model": model, "prompt": "Hello", "max_tokens": 1})
            return
        except (OSError, Failed):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--model", default=SMALL_MODEL)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--split", action="store_true", help="one replica reads prompts, the other decodes")
    options = parser.parse_args()
    with suppress(KeyboardInterrupt), fleet(options.binary, options.model, options.split, options.port) as up:
        print(f"router {up.url}, key {KEY}, replicas", *(replica.url for replica in up.replicas), flush=True)
        while True:
            time.sleep(3600)


if __name__ == "__main__":
    main()

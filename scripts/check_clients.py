"""Drives one server with the programs that people really use. Each file in `clients/` is one.

python scripts/check_clients.py target/release/sconce [CLIENT...]

The server has the default model, an embedding model and a reranker.
A check takes its `url`, or the `binary` with which to start its own.

Needs `scripts/requirements.txt`, Chromium on the path, and `scripts/package.json` installed in NODE_PATH.
"""

import importlib
import inspect
import sys
import time

from clients.common import EMBEDDER, KEY, MODEL, RERANKER
from serving import serving

CLIENTS = [
    "openai_python",
    "openai_node",
    "anthropic_python",
    "lang_chain",
    "ollama_python",
    "ollama_embeddings",
    "openai_agents",
    "front_ends",
    "harness",
    "description",
    "playground",
]


def main() -> None:
    binary, *names = sys.argv[1:]
    with serving(binary, MODEL, EMBEDDER, RERANKER, "--api-key", KEY) as server:
        for name in names or CLIENTS:
            module = importlib.import_module(f"clients.{name}")
            for title, check in list(vars(module).items()):
                if title.startswith("check_"):
                    start = time.monotonic()
                    check(binary if "binary" in inspect.signature(check).parameters else server.url)
                    print(f"{name}.{title} passed in {time.monotonic() - start:.1f} s", flush=True)


if __name__ == "__main__":
    main()

"""Has real coding agents do a task with a scripted model. Each has a file in `coding_agents/`.

python scripts/check_agents.py target/release/sconce [AGENT...]

Needs Linux with `unshare`, `scripts/requirements.txt`, and `scripts/package.json` installed in NODE_PATH.
An agent that is not run by default must be installed there too.
"""

import importlib
import sys
import time

from coding_agents.stage import leave_the_network

AGENTS = ["codex"]


def main() -> None:
    leave_the_network()
    binary, *names = sys.argv[1:]
    for name in names or AGENTS:
        for title, check in list(vars(importlib.import_module(f"coding_agents.{name}")).items()):
            if title.startswith("check_"):
                start = time.monotonic()
                check(binary)
                print(f"{name}.{title} passed in {time.monotonic() - start:.1f} s", flush=True)


if __name__ == "__main__":
    main()

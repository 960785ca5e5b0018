"""The OpenAI Node SDK, whose checks are in `openai_node.cjs`."""

import os
import subprocess
from pathlib import Path

from .common import KEY, MODEL


def check_all(url: str) -> None:
    settings = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": KEY, "MODEL": MODEL}
    script = Path(__file__).with_suffix(".cjs")
    subprocess.run(["node", "--test-reporter=spec", script], env={**os.environ, **settings}, check=True)

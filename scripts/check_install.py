"""Checks that a package works away from the checkout, with no Rust on the path.

    python scripts/check_install.py dist/sconce-*.whl      # installs it in a fresh virtual environment
    python scripts/check_install.py ~/.cargo/bin/sconce    # a program that is installed already

It serves the default model, asks it a question, and fetches the playground. Needs only the standard library.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import tempfile
import venv
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

from serving import serving


def install(wheel: Path, folder: Path) -> Path:
    venv.create(folder, with_pip=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", "--no-index", wheel], check=True)
    return folder / "bin/sconce"


def fetch(url: str, body: object = None) -> str:
    with urlopen(url, None if body is None else json.dumps(body).encode(), timeout=300) as reply:
        text: str = reply.read().decode()
    return text


def check_chat(url: str) -> None:
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    request = {"messages": messages, "temperature": 0, "max_tokens": 12}
    reply = json.loads(fetch(f"{url}/v1/chat/completions", request))
    answer = reply["choices"][0]["message"]["content"]
    assert "Paris" in answer, answer
    print(f"{reply['model']}: {answer}")


def check_playground(url: str) -> None:
    """Fetch the page, its styles and scripts, and whatever those import."""
    links = re.compile(r"""(?:src=|href=|from )"([^":]+\.(?:js|css))\"""")
    waiting, seen = {f"{url}/"}, set()
    while waiting:
        seen.add(address := waiting.pop())
        waiting |= {urljoin(address, link) for link in links.findall(fetch(address))} - seen
    assert {Path(address).suffix for address in seen} >= {".js", ".css"}, seen
    print(f"playground: {len(seen)} files")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("package", type=Path, help="a wheel, or the program")
    package = parser.parse_args().package.resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["PATH"] = f"{folder}/bin"
        program = install(package, Path(folder)) if package.suffix == ".whl" else package
        with serving(str(program)) as server:
            check_chat(server.url)
            check_playground(server.url)


if __name__ == "__main__":
    main()

"""Starts the server for the other scripts. Imported by them; not run by itself."""

import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Server:
    url: str
    process: "subprocess.Popen[str]"


@contextmanager
def serving(binary: str, *arguments: str, show_log: bool = False) -> Iterator[Server]:
    """Run `sconce serve ARGUMENTS`, on a free port unless they name one, until the block ends."""
    port = () if "--port" in arguments else ("--port", "0")
    process = subprocess.Popen([binary, "serve", *arguments, *port], stderr=subprocess.PIPE, text=True)
    try:
        log = process.stderr or iter(())
        url = _await_url(log)
        # A server whose log is not read would stall on the full pipe.
        threading.Thread(target=_drain, args=(log, show_log), daemon=True).start()
        yield Server(url, process)
    finally:
        process.kill()
        process.wait()


def _await_url(log: Iterator[str]) -> str:
    lines = []
    for line in log:
        if announcement := re.search(r"serving .* on (http://[^\s\"]+)", line):
            return announcement[1]
        lines.append(line)
    raise RuntimeError(f"the server did not start:\n{''.join(lines)}")


def _drain(log: Iterator[str], is_shown: bool) -> None:
    for line in log:
        if is_shown:
            sys.stderr.write(line)

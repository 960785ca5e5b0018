"""HTTP calls and readings for the scripts that load the server. Imported by them; not run by itself."""

import http.client
import json
import os
import re
import socket
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

Json = dict[str, Any]
COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "key-for-scripts"
PATIENCE_SECONDS = 300


class Failed(Exception):
    """An error status, or an error event in a stream."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"{status}: {text[:300]}")
        self.status = status


@contextmanager
def opened(url: str, path: str, body: Json | bytes | None = None) -> Iterator[http.client.HTTPConnection]:
    """Send a request. Leaving the block closes the connection, whether or not the reply was read."""
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE_SECONDS)) as connection:
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers)
        yield connection


def read(url: str, path: str, body: Json | bytes | None = None) -> str:
    with opened(url, path, body) as connection:
        response = connection.getresponse()
        text = response.read().decode()
    if response.status != 200:
        raise Failed(response.status, text)
    return text


def post(url: str, path: str, body: Json) -> list[Json]:
    """The chunks of a stream, or a whole reply as one chunk."""
    text = read(url, path, body)
    if not body.get("stream"):
        return [json.loads(text, parse_float=_single)]
    events = re.findall(r"^data: (.*)$", text, re.MULTILINE)
    chunks = [json.loads(event, parse_float=_single) for event in events if event != "[DONE]"]
    is_whole = events and (events[-1] == "[DONE]" or "response" in chunks[-1])
    if not is_whole or any(chunk.get("error") or chunk.get("type") == "response.failed" for chunk in chunks):
        raise Failed(500, text[-300:])
    return chunks


def _single(text: str) -> float:
    """Logprobs are f32. The router parses and writes them again, which can move an f64's last digit."""
    return float(struct.unpack("f", struct.pack("f", float(text)))[0])


def choices(chunks: list[Json]) -> str:
    """All that a reply says, without the parts that differ between two runs."""
    parts = [part for chunk in chunks for part in chunk.get("choices", [])]
    # A stream that waits long, as for its model to load, sends chunks with nothing in them.
    parts = [part for part in parts if any(value for key, value in part.items() if key != "index")]
    outputs = [chunk.get("response", chunk).get("output") for chunk in chunks[-1:]]
    text = json.dumps([sorted(parts, key=lambda part: part["index"]), outputs])
    return re.sub(r'"(id|call_id)": "[^"]*"', "", text)


def metrics(url: str, model: str | None = None) -> dict[str, float]:
    """Each metric's value, summed over its labels, for one model or for all."""
    totals: dict[str, float] = defaultdict(float)
    for name, labels, value in re.findall(r"^([\w:]+)\{(.*)\} (\S+)$", read(url, "/metrics"), re.MULTILINE):
        if model is None or f'model_name="{model}"' in labels:
            totals[name] += float(value)
    return totals


def memory(pid: int, field: str = "VmRSS") -> float:
    """A size from the process's status, in MiB. Linux only."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    """The processor time that all the process's threads have used. Linux only."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def verdict(checks: dict[str, bool]) -> int:
    """Print each claim with whether it held, and return the exit code."""
    for claim, holds in checks.items():
        print("ok  " if holds else "FAIL", claim, flush=True)
    return int(not all(checks.values()))

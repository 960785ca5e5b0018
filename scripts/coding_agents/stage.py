"""Where an agent runs: a scratch home, and a server whose model follows a script."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from parrot import write_actor
from serving import serving

MODEL = "actor"
TIME_LIMIT = 180
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def leave_the_network() -> None:
    """Starts this script again in a network namespace that has only loopback, unless it is in one."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] or "SCONCE_ISOLATED" not in os.environ:
        assert "SCONCE_ISOLATED" not in os.environ, "the namespace has more than loopback"
        command = ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv]
        os.execvpe(command[0], command, {**os.environ, "SCONCE_ISOLATED": "1"})
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


@dataclass(frozen=True)
class Stage:
    url: str
    home: Path
    project: Path

    def write(self, path: str, text: str) -> None:
        """Writes a file in the home folder."""
        (self.home / path).parent.mkdir(parents=True, exist_ok=True)
        (self.home / path).write_text(text)

    def run(self, program: str, *arguments: str, **variables: str) -> str:
        """Runs a program from NODE_PATH in the project, with none of our environment. Returns its output."""
        done = subprocess.run(
            [Path(os.environ["NODE_PATH"], ".bin", program), *arguments],
            cwd=self.project,
            env={"HOME": str(self.home), "PATH": os.environ["PATH"], **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@contextmanager
def stage(binary: str, replies: Mapping[str, str], *flags: str, model: str = MODEL) -> Iterator[Stage]:
    """`replies` are those of `write_actor`, and `flags` the server's."""
    # Codex will not set up its helpers in a home under /tmp.
    with tempfile.TemporaryDirectory(dir=Path(os.environ["NODE_PATH"]).parent) as scratch:
        folder, home, project = (Path(scratch, name) for name in ("model", "home", "project"))
        for path in (folder, home, project):
            path.mkdir()
        write_actor(folder, replies)
        with serving(binary, str(folder), "--served-model-name", model, *flags) as server:
            yield Stage(server.url, home, project)

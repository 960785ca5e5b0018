"""Draws real tables, lists and source files from installed packages. Imported; not run by itself."""

import itertools
import random
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

MOST_CHARACTERS = 3000
LEAST_CHARACTERS = 1000
TABLE_FILES = {".csv", ".tsv", ".tab"}
SOURCE_FILES = {".rs", ".py", ".c", ".h", ".cc", ".cpp", ".js", ".ts", ".sh"}
IN_MARKDOWN = {
    "table": re.compile(r"(?:^\|.*\n){8,}", re.MULTILINE),
    "list": re.compile(r"(?:^ *(?:[-*]|\d+\.) .*\n(?:  +\S.*\n)*?){12,}", re.MULTILINE),
}
KINDS = ["table", "list", "source"]


@dataclass(frozen=True)
class Text:
    kind: str
    path: Path
    text: str


def draw(folders: Iterable[Path], count: int, *, for_tuning: bool) -> list[Text]:
    """The kinds take turns, and so do the packages, which are the folders' subfolders.

    Half of the packages are for tuning, and the others for measuring.
    """
    packages = sorted(
        (path for folder in folders for path in folder.iterdir() if path.is_dir()), key=lambda it: it.name
    )
    packages = [path for path in packages if (zlib.crc32(path.name.encode()) % 2 == 0) == for_tuning]
    random.Random(0).shuffle(packages)
    kinds = [_in_turns([_texts(package, kind) for package in packages]) for kind in KINDS]
    return list(itertools.islice(_in_turns(kinds), count))


def _in_turns(sources: Iterable[Iterator[Text]]) -> Iterator[Text]:
    left = list(sources)
    while left:
        if text := next(source := left.pop(0), None):
            yield text
            left.append(source)


def _texts(package: Path, kind: str) -> Iterator[Text]:
    suffixes = {"table": {".md", *TABLE_FILES}, "list": {".md"}, "source": SOURCE_FILES}[kind]
    paths = sorted(path for path in package.rglob("*") if path.suffix in suffixes and path.is_file())
    random.Random(package.name).shuffle(paths)
    for path in paths:
        text = path.read_text(errors="replace")
        if path.suffix == ".md":
            text = max(IN_MARKDOWN[kind].findall(text), key=len, default="")
        if len(text) >= LEAST_CHARACTERS:
            yield Text(kind, path, text[:MOST_CHARACTERS])

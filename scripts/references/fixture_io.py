"""Where the reference scripts write, and in what form. Imported by them; not run by itself."""

import json
from pathlib import Path
from typing import Any

Json = dict[str, Any]

FIXTURES = Path(__file__).resolve().parents[2] / "tests" / "fixtures"


def rounded(values: list[float]) -> list[float]:
    return [round(value, 4) for value in values]


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def _case_per_line(value: Any) -> str:
    if isinstance(value, list) and value and isinstance(value[0], dict | list):
        return "[\n" + ",\n".join(map(_compact, value)) + "\n]"
    return _compact(value)


def write_json(path: Path, value: Json | list[Json]) -> None:
    """Write compact JSON with one case a line, so that a diff shows which cases changed."""
    if isinstance(value, dict):
        text = "{\n" + ",\n".join(f"{_compact(k)}:{_case_per_line(v)}" for k, v in value.items()) + "\n}"
    else:
        text = _case_per_line(value)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n", encoding="utf-8")

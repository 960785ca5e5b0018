"""Draws the first table of docs/performance.md as docs/performance.svg.

python scripts/chart.py
"""

from html import escape
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
COLOURS = {"Sconce": "#d9730d", "vLLM": "#5b7fa6", "Ollama": "#8a8f98"}
LEFT, WIDTH, BAR, GAP = 80, 440, 14, 12


def first_table() -> list[dict[str, str]]:
    blocks = (DOCS / "performance.md").read_text().split("\n\n")
    lines = next(block for block in blocks if block.startswith("|")).splitlines()
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def main() -> None:
    parts, y = [], GAP
    for row in first_table():
        speeds = {name: float(row[name]) for name in COLOURS if row[name]}
        parts.append(f'<text x="8" y="{y + 1.8 * BAR}" font-weight="bold">{escape(row["Workload"])}</text>')
        for name, speed in speeds.items():
            width = round(WIDTH * speed / max(speeds.values()))
            parts.append(
                f'<rect x="{LEFT}" y="{y}" width="{width}" height="{BAR - 2}" fill="{COLOURS[name]}"/>'
            )
            parts.append(f'<text x="{LEFT + width + 6}" y="{y + BAR - 4}">{name} {speed:g}</text>')
            y += BAR
        y += GAP
    font = 'font-family="sans-serif" font-size="11"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{y}" {font}>'
    background = '<rect width="100%" height="100%" fill="white"/>'
    (DOCS / "performance.svg").write_text("\n".join([opening, background, *parts, "</svg>\n"]))


if __name__ == "__main__":
    main()

"""Prints docs/onnx.md with its list of operators made anew from proto/onnx/operators.c.

python3 scripts/onnx_reference.py > onnx.md && mv onnx.md docs/onnx.md
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MARK = "<!-- The rest is made by scripts/onnx_reference.py from the table of operators. -->\n"
DOMAINS = {"standard": "ai.onnx", "ml": "ai.onnx.ml", "microsoft": "com.microsoft"}


def section(domain: str, table: str, shared_limits: dict[str, str]) -> str:
    """Operators with the same limits share a row, and those with none come first."""
    rows: dict[str, list[str]] = {"": []}
    for name, fields in re.findall(r'\{"(\w+)",(.*?)\},', table, re.DOTALL):
        limits = re.search(r'\.limits =\s*(?:"(.*)"|(\w+))', fields)
        text = (limits[1] or shared_limits[limits[2]]) if limits else ""
        rows.setdefault(text, []).append(f"`{name}`")
    lines = ["", f"### {domain}", "", "| Operators | Limits |", "|---|---|"]
    lines += [f"| {', '.join(names)} | {text} |" for text, names in rows.items() if names]
    return "\n".join(lines) + "\n"


def page() -> str:
    source = re.sub(r'"\s+"', "", (ROOT / "proto/onnx/operators.c").read_text())
    shared_limits = dict(re.findall(r'char (\w+)\[\] =\s*"(.*)";', source))
    tables = re.findall(r"q8_onnx_operator (\w+)\[\] = \{(.*?)\n\};", source, re.DOTALL)
    introduction = (ROOT / "docs/onnx.md").read_text().partition(MARK)[0]
    sections = [section(DOMAINS[name], table, shared_limits) for name, table in tables]
    return introduction + MARK + "".join(sections)


if __name__ == "__main__":
    sys.stdout.write(page())

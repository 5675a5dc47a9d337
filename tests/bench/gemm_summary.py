"""Geometric means over the GEMM sections' tables of speeds."""

import sys
from collections.abc import Mapping

from harness import Row, Table, geometric_mean

FOUR_OR_MORE = range(4, sys.maxsize)
BATCHES = {"M = 1": range(1, 2), "M = 2, 3": range(2, 4), "M >= 4": FOUR_OR_MORE}
# The section that each figure comes from, and the values of M that count.
HEADLINES = {
    "M >= 4, Gaussian": ("gaussian", FOUR_OR_MORE),
    "M >= 4, real layers": ("real", FOUR_OR_MORE),
    "M = 1 to 3, Gaussian": ("gaussian", range(1, 4)),
    "Float in and out, against dynamic quantization": ("float", range(1, sys.maxsize)),
}


def _means(name: str, speeds: Table, heights: range, columns: list[str]) -> list[Row]:
    """One row, or none if no case has such an M."""
    rows = [row for row in speeds.rows if int(str(row["case"]).split("x")[0]) in heights]
    if not rows:
        return []
    means = {column: geometric_mean(rows, column) for column in columns}
    lowest = min(float(row[columns[0]]) for row in rows)
    return [{"cases": name, "count": len(rows), **means, f"lowest {columns[0]}": lowest}]


def by_batch(title: str, speeds: Table, columns: list[str]) -> Table:
    table = Table(f"{title}: geometric means of q8d's ratios")
    for name, heights in BATCHES.items():
        table.rows += _means(name, speeds, heights, columns)
    return table


def headlines(sections: Mapping[str, list[Table]]) -> Table:
    """From whichever sections ran. The first table of each holds its speeds."""
    table = Table("GEMM summary: geometric means against the fastest peer")
    for name, (section, heights) in HEADLINES.items():
        if tables := sections.get(section):
            table.rows += _means(name, tables[0], heights, ["to fastest"])
    return table

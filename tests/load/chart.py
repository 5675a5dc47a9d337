"""Draws requests per second as bars, in colours that suit both light and dark pages."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

TITLE = "Requests per second on one core"
SUBTITLE = (
    "One row through a 768 \u00d7 768 int8 layer, 32 connections. The others run ONNX Runtime."
)

WIDTH, MARGIN, BAR_LEFT, LONGEST_BAR = 720, 2, 215, 435
HEADER_HEIGHT, ROW_HEIGHT, BAR_HEIGHT, PANEL_GAP = 62, 28, 20, 16
TEXT, ACCENT, MUTED = "#737b85", "#2b7de9", "#8c959f"


@dataclass(frozen=True)
class Panel:
    title: str
    rates: Mapping[str, float]


def _text(x: float, y: float, words: str, **attributes: str | int) -> str:
    rest = "".join(f' {name.replace("_", "-")}="{value}"' for name, value in attributes.items())
    return f'<text x="{x:.0f}" y="{y:.0f}"{rest}>{escape(words)}</text>'


def _panel(panel: Panel, top: int, scale: float) -> Iterator[str]:
    baseline = BAR_HEIGHT - 5
    yield _text(MARGIN, top + baseline, panel.title, font_weight="bold")
    for row, (name, rate) in enumerate(sorted(panel.rates.items(), key=lambda item: -item[1])):
        y, length = top + row * ROW_HEIGHT, rate * scale
        style = {"fill": ACCENT, "font_weight": "bold"} if name == "q8d" else {}
        yield _text(BAR_LEFT - 10, y + baseline, name, text_anchor="end", **style)
        yield (
            f'<rect x="{BAR_LEFT}" y="{y}" width="{length:.1f}" height="{BAR_HEIGHT}" rx="2" '
            f'fill="{style.get("fill", MUTED)}"/>'
        )
        yield _text(BAR_LEFT + length + 8, y + baseline, f"{round(rate, -2):,.0f}", **style)


def draw(panels: Sequence[Panel]) -> str:
    scale = LONGEST_BAR / max(rate for panel in panels for rate in panel.rates.values())
    parts = [
        f"<title>{TITLE}</title>",
        _text(MARGIN, 18, TITLE, font_size=18, font_weight="bold"),
        _text(MARGIN, 40, SUBTITLE, font_size=13),
    ]
    top = HEADER_HEIGHT
    for panel in panels:
        parts.extend(_panel(panel, top, scale))
        top += len(panel.rates) * ROW_HEIGHT + PANEL_GAP
    height = top - PANEL_GAP
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img" fill="{TEXT}" font-size="14" '
        'font-family="Helvetica, Arial, sans-serif">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])

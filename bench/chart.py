"""Draws each cost that has a target beside Istio, as a bar whose length is Lateen's share of Istio's cost."""

from html import escape
from typing import Any

from figures import ISTIO

ROW, TOP, LABELS, BARS, VALUES = 24, 56, 440, 400, 56  # In pixels.
STYLE = """text { font: 13px sans-serif; fill: #1f2328 } .label { text-anchor: end } .axis { text-anchor: middle }
.met { fill: #2f7fc1 } .missed { fill: #d9822b } .spread { stroke: #1f2328 } .istio { stroke: #8c959f }
.target { stroke: #cf222e; stroke-width: 2 }"""


def text(x: float, y: float, words: str, kind: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{kind}">{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, kind: str) -> str:
    return f'<line x1="{x1:.0f}" y1="{y1:.0f}" x2="{x2:.0f}" y2="{y2:.0f}" class="{kind}"/>'


def draw(targets: list[dict[str, Any]]) -> str | None:
    """An SVG document, or None if Istio was not measured."""
    if not (rows := [target for target in targets if target["rival"] == ISTIO]):
        return None
    longest: float = max(1.0, *(max(row["median"], row["must"]) for row in rows))
    width, height = LABELS + BARS + VALUES, TOP + ROW * len(rows) + ROW // 2

    def x(ratio: float) -> float:
        return LABELS + BARS * min(max(ratio, 0), longest) / longest

    shapes = [text(width / 2, 20, "Lateen's cost as a share of Istio's. Bar: median. Whisker: least to most. "
                   "Red mark: target.", "axis"),
              text(x(1), TOP - 8, "Istio", "axis"), line(x(1), TOP - 4, x(1), height - ROW / 2, "istio")]
    for index, row in enumerate(rows):
        middle = TOP + ROW * (index + 0.5)
        shapes += [
            text(LABELS - 8, middle + 4, row["title"], "label"),
            f'<rect x="{LABELS}" y="{middle - 7:.0f}" width="{x(row["median"]) - LABELS:.1f}" height="14" '
            f'class="{"met" if row["met"] else "missed"}"/>',
            line(x(row["min"]), middle, x(row["max"]), middle, "spread"),
            line(x(row["must"]), middle - 9, x(row["must"]), middle + 9, "target"),
            text(LABELS + BARS + 10, middle + 4, f"{row['median']:.2g}"),
        ]
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">',
                      f"<style>{STYLE}</style>", '<rect width="100%" height="100%" fill="white"/>',
                      *shapes, "</svg>\n"])

"""The throughput chart: one panel of bars per workload, as SVG."""

from collections.abc import Mapping
from html import escape

from benchmarks.report import figure

LABELS, PANEL, BAR, ROW, TOP = 250, 210, 140, 28, 84  # pixels
BETWEEN_BANDS = 52
PANELS_ACROSS = 3
OURS, OTHERS, INK, FAINT = "#0b6bcb", "#aab2bd", "#1f2328", "#59636e"


def chart(panels: Mapping[tuple[str, str], Mapping[str, float]]) -> str:
    """`panels` maps a title and subtitle to each server's rate. The first server stands out."""
    listed = list(panels.items())
    parts = []
    top = TOP
    for first in range(0, len(listed), PANELS_ACROSS):
        band = dict(listed[first : first + PANELS_ACROSS])
        parts += _band(band, top)
        height = top + ROW * len(listed[first][1]) + 12
        top = height + BETWEEN_BANDS
    width = LABELS + PANEL * min(len(panels), PANELS_ACROSS)
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">',
        f'<rect width="{width}" height="{height}" rx="6" fill="white"/>',
        _text(16, 27, "Requests per second on one core", 'font-size="16" font-weight="600"'),
    ]
    return "\n".join([*head, *parts, "</svg>\n"])


def _band(panels: Mapping[tuple[str, str], Mapping[str, float]], top: int) -> list[str]:
    """Panels side by side, which have the same servers."""
    parts = []
    for row, server in enumerate(next(iter(panels.values()))):
        parts.append(_text(LABELS - 12, top + ROW * row + 15, server, f'text-anchor="end" {_weight(row)}'))
    for column, ((title, subtitle), rates) in enumerate(panels.items()):
        x = LABELS + PANEL * column
        parts.append(_text(x, top - 28, title, 'font-weight="600"'))
        parts.append(_text(x, top - 11, subtitle, f'font-size="12" fill="{FAINT}"'))
        for row, rate in enumerate(rates.values()):
            y = top + ROW * row
            length = max(round(BAR * rate / max(rates.values())), 1)
            parts.append(
                f'<rect x="{x}" y="{y}" width="{length}" height="20" fill="{OTHERS if row else OURS}"/>'
            )
            parts.append(_text(x + length + 6, y + 15, figure(rate), _weight(row)))
    return parts


def _weight(row: int) -> str:
    return f'font-weight="{400 if row else 600}"'


def _text(x: int, y: int, text: str, style: str) -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'

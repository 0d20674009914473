"""Draws ratios as an SVG bar chart on a log scale, so that a loss points left of 1."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

# A panel's ratios, by series and then by row.
Panel = Mapping[str, Mapping[str, float]]

COLOURS = ("#2563a8", "#d9822b")
LABELS, PANEL, TOP, ROW, BAR, VALUE_ROOM = 100, 350, 62, 36, 13, 56


def ratio_chart(panels: Mapping[str, Panel]) -> str:
    """An SVG with a panel for each title. All panels have the same series and rows."""
    series = next(iter(panels.values()))
    rows = list(next(iter(series.values())))
    width, height = LABELS + PANEL * len(panels), TOP + ROW * len(rows) + 24
    shapes = [f'<rect width="{width}" height="{height}" fill="#fff"/>']
    for place, name in enumerate(series):
        x = LABELS + 90 * place
        shapes.append(f'<rect x="{x}" y="10" width="11" height="11" fill="{COLOURS[place]}"/>')
        shapes.append(_text(x + 16, 20, name))
    for place, row in enumerate(rows):
        shapes.append(_text(LABELS - 14, TOP + ROW * place + BAR + 4, row, 'text-anchor="end"'))
    for place, (title, panel) in enumerate(panels.items()):
        shapes.extend(_panel(title, panel, LABELS + PANEL * place, height - 24))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            'font-family="sans-serif" font-size="12" fill="#222">',
            *shapes,
            "</svg>\n",
        ]
    )


def _panel(title: str, panel: Panel, left: int, bottom: int) -> Iterator[str]:
    logs = [math.log(value) for ratios in panel.values() for value in ratios.values()]
    low, high = min(0, *logs), max(1, *logs)

    def x_of(value: float) -> float:
        return left + (math.log(value) - low) / (high - low) * (PANEL - VALUE_ROOM)

    yield _text(left, TOP - 14, f"{title} (log scale)", 'font-weight="bold"')
    for tick in (0.5, 1, 2, 5, 10, 100, 1000):
        if low <= math.log(tick) <= high:
            x, colour = x_of(tick), "#222" if tick == 1 else "#e4e4e4"
            yield f'<path d="M{x:.1f} {TOP - 6}V{bottom}" stroke="{colour}"/>'
            yield _text(x, bottom + 14, f"{tick:g}", 'text-anchor="middle"')
    for place, ratios in enumerate(panel.values()):
        for row, value in enumerate(ratios.values()):
            start, end = sorted((x_of(1), x_of(value)))
            y = TOP + ROW * row + (BAR + 1) * place
            yield (
                f'<rect x="{start:.1f}" y="{y}" width="{end - start:.1f}" height="{BAR}" '
                f'fill="{COLOURS[place]}"/>'
            )
            yield _text(end + 4, y + BAR - 2, f"{value:,.0f}" if value >= 100 else f"{value:.3g}")


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{text}</text>'

"""Charts and tables as HTML text. Every name that passes through here is escaped."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 440, 250, 52, 42, 12
_COLOURS = ("#7a8b99", "#d1495b", "#00798c", "#b8860b")
Points = Sequence[Sequence[float]]


def _ticks(low: float, high: float) -> list[float]:
    rough = (high - low or abs(high) or 1) / 5
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step)
    return [number * step for number in range(first, max(math.ceil(high / step), first + 1) + 1)]


def line_chart(title: str, x_name: str, series: dict[str, Points]) -> str:
    series = {name: points for name, points in series.items() if points}
    if not series:
        return ""
    xs, ys = (_ticks(min(axis), max(axis)) for axis in zip(*(p for own in series.values() for p in own), strict=True))

    def x(value: float) -> str:
        return f"{_LEFT + (value - xs[0]) / (xs[-1] - xs[0]) * (_WIDTH - _LEFT - 2 * _MARGIN):.1f}"

    def y(value: float) -> str:
        return f"{_HEIGHT - _BOTTOM - (value - ys[0]) / (ys[-1] - ys[0]) * (_HEIGHT - _BOTTOM - _MARGIN):.1f}"

    parts = [f'<path class="grid" d="M{x(xs[0])} {y(tick)}H{x(xs[-1])}"/>' for tick in ys]
    parts += [f'<text x="{_LEFT - 6}" y="{y(tick)}" dy="4" text-anchor="end">{tick:.4g}</text>' for tick in ys]
    parts += [f'<text x="{x(tick)}" y="{_HEIGHT - _BOTTOM + 16}" text-anchor="middle">{tick:.4g}</text>' for tick in xs]
    parts.append(f'<text x="{_WIDTH // 2}" y="{_HEIGHT - 6}" text-anchor="middle">{escape(x_name)}</text>')
    legend = []
    for number, (name, points) in enumerate(series.items()):
        colour = _COLOURS[number % len(_COLOURS)]
        parts.append(f'<polyline stroke="{colour}" points="{" ".join(f"{x(a)},{y(b)}" for a, b in points)}"/>')
        parts += [f'<circle cx="{x(a)}" cy="{y(b)}" r="2.5" fill="{colour}"/>' for a, b in points if len(points) <= 40]
        legend.append(f'<span style="color:{colour}">&#9679; {escape(name)}</span>')
    drawing = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'
    return f"<section><h2>{escape(title)}</h2>{' '.join(legend)}{drawing}</section>"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f'<td class="number">{value:.4f}</td>'
    if type(value) is int:
        return f'<td class="number">{value:,}</td>'
    return f"<td>{'none' if value is None else escape(str(value))}</td>"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]], shares: Sequence[float] = ()) -> str:
    """`shares` adds a bar to each row."""
    bars = [f'<td><meter value="{share:.4f}"></meter></td>' for share in shares]
    lines = [f"<tr>{''.join(map(_cell, row))}{bars[number] if bars else ''}</tr>" for number, row in enumerate(rows)]
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    return f"<section><h2>{escape(title)}</h2><table><tr>{head}</tr>{''.join(lines)}</table></section>"

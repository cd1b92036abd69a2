"""Charts and tables as HTML text. Every name that passes through here is escaped."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

_WIDTH, _HEIGHT = 620, 380
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 600, 26, 332  # the edges of the plot
_MOST_DOTS = 40  # on one line

Points = Sequence[Sequence[float]]


class Series(NamedTuple):
    name: str
    points: Points
    style: str  # classes of the page's style sheet
    is_joined: bool = True


def _ticks(low: float, high: float, is_whole: bool = False) -> list[float]:
    rough = max((high - low or abs(high) or 1) / 6, is_whole)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step)
    return [number * step for number in range(first, max(math.ceil(high / step), first + 1) + 1)]


def section(title: str, body: str, note: str = "", style: str = "") -> str:
    caption = f'<p class="note">{escape(note)}</p>' if note else ""
    return f'<section class="{style}"><h2>{escape(title)}</h2>{caption}{body}</section>'


def chart(title: str, x_name: str, series: Sequence[Series], marks: Mapping[str, float], note: str = "") -> str:
    """`marks` are named places on the x axis."""
    series = [one for one in series if one.points]
    if not series:
        return ""
    all_x, all_y = zip(*(point for one in series for point in one.points), strict=True)
    xs = _ticks(min(all_x), max(all_x), all(type(value) is int for value in all_x))
    ys = _ticks(min(all_y), max(all_y))

    def x(value: float) -> str:
        return f"{_LEFT + (value - xs[0]) / (xs[-1] - xs[0]) * (_RIGHT - _LEFT):.1f}"

    def y(value: float) -> str:
        return f"{_BOTTOM - (value - ys[0]) / (ys[-1] - ys[0]) * (_BOTTOM - _TOP):.1f}"

    parts = [f'<path class="grid" d="M{_LEFT} {y(tick)}H{_RIGHT}"/>' for tick in ys]
    parts += [f'<text x="{_LEFT - 8}" y="{y(tick)}" dy="4" text-anchor="end">{tick:,.6g}</text>' for tick in ys]
    parts += [f'<text x="{x(tick)}" y="{_BOTTOM + 20}">{tick:,.6g}</text>' for tick in xs]
    parts.append(f'<text x="{(_LEFT + _RIGHT) // 2}" y="{_HEIGHT - 6}">{escape(x_name)}</text>')
    for number, (name, place) in enumerate(marks.items()):
        parts.append(f'<path class="mark" d="M{x(place)} {_TOP - 4}V{_BOTTOM}"/>')
        label = f'y="{_TOP - 10}"' if number == 0 else f'y="{_BOTTOM - 6}" dx="-5" text-anchor="end"'
        parts.append(f'<text x="{x(place)}" {label}>{escape(name)}</text>')
    for one in series:
        line = " ".join(f"{x(a)},{y(b)}" for a, b in one.points)
        shapes = [f'<polyline points="{line}"/>'] if one.is_joined else []
        if len(one.points) <= _MOST_DOTS or not one.is_joined:
            radius = 3 if one.is_joined else 5.5
            shapes += [
                f'<circle cx="{x(a)}" cy="{y(b)}" r="{radius}"><title>{a:.4g}: {number_text(b)}</title></circle>'
                for a, b in one.points
            ]
        parts.append(f'<g class="{one.style}">{"".join(shapes)}</g>')
    legend = "".join(f'<span class="{one.style}">&#9679; {escape(one.name)}</span>' for one in series)
    drawing = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'
    return section(title, f'<p class="legend">{legend}</p>{drawing}', note)


def number_text(value: float) -> str:
    if value == int(value) or abs(value) >= 1000:
        return f"{round(value):,}"
    return f"{value:.4f}" if abs(value) < 10 else f"{value:.2f}"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _cell(value: Any) -> str:
    if _is_number(value):
        return f'<td class="number">{number_text(value)}</td>'
    return '<td class="number">&ndash;</td>' if value is None else f"<td>{escape(str(value))}</td>"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], sizes: Sequence[float] = ()) -> str:
    """`sizes` adds a bar to each row."""
    rows, largest = list(rows), max([*sizes, 1e-12])
    bars = [f'<td class="bar"><i style="width:{max(size, 0) / largest:.1%}"></i></td>' for size in sizes]
    lines = [f"<tr>{''.join(map(_cell, row))}{bars[number] if bars else ''}</tr>" for number, row in enumerate(rows)]
    head = ""
    for number, name in enumerate(header):
        style = "number" if any(row[number] is None or _is_number(row[number]) for row in rows) else ""
        head += f'<th class="{style}">{escape(name)}</th>'
    return f'<div class="scroll"><table><tr>{head}{"<th></th>" if bars else ""}</tr>{"".join(lines)}</table></div>'

"""Results beside their targets, as a table and a chart."""

from dataclasses import dataclass
from html import escape

_TIMES = ("ms", "s")
_LABELS, _PER_TARGET, _LONGEST, _LINE, _TOP = 400, 150, 2.0, 24, 36


@dataclass(frozen=True)
class Result:
    workload: str
    unit: str
    own: float
    against: str
    other: float
    target: float
    at_most: bool = False  # the target bounds our share of the other's time, and not our speed
    note: str = ""

    @property
    def ratio(self):
        return self.other / self.own if self.unit in _TIMES and not self.at_most else self.own / self.other

    @property
    def attained(self):
        """The share of the target, which is 1 or more once that is met."""
        return self.target / self.ratio if self.at_most else self.ratio / self.target

    def cells(self):
        own, other = (f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" for value in (self.own, self.other))
        target = f"{'at most ' * self.at_most}{self.target:g}{'' if self.attained >= 1 else ', **missed**'}"
        return self.workload, f"{own} {self.unit}", f"{self.against}: {other}", f"{self.ratio:.2f}", target, self.note


def line(cells):
    return f"| {' | '.join(cells)} |"


HEADER = [line(["Workload", "one-embedding", "Against", "Ratio", "Target", "Notes"]), line(["---"] * 6)]


def table(results):
    return "\n".join([*HEADER, *(line(result.cells()) for result in results), ""])


def chart(results):
    """Return an SVG with a bar for each result, as long as its share of its target, up to twice that."""
    width, height, goal = _LABELS + _LONGEST * _PER_TARGET + 130, _TOP + _LINE * len(results) + 8, _LABELS + _PER_TARGET
    parts = [f'<rect width="{width:g}" height="{height}" fill="white"/>']
    for number, result in enumerate(results):
        y, length = _TOP + _LINE * number, _PER_TARGET * min(result.attained, _LONGEST)
        colour, bound = "#2a7f62" if result.attained >= 1 else "#c8553d", "at most " * result.at_most
        figures = f"{result.ratio:.2f} ({bound}{result.target:g})"
        parts += [
            f'<text x="{_LABELS - 8}" y="{y + 13}" text-anchor="end">{escape(result.workload.replace("`", ""))}</text>',
            f'<rect x="{_LABELS}" y="{y}" width="{length:.1f}" height="17" fill="{colour}"/>',
            f'<text x="{max(_LABELS + length, goal) + 6:.1f}" y="{y + 13}">{figures}</text>',
        ]
    parts += [
        f'<path d="M{goal} {_TOP - 8}V{height - 6}" stroke="black" stroke-dasharray="4 3"/>',
        f'<text x="{goal}" y="{_TOP - 14}" text-anchor="middle">target</text>',
    ]
    size = f'width="{width:g}" height="{height}" font-family="sans-serif" font-size="13"'
    title = "<title>Each workload's ratio, with its target in brackets</title>"
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', title, *parts, "</svg>", ""])

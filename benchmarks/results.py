"""Results beside their targets, as a table, and a chart of those against other libraries."""

from dataclasses import dataclass
from html import escape

_TIMES = ("ms", "s")
_PEERS = ("FBGEMM", "PyTorch", "TorchRec", "Vowpal Wabbit")
_LABELS, _PER_UNIT, _LINE, _TOP = 340, 50, 24, 36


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
    """Return an SVG with a bar for each comparison with another library, as long as our speed over that one's."""
    shown = [result for result in results if result.against.startswith(_PEERS)]
    longest = max((result.ratio for result in shown), default=1)
    width, height, even = _LABELS + longest * _PER_UNIT + 230, _TOP + _LINE * len(shown) + 8, _LABELS + _PER_UNIT
    parts = [f'<rect width="{width:.0f}" height="{height}" fill="white"/>']
    for number, result in enumerate(shown):
        y, length = _TOP + _LINE * number, _PER_UNIT * result.ratio
        colour, figure = "#2a7f62" if result.ratio >= 1 else "#c8553d", f"{result.ratio:.1f} times {result.against}"
        parts += [
            f'<text x="{_LABELS - 8}" y="{y + 13}" text-anchor="end">{escape(result.workload.replace("`", ""))}</text>',
            f'<rect x="{_LABELS}" y="{y}" width="{length:.1f}" height="17" fill="{colour}"/>',
            f'<text x="{max(_LABELS + length, even) + 6:.1f}" y="{y + 13}">{escape(figure)}</text>',
        ]
    parts += [
        f'<path d="M{even} {_TOP - 8}V{height - 6}" stroke="black" stroke-dasharray="4 3"/>',
        f'<text x="{even}" y="{_TOP - 14}" text-anchor="middle">as fast</text>',
    ]
    size = f'width="{width:.0f}" height="{height}" font-family="sans-serif" font-size="13"'
    title = "<title>Our speed over that of other libraries</title>"
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', title, *parts, "</svg>", ""])

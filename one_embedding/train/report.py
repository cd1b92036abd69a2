"""A run's report: one page with nothing to fetch, and the same figures as JSON Lines."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from html import escape
from typing import Any

from ..store.files import replace_file
from .charts import line_chart, table
from .run import Run
from .trainer import Standing

PAGE, LINES = "report.html", "metrics.jsonl"
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; margin: 2em auto; max-width: 72em; padding: 0 1em; color: #222 }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(21em, 1fr)); gap: 1em 2.5em }
h2 { font-size: 1.05em; margin-bottom: .3em } table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .15em .6em .15em 0; border-bottom: 1px solid #e5e5e5; overflow-wrap: anywhere }
.number { font-variant-numeric: tabular-nums; white-space: nowrap } .warning { background: #fff4d6; padding: .5em }
svg text { font-size: 12px; fill: #555 } .grid { stroke: #e5e5e5 } polyline { fill: none; stroke-width: 1.6 }
"""


def _hit_rate(tier: dict[str, Any]) -> float | None:
    """A row that a prefetch had to bring up was not in the cache either."""
    asked = tier["hits"] + tier["misses"]
    return max(tier["hits"] - tier.get("prefetched", 0), 0) / asked if asked else None


def _flat(results: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in results.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name} ")
        elif not isinstance(value, list):
            yield prefix + name, value


def write(run: Run, standing: Standing, scores: Any, columns: dict[str, Any], tiers: list[dict[str, Any]]) -> None:
    results, seconds = run.results or {}, standing.seconds
    curves = {name: figures["curve"] for name, figures in (scores or {}).items()}
    records = [
        *standing.history,
        *({"kind": "calibration", "label": n, "predicted": p, "observed": o} for n in curves for p, o in curves[n]),
        *({"kind": "column", "name": name, **counts} for name, counts in columns.items()),
        *({"kind": "tier", **tier, "hit_rate": _hit_rate(tier)} for tier in tiers),
        *({"kind": "time", "part": part, "seconds": value} for part, value in seconds.items()),
        {"kind": "result", **results},
    ]
    replace_file(run.folder / LINES, "".join(json.dumps(record, allow_nan=False) + "\n" for record in records).encode())

    def over_time(figure: str) -> dict[str, Any]:
        points = [entry for entry in standing.history if entry[figure] is not None]
        kinds = {"training, before each update": "train", "validation": "valid"}
        return {name: [(e["epoch"], e[figure]) for e in points if e["kind"] == kind] for name, kind in kinds.items()}

    top = max((value for curve in curves.values() for point in curve for value in point), default=0)
    most_rows = max((counts["rows"] for counts in columns.values()), default=0) or 1
    sections = [
        line_chart("Log loss", "epoch", over_time("logloss")),
        line_chart("AUC", "epoch", over_time("auc")),
        line_chart(
            "Calibration: observed rate", "predicted rate", {"(ideal)": [(0, 0), (top, top)] * bool(top), **curves}
        ),
        table("Results", ["figure", "value"], _flat(results)),
        table("Settings", ["option", "value"], ((name, str(value)) for name, value in asdict(run.settings).items())),
        "<div>"
        + table(
            "Time", ["part", "seconds"], seconds.items(), [value / sum(seconds.values()) for value in seconds.values()]
        )
        + table("Tiers", ["tier", "rows", "hit rate"], ((t["tier"], t["rows"], _hit_rate(t)) for t in tiers))
        + "</div>",
        table(
            "Columns (estimated above 4,096 values)",
            ["column", "values", "rows"],
            ((name, counts["values"], counts["rows"]) for name, counts in columns.items()),
            [counts["rows"] / most_rows for counts in columns.values()],
        ),
    ]
    title = escape(
        f"{run.settings.model} on {', '.join(name for name, _ in run.data[:3])}{', ...' * (len(run.data) > 3)}"
    )
    warnings = "".join(f'<p class="warning">{escape(warning)}</p>' for warning in results.get("warnings", ()))
    page = (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>{warnings}<main>{''.join(sections)}</main></html>"
    )
    replace_file(run.folder / PAGE, page.encode(errors="replace"))

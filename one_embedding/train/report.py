"""A run's report: one page with nothing to fetch, and the same figures as JSON Lines."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from html import escape
from pathlib import Path
from typing import Any

from .._io.files import replace_file
from .charts import line_chart, table
from .run import Run
from .state import TrainState

PAGE, LINES = "report.html", "metrics.jsonl"
Record = dict[str, Any]  # a line of the second, with its `kind`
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
        if name == "columns":
            continue
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name} ")
        elif not isinstance(value, list):
            yield prefix + name, value


def records_of(state: TrainState, columns: dict[str, Any], tiers: list[dict[str, Any]]) -> list[Record]:
    records = [
        *state.history,
        *({"kind": "column", "name": name, **counts} for name, counts in columns.items()),
        *({"kind": "tier", **tier, "hit_rate": _hit_rate(tier)} for tier in tiers),
        *({"kind": "time", "part": part, "seconds": value} for part, value in state.seconds.items()),
    ]
    return with_scores(records, state.best_scores or {})


def with_scores(records: list[Record], scores: dict[str, Any]) -> list[Record]:
    """Return the records with the calibration curves of these labels' scores, in place of any others."""
    points = (
        {"kind": "calibration", "label": label, "predicted": predicted, "observed": observed}
        for label, figures in scores.items()
        for predicted, observed in figures.get("curve", ())
    )
    return [*(record for record in records if record["kind"] != "calibration"), *points]


def with_time(records: list[Record], part: str, seconds: float) -> list[Record]:
    others = (record for record in records if record.get("part") != part)
    return [*others, {"kind": "time", "part": part, "seconds": seconds}]


def read_records(folder: Path) -> list[Record]:
    """Return what `write` was given. Nothing needs the report, so it may have been deleted."""
    lines = (folder / LINES).read_text().splitlines() if (folder / LINES).exists() else []
    return [record for record in map(json.loads, lines) if record["kind"] != "result"]


def write(run: Run, records: list[Record]) -> None:
    lines = (json.dumps(record, allow_nan=False) for record in [*records, {"kind": "result", **(run.results or {})}])
    replace_file(run.folder / LINES, "".join(f"{line}\n" for line in lines).encode())
    replace_file(run.folder / PAGE, _page(run, records).encode(errors="replace"))


def _page(run: Run, records: list[Record]) -> str:
    def of_kind(kind: str) -> list[Record]:
        return [record for record in records if record["kind"] == kind]

    def over_time(figure: str) -> dict[str, Any]:
        kinds = {"training, before each update": "train", "validation": "valid"}
        return {
            name: [(entry["epoch"], entry[figure]) for entry in of_kind(kind) if entry[figure] is not None]
            for name, kind in kinds.items()
        }

    results, tiers = run.results or {}, of_kind("tier")
    seconds = {record["part"]: record["seconds"] for record in of_kind("time")}
    columns = {record["name"]: record for record in of_kind("column")}
    curves: dict[str, list[tuple[float, float]]] = {}
    for point in of_kind("calibration"):
        curves.setdefault(point["label"], []).append((point["predicted"], point["observed"]))
    top = max((value for curve in curves.values() for point in curve for value in point), default=0)
    most_rows = max((counts["rows"] for counts in columns.values()), default=0) or 1
    sections = [
        *(line_chart(title, "epoch", over_time(figure)) for figure, title in run.task.charts.items()),
        line_chart(
            "Calibration: observed rate", "predicted rate", {"(ideal)": [(0, 0), (top, top)] if top else [], **curves}
        ),
        table("Results", ["figure", "value"], _flat(results)),
        table("Settings", ["option", "value"], ((name, str(value)) for name, value in asdict(run.settings).items())),
        "<div>"
        + table(
            "Time", ["part", "seconds"], seconds.items(), [value / sum(seconds.values()) for value in seconds.values()]
        )
        + table("Tiers", ["tier", "rows", "hit rate"], ((t["tier"], t["rows"], t["hit_rate"]) for t in tiers))
        + "</div>",
        table(
            "Columns (estimated above 4,096 values)",
            ["column", "values", "rows"],
            ((name, counts["values"], counts["rows"]) for name, counts in columns.items()),
            [counts["rows"] / most_rows for counts in columns.values()],
        ),
    ]
    title = escape(
        f"{run.settings.model} on {', '.join(name for name, _ in run.data[:3])}{', ...' if len(run.data) > 3 else ''}"
    )
    warnings = "".join(f'<p class="warning">{escape(warning)}</p>' for warning in results.get("warnings", ()))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>{warnings}<main>{''.join(sections)}</main></html>"
    )

"""A run's report: one page with nothing to fetch, and the same figures as JSON Lines."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .._io.files import replace_file
from .report_page import Page
from .run import Run
from .state import TrainState

PAGE, LINES = "report.html", "metrics.jsonl"
Record = dict[str, Any]  # a line of the second, with its `kind`


def _hit_rate(tier: dict[str, Any]) -> float | None:
    """A row that a prefetch had to bring up was not in the cache either."""
    asked = tier["hits"] + tier["misses"]
    return max(tier["hits"] - tier.get("prefetched", 0), 0) / asked if asked else None


def records_of(state: TrainState, columns: dict[str, Any], tiers: list[dict[str, Any]]) -> list[Record]:
    records = [
        *state.history,
        *({"kind": "column", "name": name, **counts} for name, counts in columns.items()),
        *({"kind": "tier", **tier, "hit_rate": _hit_rate(tier)} for tier in tiers),
        *({"kind": "time", "part": part, "seconds": value} for part, value in state.seconds.items()),
    ]
    if state.importance is not None:
        figure, harms = state.importance["importance_in"], state.importance["importance"]
        records += [{"kind": "importance", "column": name, "figure": figure, "harm": harms[name]} for name in harms]
    return [*records, *_calibration(state.best_scores or {})]


def _calibration(scores: dict[str, Any]) -> Iterator[Record]:
    for label, figures in scores.items():
        for predicted, observed in figures.get("curve", ()):
            yield {"kind": "calibration", "label": label, "predicted": predicted, "observed": observed}


def with_test_scores(records: list[Record], scores: dict[str, Any], had_some: bool) -> list[Record]:
    """The kind `calibration` is the test data's if there is any, so validation's curves then take another."""
    earlier = [] if had_some else [record for record in records if record["kind"] == "calibration"]
    others = [record for record in records if record["kind"] != "calibration"]
    return [*others, *({**record, "kind": "valid_calibration"} for record in earlier), *_calibration(scores)]


def with_trials(records: list[Record], trials: Sequence[Record]) -> list[Record]:
    others = (record for record in records if record["kind"] != "trial")
    return [*others, *({"kind": "trial", **trial} for trial in trials)]


def with_time(records: list[Record], part: str, seconds: float) -> list[Record]:
    others = (record for record in records if record.get("part") != part)
    return [*others, {"kind": "time", "part": part, "seconds": seconds}]


def read_records(folder: Path) -> list[Record]:
    """Return what `write` was given. Nothing needs the report, so it may have been deleted."""
    lines = (folder / LINES).read_text().splitlines() if (folder / LINES).exists() else []
    return [record for record in map(json.loads, lines) if record["kind"] != "result"]


def write(run: Run, records: list[Record], has_result: bool = True) -> None:
    result = [{"kind": "result", **(run.results or {})}] if has_result else []
    lines = (json.dumps(record, allow_nan=False) for record in [*records, *result])
    replace_file(run.folder / LINES, "".join(f"{line}\n" for line in lines).encode())
    replace_file(run.folder / PAGE, Page(run, records).html().encode(errors="replace"))

"""Figures, arranged for people: several labels' as one set, and slices and trials as tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._io.progress import Progress

Table = tuple[list[str], list[list[Any]]]  # a header, and rows
_TRIAL_FIGURES = ("auc", "logloss", "rmse", "mae", "recall", "ndcg")


def summary(by_label: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return one label's figures, or several labels' means with each one's own under `labels`."""
    figures = {name: {key: value for key, value in own.items() if key != "curve"} for name, own in by_label.items()}
    if len(figures) == 1:
        return next(iter(figures.values()))
    names = dict.fromkeys(key for own in figures.values() for key in own if key != "groups")
    columns = {key: [own[key] for own in figures.values() if key in own] for key in names}
    return {
        **{key: None if None in column else float(np.mean(column)) for key, column in columns.items()},
        "labels": figures,
    }


def slice_table(title: str, slices: dict[str, dict[str, Any]]) -> Table:
    names = [name for name in next(iter(slices.values()), ()) if name != "labels"]
    return [title, *names], [[key, *(figures.get(name) for name in names)] for key, figures in slices.items()]


def _setting(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return name if value else f"no {name}"
    return f"{name} {value:.2g}" if isinstance(value, float) else f"{name} {value}"


def trial_table(trials: Sequence[dict[str, Any]]) -> Table:
    """The first trial is of the defaults, and the others show how they differ from it."""
    figures = [name for name in _TRIAL_FIGURES if any(f"valid_{name}" in one for one in trials)]
    rows = []
    for trial in trials:
        changed = [_setting(*pair) for pair in trial["settings"].items() if pair not in trials[0]["settings"].items()]
        scores = [trial.get(f"valid_{name}") for name in figures]
        rows.append(
            [trial["trial"], trial["state"], *scores, round(trial["seconds"]), ", ".join(changed) or "defaults"]
        )
    return ["trial", "state", *figures, "seconds", "settings"], rows


def with_warnings(results: dict[str, Any], warnings: list[str], progress: Progress) -> dict[str, Any]:
    """Show the warnings now, and add them to the results if there are any."""
    progress.warn(warnings)
    return {**results, "warnings": warnings} if warnings else results

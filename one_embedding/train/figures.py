"""The figures of several labels, as one set."""

from typing import Any

import numpy as np


def summary(by_label: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return one label's figures, or several labels' means with each one's own under `labels`."""
    figures = {name: {key: value for key, value in own.items() if key != "curve"} for name, own in by_label.items()}
    first, *others = figures.values()
    if not others:
        return first
    columns = {key: [own[key] for own in figures.values()] for key in first if key != "groups"}
    return {
        **{key: None if None in column else float(np.mean(column)) for key, column in columns.items()},
        "labels": figures,
    }

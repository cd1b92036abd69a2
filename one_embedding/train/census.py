"""What training sees of each column: its distinct values, its rows, its range and how often it is missing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..data.drift import Profile, missing_by_column
from ..data.examples import Examples
from ..data.schema import Schema
from ..kernels.threads import parallel
from ..store.table.batch import KeyBatch

_KEPT = 4096  # so an estimate is good to about 2%, and exact below this many values
_PROFILED_ROWS = 2048  # of each window
_BYTES_PER_KEY = 64  # each lies in another cache line
_ONE_TABLE = np.zeros(1, np.int64)


def spread_rows(examples: Examples) -> Examples:
    """Return few enough rows to look at closely. They are drawn at random, since a stride could meet a pattern."""
    if len(examples) <= _PROFILED_ROWS:
        return examples
    return examples[np.random.default_rng(0).choice(len(examples), _PROFILED_ROWS, replace=False)]


class Census:
    """Keys are uniform hashes, so a column's smallest ones are a fair sample, and their spacing gives its size."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._names = schema, [*schema.ids, *schema.bags]
        # The extremes over all windows, so that a window which is seen again after a resume changes nothing.
        self.extremes: dict[str, np.ndarray] = {}
        self.smallest = [np.empty(0, np.int64) for _ in self._names]

    def add(self, examples: Examples) -> None:
        columns = examples.keys_by_column()

        def add_columns(start: int, stop: int) -> None:
            for number in range(start, stop):
                kept, keys = self.smallest[number], columns[number]
                both = np.concatenate([kept, keys[keys < kept[-1]] if len(kept) == _KEPT else keys])
                distinct = KeyBatch.of_keys(both, _ONE_TABLE, with_tables=False)  # far quicker than sorting the repeats
                self.smallest[number] = np.sort(distinct.keys[: distinct.count[0]])[:_KEPT]

        parallel(add_columns, len(columns), _BYTES_PER_KEY * len(examples))
        if len(examples) >= _PROFILED_ROWS // 2 or not self.extremes:  # a short last window would be noise
            self._add_extremes(spread_rows(examples))

    def _add_extremes(self, rows: Examples) -> None:
        ordered = np.sort(np.where(rows.missing, np.nan, rows.dense), 0)  # the missing come last
        counts, columns = (~rows.missing).sum(0), np.arange(rows.dense.shape[1])
        outliers = counts // 100
        found = {
            "missing": missing_by_column(self._schema, rows).mean(0),
            "minus_lowest": -ordered[outliers, columns],
            "highest": ordered[counts - 1 - outliers, columns],
        }
        self.extremes = {name: np.fmax(values, self.extremes.get(name, values)) for name, values in found.items()}

    def profile(self, shares: dict[str, dict[str, float]]) -> Profile:
        """`shares` are those of some training rows, under the finished model."""
        profile: dict[str, dict[str, Any]] = {}
        for name, missing in zip([*self._schema.dense, *self._names], self.extremes["missing"], strict=True):
            profile[name] = {"missing_share": float(missing)}
        for name in self._names:
            profile[name]["unknown_share"] = shares[name]["unknown_share"]
        for name, place in self._schema.dense_places.items():
            lowest, highest = -self.extremes["minus_lowest"][place], self.extremes["highest"][place]
            profile[name] |= {"lowest": np.nan_to_num(lowest).tolist(), "highest": np.nan_to_num(highest).tolist()}
        return profile

    def result(self, count_rows: Callable[[np.ndarray], int]) -> dict[str, Any]:
        columns = {}
        for name, keys in zip(self._names, self.smallest, strict=True):
            values = len(keys) if len(keys) < _KEPT else (_KEPT - 1) / (float(keys[-1]) / 2**64 + 0.5)
            with_rows = count_rows(keys)
            columns[name] = {"values": round(values), "rows": round(values * with_rows / max(len(keys), 1))}
        return columns

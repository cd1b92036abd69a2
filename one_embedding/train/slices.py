"""Figures for parts of the rows that are scored: for each file, or for each value of a column."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.chunks import RULES, DataError, natural_order
from ..data.columns import plain
from ..data.ids import hash_ids
from ..embedding.keys import missing_key
from .figures import summary
from .scorer import Scored, add_rows
from .tasks.task import Metrics, Task

MAX_SLICES = 1000
_MISSING = "(missing)"


class _Slices:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._open: dict[str, Metrics] = {}
        self._figures: dict[str, dict[str, Any]] = {}

    def _add(self, name: str, batch: Scored, rows: np.ndarray) -> None:
        if name not in self._open:
            self._open[name], self._figures[name] = self._task.new_metrics(), {"rows": 0}
        add_rows(self._open[name], batch.examples[rows], batch.outputs[rows])
        self._figures[name]["rows"] += len(rows)

    def _close(self, name: str) -> None:
        self._figures[name] |= summary(self._open.pop(name).result())


class ByFile(_Slices):
    def __init__(self, task: Task, row_counts: list[tuple[str, int]]) -> None:
        super().__init__(task)
        self._names, self._rows_seen = [name for name, _ in row_counts], 0
        self._ends = np.cumsum([rows for _, rows in row_counts])

    def __call__(self, batch: Scored) -> None:
        files = self._ends.searchsorted(self._rows_seen + np.arange(len(batch.examples)), "right")
        self._rows_seen += len(batch.examples)
        for file in np.unique(files):
            self._add(self._names[file], batch, np.flatnonzero(files == file))
            if self._ends[file] <= self._rows_seen:
                self._close(self._names[file])

    def result(self) -> dict[str, Any]:
        return self._figures


class ByValue(_Slices):
    def __init__(self, task: Task, column: str) -> None:
        super().__init__(task)
        self._column, self._names = column, {missing_key(""): _MISSING}  # a value is named as it is first spelled

    def __call__(self, batch: Scored) -> None:
        values = plain(batch.examples.kept[self._column])
        if pa.types.is_nested(values.type):
            raise DataError(f"--by needs one value in each row, but {self._column!r} holds {values.type}.")
        texts = pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")
        names = pc.unique(texts)
        numbers = pc.index_in(texts, names).to_numpy()
        keys = hash_ids("", self._column, names, RULES).tolist()
        for number, (key, name) in enumerate(zip(keys, names.to_pylist(), strict=True)):
            self._add(self._names.setdefault(key, name), batch, np.flatnonzero(numbers == number))
            if len(self._open) > MAX_SLICES:
                raise DataError(
                    f"--by is for a column of at most {MAX_SLICES:,} values, and {self._column!r} has more. "
                    "For the mean AUC within each of many values, train with --group."
                )

    def result(self) -> dict[str, Any]:
        for name in list(self._open):
            self._close(name)
        return {name: self._figures[name] for name in sorted(self._figures, key=natural_order)}

"""How many distinct values, and how many rows, each column has."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..data.examples import Examples
from ..data.schema import Schema
from ..store.table.batch import KeyBatch

_KEPT = 4096  # so an estimate is good to about 2%, and exact below this many values
_ONE_TABLE = np.zeros(1, np.int64)


class Census:
    """Keys are uniform hashes, so a column's smallest ones are a fair sample, and their spacing gives its size."""

    def __init__(self, schema: Schema) -> None:
        self._names = [*schema.sparse, *schema.bags]
        self.smallest = [np.empty(0, np.int64) for _ in self._names]

    def add(self, examples: Examples) -> None:
        for number, (kept, keys) in enumerate(zip(self.smallest, examples.keys_by_column(), strict=True)):
            both = np.concatenate([kept, keys[keys < kept[-1]] if len(kept) == _KEPT else keys])
            distinct = KeyBatch.of_keys(both, _ONE_TABLE, with_tables=False)  # far quicker than sorting the repeats
            self.smallest[number] = np.sort(distinct.keys[: distinct.count[0]])[:_KEPT]

    def result(self, count_rows: Callable[[np.ndarray], int]) -> dict[str, Any]:
        columns = {}
        for name, keys in zip(self._names, self.smallest, strict=True):
            values = len(keys) if len(keys) < _KEPT else (_KEPT - 1) / (float(keys[-1]) / 2**64 + 0.5)
            with_rows = count_rows(keys)
            columns[name] = {"values": round(values), "rows": round(values * with_rows / max(len(keys), 1))}
        return columns

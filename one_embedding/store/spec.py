"""What a table is, wherever its rows are kept."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..kernels import codes, kernels_for
from ..kernels.arrays import Array
from .initializers import describe_initializer

KEY_SPACES = ("shared", "per_table")
MAX_TABLES = 256
KEY_HASH_VERSION = 1


@dataclass(frozen=True)
class TableSpec:
    name: str
    column_dims: tuple[int, ...]
    initializers: tuple[tuple[dict[str, Any], ...], ...]  # by table, then by column
    key_type: str = "int64"
    key_space: str = "shared"
    padding_idx: int | None = None
    seed: int = 0
    row_dtype: str = "float32"

    @property
    def dim(self) -> int:
        return sum(self.column_dims)

    @property
    def num_tables(self) -> int:
        return len(self.initializers)

    @cached_property
    def tables_differ(self) -> bool:
        """Say whether a new key's table has any bearing on its values."""
        return any(table != self.initializers[0] for table in self.initializers)

    @cached_property
    def _descriptions(self) -> tuple[Array, Array]:
        described = [[describe_initializer(column) for column in table] for table in self.initializers]
        return np.array(described), np.cumsum([0, *self.column_dims])

    def explain_fault(self, kind: int, value: int) -> ValueError:
        if kind == codes.BAD_TABLE:
            return ValueError(
                f"table_ids holds {value}, but {self.name!r} has {self.num_tables} tables. "
                f"Use table ids from 0 to {self.num_tables - 1}."
            )
        return ValueError(
            f"The id {value} does not fit key_space='per_table' of {self.name!r}, which takes ids from 0 to "
            f"2**{codes.TABLE_SHIFT} - 1. Reduce the ids, or make them distinct and use key_space='shared'."
        )

    def write_initial_rows(
        self, keys: Array, count: Array, tables: Array, found: Array, state: Array, targets: Array, out: Array
    ) -> None:
        """Run the `initial_values` kernel with this table's seed and initializers."""
        kernels_for(out).initial_values(keys, count, tables, found, self.seed, *self._descriptions, state, targets, out)

    def read_rows(
        self, keys: Array, count: Array, tables: Array, slots: Array, values: Array, inverse: Array, out: Array
    ) -> None:
        """Run the `read_rows` kernel with this table's seed and initializers."""
        kernels_for(out).read_rows(keys, count, tables, slots, self.seed, *self._descriptions, values, inverse, out)

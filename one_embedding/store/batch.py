"""A batch's distinct keys, and the gradients that wait for a step."""

from dataclasses import dataclass

import numpy as np

from ..kernels import codes, kernels_for
from ..kernels.arrays import Array
from .protocols import Located
from .spec import TableSpec

MAX_IDS = 2**30
NOTHING = np.empty(0, np.int64)
_NO_STATE = np.empty(0, np.float32)
_NO_TABLES = np.empty(0, np.uint8)


@dataclass(frozen=True)
class KeyBatch:
    keys: Array  # distinct, padded to the number of ids
    count: Array
    inverse: Array  # each id's place in `keys`, or -1 for padding
    tables: Array  # each key's lowest table; empty where all tables initialise alike

    @classmethod
    def of_ids(cls, spec: TableSpec, ids: Array, table_ids: Array) -> "KeyBatch":
        """Check and deduplicate flat int64 ids, along which `table_ids` repeats."""
        if len(ids) > MAX_IDS:
            raise ValueError(f"A lookup takes at most {MAX_IDS:,} ids, but got {len(ids):,}. Use smaller batches.")
        padding = NOTHING if spec.padding_idx is None else np.array([spec.padding_idx], np.int64)
        per_table = spec.key_space == "per_table"
        faults = np.empty(2, np.int64)
        kernels_for(ids).check_ids(ids, table_ids, spec.num_tables, padding, per_table, faults)
        if faults[codes.BAD_TABLE] >= 0:
            raise ValueError(
                f"table_ids holds {table_ids[faults[codes.BAD_TABLE]]}, but {spec.name!r} has {spec.num_tables} "
                f"tables. Use table ids from 0 to {spec.num_tables - 1}."
            )
        if faults[codes.BAD_ID] >= 0:
            raise ValueError(
                f"The id {ids[faults[codes.BAD_ID]]} does not fit key_space='per_table', which takes ids from 0 to "
                f"2**{codes.TABLE_SHIFT} - 1. Reduce the ids, or make them distinct and use key_space='shared'."
            )
        return cls._deduplicated(ids, table_ids, padding, per_table, spec.tables_differ)

    @classmethod
    def _deduplicated(
        cls, ids: Array, table_ids: Array, padding: Array, per_table: bool, with_tables: bool
    ) -> "KeyBatch":
        kernels = kernels_for(ids)
        keys, count, inverse = (
            kernels.empty(ids.shape, np.int64),
            np.empty(1, np.int64),
            kernels.empty(ids.shape, np.int32),
        )
        kernels.deduplicate(ids, table_ids, padding, per_table, keys, count, inverse)
        tables = _NO_TABLES
        if with_tables:
            tables = kernels.empty(ids.shape, np.uint8)
            kernels.lowest_tables(inverse, table_ids, count, tables)
        return cls(keys, count, inverse, tables)

    def read(self, spec: TableSpec, located: Located) -> Array:
        """Return each id's weights, or its initial values if it has no row."""
        kernels = kernels_for(self.keys)
        out = kernels.empty((len(self.inverse), spec.dim), np.float32)
        fresh = kernels.empty((int(self.count[0]), spec.dim), np.float32)
        spec.write_initial_rows(self.keys, self.count, self.tables, located.slots, _NO_STATE, NOTHING, fresh)
        kernels.gather(located.values, located.slots, fresh, self.inverse, out)
        return out

    @classmethod
    def union(cls, batches: list["KeyBatch"]) -> "KeyBatch":
        """Deduplicate the keys of several batches, laid end to end."""
        keys = np.concatenate([batch.keys[: batch.count[0]] for batch in batches])
        tables = np.concatenate([batch.tables[: batch.count[0]] for batch in batches]).astype(np.int64)
        return cls._deduplicated(keys, tables, NOTHING, per_table=False, with_tables=len(tables) > 0)


@dataclass(frozen=True)
class Gradient:
    """One row of `values` for each id of the batch or, once summed, for each key."""

    batch: KeyBatch
    values: Array
    is_summed: bool = False

    @classmethod
    def total(cls, gradients: list["Gradient"]) -> "Gradient":
        if len(gradients) == 1:
            return gradients[0]
        values = np.concatenate([gradient.summed().values for gradient in gradients])
        return cls(KeyBatch.union([gradient.batch for gradient in gradients]), values)

    def summed(self) -> "Gradient":
        """Return the same gradient with one row for each key, in memory of its own."""
        if self.is_summed:
            return self
        kernels = kernels_for(self.values)
        sums = kernels.empty((int(self.batch.count[0]), self.values.shape[1]), np.float32)
        kernels.reduce_gradients(self.values, self.batch.inverse, self.batch.count, sums)
        return Gradient(self.batch, sums, is_summed=True)

    def runs(self) -> tuple[Array, Array]:
        """Return `starts` and `positions`, such that key k has the rows `positions[starts[k]:starts[k + 1]]`."""
        kernels, size = kernels_for(self.values), len(self.values)
        if self.is_summed:
            one_each = np.arange(size + 1, dtype=np.int32)
            return one_each, one_each
        starts, positions = kernels.empty((size + 2,), np.int32), kernels.empty((size,), np.int32)
        kernels.group_positions(self.batch.inverse, self.batch.count, starts, positions)
        return starts, positions

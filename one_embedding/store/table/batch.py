"""A batch's distinct keys, and a gradient for them."""

from dataclasses import dataclass

import numpy as np

from ...kernels import backend, determinism, kernels_for
from ...kernels.arrays import Array, defer_fault, namespace
from ..protocols import Located
from ..spec import TableSpec

MAX_IDS = 2**30
NOTHING = np.empty(0, np.int64)
_NO_STATE = np.empty(0, np.float32)
_NO_TABLES = np.empty(0, np.uint8)
_NO_RUNS = np.empty(0, np.int32)


@dataclass(frozen=True)
class KeyBatch:
    keys: Array  # distinct, padded to the number of ids
    count: Array
    inverse: Array  # each id's place in `keys`, or -1 for padding
    tables: Array  # each key's lowest table; empty where all tables initialise alike
    runs: tuple[Array, Array] | None = None  # `Gradient.runs`, unordered, if deduplication made them on its way

    @classmethod
    def of_ids(cls, spec: TableSpec, ids: Array, table_ids: Array | None, for_update: bool = False) -> "KeyBatch":
        """Check and deduplicate flat int64 ids, along which `table_ids`, by default all tables in turn, repeats."""
        if len(ids) > MAX_IDS:
            raise ValueError(f"A lookup takes at most {MAX_IDS:,} ids, but got {len(ids):,}. Use smaller batches.")
        padding = NOTHING if spec.padding_idx is None else np.array([spec.padding_idx], np.int64)
        per_table = spec.key_space == "per_table"
        tables = np.arange(spec.num_tables) if table_ids is None else table_ids
        if table_ids is None and not per_table:
            return cls._deduplicated(ids, tables, padding, per_table, spec.tables_differ, for_update)
        kernels, xp = kernels_for(ids), namespace(ids)
        fault = kernels.empty((2,), np.int64)
        kernels.check_ids(ids, tables, spec.num_tables, padding, per_table, fault)
        if xp is np and fault[0]:
            raise spec.explain_fault(*fault)
        batch = cls._deduplicated(ids, tables, padding, per_table, spec.tables_differ, for_update)
        if xp is np:
            return batch
        # Looking at a device's verdict would wait for it. So a bad batch is emptied there, and reported later.
        defer_fault(id(spec), fault, spec.explain_fault)
        return batch.unless_faulty(fault[0] == 0)

    @classmethod
    def of_keys(cls, keys: Array, tables: Array, with_tables: bool) -> "KeyBatch":
        """Deduplicate keys that were checked before, each with its table."""
        return cls._deduplicated(keys, tables, NOTHING, False, with_tables)

    def unless_faulty(self, valid: Array) -> "KeyBatch":
        """Return the batch, emptied on its device unless `valid` is true there."""
        inverse = namespace(valid).where(valid, self.inverse, -1)
        return KeyBatch(self.keys, self.count * valid, inverse, self.tables, self.runs)

    def for_each_id(self, of_keys: Array) -> Array:
        """Spread one flag for each key over the ids. Padding gets False."""
        xp = namespace(of_keys)
        return xp.concatenate([of_keys, xp.zeros(1, np.bool_)])[self.inverse]

    def in_use(self, slots: Array) -> Array:
        """Return the keys' slots, with -1 in any padding that a GPU keeps."""
        xp = namespace(slots)
        return slots[: self.count[0]] if xp is np else xp.where(xp.arange(len(slots)) < self.count, slots, -1)

    def once_each(self) -> "KeyBatch":
        """Return the batch with one id for each key, on the CPU."""
        return KeyBatch(self.keys, self.count, np.arange(self.count[0], dtype=np.int32), self.tables)

    def substituted(self, is_kept: Array, fallbacks: Array) -> tuple["KeyBatch", Array]:
        """Give the ids of the other keys their fallbacks, as `substitute_keys` does, and say which ids were kept."""
        kernels, size = backend("cpu"), len(self.inverse)
        keys, inverse, kept_ids = (kernels.empty((size,), dtype) for dtype in (np.int64, np.int32, np.bool_))
        numbers = np.full(self.count[0], -1, np.int32)
        count = kernels.substitute_keys(self.keys, self.inverse, is_kept, fallbacks, numbers, keys, inverse, kept_ids)
        return KeyBatch(keys, np.array([count]), inverse, self.tables), kept_ids

    def subset(self, kept: Array) -> "KeyBatch":
        """Return some of the keys, as a batch whose ids are this batch's keys."""
        xp, keys = namespace(kept), self.keys[: len(kept)]
        if xp is np:
            tables = self.tables[: len(kept)][kept] if len(self.tables) else self.tables
            inverse = np.where(kept, kept.cumsum() - 1, -1).astype(np.int32)
            return KeyBatch(keys[kept], np.array([kept.sum()]), inverse, tables)
        own = self.tables[: len(kept)].astype(np.int64) if len(self.tables) else xp.zeros_like(keys)
        tables = xp.where(kept & (xp.arange(len(kept)) < self.count), own, -1)
        return self.of_keys(keys, tables, len(self.tables) > 0)

    @classmethod
    def _deduplicated(
        cls, ids: Array, table_ids: Array, padding: Array, per_table: bool, with_tables: bool, for_update: bool = False
    ) -> "KeyBatch":
        kernels = kernels_for(ids)
        keys = kernels.empty(ids.shape, np.int64)
        count = kernels.empty((1,), np.int64)
        inverse = kernels.empty(ids.shape, np.int32)
        runs = kernels.deduplicate(ids, table_ids, padding, per_table, keys, count, inverse, for_update)
        tables = _NO_TABLES
        if with_tables:
            tables = kernels.empty(ids.shape, np.uint8)
            kernels.lowest_tables(inverse, table_ids, count, tables)
        return cls(keys, count, inverse, tables, runs)

    def read(self, spec: TableSpec, located: Located) -> Array:
        """Return each id's weights, or its initial values if it has no row."""
        kernels = kernels_for(self.keys)
        out = kernels.empty((len(self.inverse), spec.dim), np.float32)
        if spec.row_dtype == "float32":
            spec.read_rows(self.keys, self.count, self.tables, located.slots, located.values, self.inverse, out)
            return out
        fresh = kernels.empty((len(kernels.used(located.slots, self.count)), spec.dim), np.float32)
        spec.write_initial_rows(self.keys, self.count, self.tables, located.slots, _NO_STATE, NOTHING, fresh)
        kernels.unpack_rows(located.values, self.in_use(located.slots), spec.dim, spec.row_dtype == "bfloat16", fresh)
        kernels.gather(located.values, namespace(fresh).full(len(fresh), -1, np.int64), fresh, self.inverse, out)
        return out

    @classmethod
    def union(cls, batches: list["KeyBatch"]) -> "KeyBatch":
        """Deduplicate the keys of several batches, laid end to end."""
        kernels, xp = kernels_for(batches[0].keys), namespace(batches[0].keys)
        parts, tables = [kernels.used(batch.keys, batch.count) for batch in batches], []
        with_tables = any(len(batch.tables) for batch in batches)
        for keys, batch in zip(parts, batches, strict=True):
            own = batch.tables[: len(keys)].astype(np.int64) if len(batch.tables) else xp.zeros_like(keys)
            tables.append(xp.where(xp.arange(len(keys)) < batch.count, own, -1))  # a GPU skips what is still padding
        return cls.of_keys(xp.concatenate(parts), xp.concatenate(tables), with_tables)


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
        values = namespace(gradients[0].values).concatenate([gradient.summed().values for gradient in gradients])
        return cls(KeyBatch.union([gradient.batch for gradient in gradients]), values)

    def summed(self) -> "Gradient":
        """Return the same gradient with one row for each key, in memory of its own."""
        if self.is_summed:
            return self
        kernels = kernels_for(self.values)
        sums = kernels.empty((len(kernels.used(self.batch.keys, self.batch.count)), self.values.shape[1]), np.float32)
        kernels.reduce_gradients(self.values, self.batch.inverse, self.batch.count, sums, self._ready_runs())
        return Gradient(self.batch, sums, is_summed=True)

    def with_zero_padding(self) -> "Gradient":
        """Return a summed gradient whose rows past the count, which a GPU keeps, are zeros."""
        xp = namespace(self.values)
        if xp is np:
            return self
        in_use = xp.arange(len(self.values)) < self.batch.count
        return Gradient(self.batch, xp.where(in_use[:, None], self.values, 0), is_summed=True)

    def runs(self) -> tuple[Array, Array]:
        """Return `starts` and `positions`, such that key k has the rows `positions[starts[k]:starts[k + 1]]`.

        Both are empty if the gradient is summed.
        """
        kernels, size = kernels_for(self.values), len(self.values)
        if self.is_summed:
            return _NO_RUNS, _NO_RUNS
        if ready := self._ready_runs():
            return ready
        starts, positions = kernels.empty((size + 2,), np.int32), kernels.empty((size,), np.int32)
        kernels.group_positions(self.batch.inverse, self.batch.count, starts, positions)
        return starts, positions

    def _ready_runs(self) -> tuple[Array, Array] | None:
        return None if determinism.are_deterministic_algorithms_enabled() else self.batch.runs

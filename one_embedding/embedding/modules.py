"""The embedding modules."""

import dataclasses
import functools
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

import numpy as np

from .._tensor import Tensor
from ..core import dtypes, lending
from ..core.base import wrap
from ..core.boxing import converted
from ..core.layouts import WHOLE, Layout
from ..core.locality import locally
from ..core.recording import needs_grad, record_joint
from ..kernels import capture
from ..kernels.arrays import Array, fetch, namespace
from ..nn.module import Module
from ..nn.parameter import Parameter
from ..ops.common import for_products, packed, same_device
from ..ops.creation import zeros
from ..ops.layers.bags import pool, pool_keys
from ..store.errors import KeyTypeError, OptionError
from ..store.limits import MAX_ADMIT_AFTER, POLICIES
from ..store.snapshots.held import HeldSnapshot
from ..store.table.admission import MAX_MEGABYTES, Admission, SharedAdmission
from ..store.table.batch import KeyBatch
from ..store.table.eviction import Limits
from ..store.table.pending import Lookup
from ..store.table.table import Table
from ..transport.world import WORLD
from .bags import BagOffsets
from .stores import StorePlan
from .tables import Options, check_value_type, table_spec, whole_number

_SNAPSHOT_KEY = "OneEmbeddingSnapshot"
_OPTIONS_KEY = "OneEmbeddingKeyValueOptions"
_AMBIGUOUS_TABLE_IDS = (
    "pooled: a batch had as many ids as bags, so table_ids was read as one entry for each id. Read for each bag, it "
    "names other tables. If it is for bags, pass it as bag_table_ids."
)


def _limits(max_rows: int | None, max_age: int | None, policy: str, least: int) -> Limits:
    if policy not in POLICIES:
        raise OptionError(f"The eviction policy must be 'lru' or 'lfu', but got {policy!r}.")
    named = {"max_rows": max_rows, "max_age": max_age}
    rows, age = (None if value is None else whole_number(name, value, least) for name, value in named.items())
    return Limits(rows, age, policy)


def _admission(admit_after: int, megabytes: int) -> Admission | None:
    if admit_after == 1:
        return None
    return Admission(admit_after, megabytes) if WORLD.size == 1 else SharedAdmission(admit_after, megabytes, WORLD)


def _whole(value: Any) -> Any:
    return converted(value, WHOLE) if isinstance(value, Tensor) else value


class _ShadowGradient:
    """A shadow's gradient is always zero. On a GPU one tensor serves every step, which saves a fill and a sum."""

    def __init__(self) -> None:
        self._kept: Tensor | None = None

    def gradient_for(self, shadow: Tensor) -> Tensor | None:
        """Return what the backward pass must add to `shadow.grad`, or None if this call has set that itself."""
        array, kept = shadow._array, self._kept
        is_watched = shadow._hooks or shadow._layout is not None or shadow._replicas is not None
        if not shadow.is_cuda or is_watched or capture.state.recording is not None:
            return wrap(namespace(array).zeros(1, array.dtype))
        if shadow._grad is None:
            if kept is None or kept._storage.version or not kept.is_cuda or kept.dtype is not shadow.dtype:
                self._kept = wrap(namespace(array).zeros(1, array.dtype))
            shadow._grad = self._kept
        return None


class Embedding(Module):
    """Embedding tables that take any integer as an id, and grow as ids arrive.

    Args:
        name: Names the table in messages.
        embedding_dim: The width of a row, or a list of column widths that lie side by side in it.
        dtype: `float32`.
        key_type: `int32` or `int64`: the dtype of the ids.
        tables: One `make_table_options` for each table, or None for one table.
        store_options: From `make_device_mem_store_options` or its kin.
        default_initializer: For tables and columns that name none. By default, normal with a deviation of 0.05.
        padding_idx: An id that reads as zeros and never gets a row.
        seed: With a row's key, column and initializer, decides its first values.
        key_space: Under "shared", an id is the same row in every table, and its table only picks the initializer.
            Under "per_table", each table has its own rows, and ids run from 0 to 2**56 - 1.
        admit_after: A key gets its row at this occurrence in training, up to 255. Until then it reads its first values.
        admission_mb: The MiB, a power of two, for counting occurrences. Crowded counters admit some keys early,
            and are then halved.
        max_rows: After a step that leaves more rows than this, over all ranks, the table evicts down to 95% of it.
        max_age: Rows that no step has updated for more than so many are evicted, within an eighth of that time.
        eviction_policy: Which rows `max_rows` takes: "lru", the least recently updated, or "lfu", the least often.
        row_dtype: `float16` or `bfloat16`, to store weights in that, rounded at random. Lookups still give float32.

    Only an optimizer's `step()` updates rows. The optimizer reaches them through `shadow`, the one parameter.
    """

    _extra_keys: Mapping[str, bool] = {_SNAPSHOT_KEY: True, _OPTIONS_KEY: False}
    _takes_columns = True

    def __init__(
        self,
        name: str,
        embedding_dim: int | Sequence[int],
        dtype: dtypes.dtype,
        key_type: dtypes.dtype,
        tables: Sequence[Options] | None,
        store_options: Options,
        default_initializer: Options | None = None,
        padding_idx: int | None = None,
        seed: int = 0,
        *,
        key_space: str = "shared",
        admit_after: int = 1,
        admission_mb: int = 64,
        max_rows: int | None = None,
        max_age: int | None = None,
        eviction_policy: str = "lru",
        row_dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        check_value_type("dtype", dtype)
        if isinstance(embedding_dim, list | tuple) and not self._takes_columns:
            raise OptionError(
                f"{type(self).__name__} takes one embedding_dim. For a list, use MultiTableMultiColumnEmbedding."
            )
        spec = table_spec(name, embedding_dim, key_type, tables, default_initializer, padding_idx, seed, key_space)
        if row_dtype not in (None, dtypes.float32, dtypes.float16, dtypes.bfloat16):
            raise OptionError(f"row_dtype must be float32, float16 or bfloat16, but got {row_dtype!r}.")
        self.row_dtype = row_dtype or dtypes.float32
        limits = _limits(max_rows, max_age, eviction_policy, least=1)
        spec = dataclasses.replace(spec, row_dtype=self.row_dtype._name)
        self.max_rows, self.max_age, self.eviction_policy = dataclasses.astuple(limits)
        self.embedding_name, self.embedding_dim, self.num_tables = name, spec.dim, spec.num_tables
        self.dtype, self.key_type, self.key_space = dtype, key_type, key_space
        self.padding_idx, self.seed = spec.padding_idx, spec.seed
        self.admit_after = whole_number("admit_after", admit_after, 1, MAX_ADMIT_AFTER)
        if whole_number("admission_mb", admission_mb, 1, MAX_MEGABYTES).bit_count() != 1:
            raise OptionError(f"admission_mb must be a power of two, but got {admission_mb}.")
        WORLD.check_same(
            "a table", {**dataclasses.asdict(spec), **vars(limits), "admission": (admit_after, admission_mb)}
        )
        admission = _admission(self.admit_after, int(admission_mb))
        plan = StorePlan.read(store_options, spec.dim)
        self._kv_store = json.loads(json.dumps(store_options["kv_store"], default=str))
        self._table = Table(
            spec,
            WORLD,
            path=plan.path,
            shard=plan.shard,
            make_store=plan.make_store,
            stated_width=plan.stated_width,
            admission=admission,
            limits=limits,
        )
        self.shadow = Parameter(zeros(1, dtype=dtypes.float32))
        self.shadow._rows = self._table
        self._zero = _ShadowGradient()
        self._was_ambiguous: Array | None = None  # a GPU's verdict on `table_ids`, which the host has not waited for

    @property
    def storage_dim(self) -> int:
        """The floats in a stored row: weights and optimizer state."""
        return self._table.width

    def _flat_ids(self, ids: Tensor, table_ids: Tensor | None) -> tuple[Array, Array | None]:
        if not isinstance(ids, Tensor) or ids.dtype is not self.key_type:
            found = ids.dtype if isinstance(ids, Tensor) else type(ids).__name__
            raise KeyTypeError(f"{self.embedding_name!r} takes ids as a {self.key_type} tensor, but got {found}.")
        same_device(self.shadow, ids)
        flat = packed(ids).astype(np.int64, copy=False).reshape(-1)
        if table_ids is None:
            return flat, None
        if not isinstance(table_ids, Tensor) or table_ids._array.dtype.kind not in "iu":
            found = table_ids.dtype if isinstance(table_ids, Tensor) else type(table_ids).__name__
            raise KeyTypeError(f"table_ids must be an integer tensor, but got {found}.")
        same_device(ids, table_ids)
        shape = tuple(table_ids.shape)
        while shape[:1] == (1,):
            shape = shape[1:]
        if len(shape) > ids.ndim or shape != ids.shape[ids.ndim - len(shape) :]:
            raise OptionError(
                f"table_ids has shape {tuple(table_ids.shape)}, but needs that of the ids, {tuple(ids.shape)}, "
                "or of their trailing dimensions."
            )
        return flat, packed(table_ids.long()).reshape(-1)

    def forward(self, ids: Tensor, table_ids: Tensor | None = None) -> Tensor:
        """Return the rows of `ids`, with shape `ids.shape + (embedding_dim,)`. Unknown ids read their first values.

        `table_ids` has the shape of `ids` or of its trailing dimensions. Without it, flat position i belongs to table
        `i % num_tables`: the column, when `ids` is `(batch, num_tables)`.
        """
        layout, ids, table_ids = self._own_ids(ids, table_ids)
        with locally():
            rows = for_products(self._look_up(ids, table_ids)[0])[0]
        rows._layout = layout
        return rows

    def _own_ids(self, ids: Tensor, table_ids: Tensor | None) -> tuple[Layout | None, Tensor, Any]:
        """Return the layout of the rows of global ids, and the ids that this rank looks up."""
        layout = getattr(ids, "_layout", None)
        if layout is None:
            return None, ids, _whole(table_ids)
        each_has_one = isinstance(table_ids, Tensor) and table_ids.shape == ids.shape
        if table_ids is None:
            rows_are_alike = ids.shape[1:].numel() % self.num_tables == 0
        else:
            rows_are_alike = isinstance(table_ids, Tensor) and table_ids.shape.numel() <= ids.shape[1:].numel()
        if layout.spread.dim != 0 or not (each_has_one or rows_are_alike):
            return layout.whole(), _whole(ids), _whole(table_ids)
        own_tables = converted(cast(Tensor, table_ids), layout.spread) if each_has_one else _whole(table_ids)
        return layout, ids, own_tables

    def pooled(
        self,
        ids: Tensor,
        offsets: Tensor,
        mode: str = "sum",
        weights: Tensor | None = None,
        table_ids: Tensor | None = None,
        *,
        bag_table_ids: Tensor | None = None,
    ) -> Tensor:
        """Return a row for each bag `ids[offsets[b]:offsets[b + 1]]`: the "sum" or "mean" of its rows by `weights`.

        A mean leaves padding out, and a bag with no other id gives zeros. `bag_table_ids` has one entry for each bag.
        `table_ids` has one for each id, or else for each bag. With neither, bag b belongs to table `b % num_tables`.
        """
        if table_ids is not None and bag_table_ids is not None:
            raise OptionError("pooled: give table_ids or bag_table_ids, but not both.")
        layout = getattr(ids, "_layout", None)
        arguments = [_whole(one) for one in (ids, offsets, weights, table_ids, bag_table_ids)]
        with locally():
            pooled = self._pooled(mode, *arguments)
        pooled._layout = None if layout is None else layout.whole()
        return pooled

    def _pooled(
        self, mode: str, ids: Tensor, offsets: Tensor, weights: Tensor | None, table_ids: Any, bag_table_ids: Any
    ) -> Tensor:
        xp, spec = namespace(self._flat_ids(ids, None)[0]), self._table.spec
        bags = BagOffsets.checked(ids, offsets, mode, weights, self.padding_idx)
        tables_matter = spec.tables_differ or spec.key_space == "per_table"
        if bag_table_ids is not None:
            table_ids = bags.tables_of_ids(bag_table_ids)
        elif table_ids is None:
            if tables_matter:
                table_ids = wrap(bags.for_each_id(xp.arange(len(offsets) - 1) % self.num_tables))
        elif isinstance(table_ids, Tensor) and table_ids.shape == (len(offsets) - 1,):
            if table_ids.shape != ids.shape:
                table_ids = bags.tables_of_ids(table_ids)
            elif tables_matter and len(ids) > 1:
                self._note_ambiguity(bags.readings_differ(self._flat_ids(ids, table_ids)[1]))
        # A GPU's host does not know how many keys there are, so a row for each key would be no smaller there.
        by_key = xp is np and not needs_grad(bags.weights)
        rows, lookup = self._look_up(ids, table_ids, bags.valid, by_key)
        if not by_key:
            return for_products(pool(rows, bags.offsets, bags.scales()))[0]
        scales = zeros(0, dtype=dtypes.float32) if bags.weights is None else bags.weights
        return for_products(pool_keys(rows, lookup.batch.inverse, bags.offsets, scales))[0]

    def _note_ambiguity(self, readings_differ: Array) -> None:
        """Warn at once on the CPU. A GPU's answer is kept for a call that waits for the device anyway."""

        def keep() -> None:
            earlier = readings_differ if self._was_ambiguous is None else self._was_ambiguous
            self._was_ambiguous = earlier | readings_differ

        if namespace(readings_differ) is not np:
            capture.on_every_replay(keep)
        elif readings_differ:
            warnings.warn(_AMBIGUOUS_TABLE_IDS, stacklevel=4)

    def _warn_of_ambiguity(self) -> None:
        verdict, self._was_ambiguous = self._was_ambiguous, None
        if verdict is not None and fetch(verdict):
            warnings.warn(_AMBIGUOUS_TABLE_IDS, stacklevel=3)

    def _look_up(
        self,
        ids: Tensor,
        table_ids: Tensor | None,
        valid: Array | None = None,
        by_key: bool = False,
        batch: KeyBatch | None = None,
    ) -> tuple[Tensor, Lookup]:
        """A `batch` is looked up in place of the ids, which then only give the shape."""
        table, dim, shadow, zero = self._table, self.embedding_dim, self.shadow, self._zero
        flat_ids, flat_table_ids = self._flat_ids(ids, table_ids)
        for_update = needs_grad(shadow)
        # Unless its graph holds the lookup, a replay runs `find` again, and needs the rows at the same address.
        is_in_graph = capture.state.recording is not None and capture.state.recording.is_whole_step
        replayed = capture.state.recording is not None and not is_in_graph
        rows: Array = namespace(flat_ids).empty((ids.numel(), dim), np.float32) if replayed else None
        lookup: Any = None

        def find() -> None:
            nonlocal rows, lookup
            found, lookup = table.lookup(batch or flat_ids, flat_table_ids, for_update, valid, by_key)
            if replayed:
                rows[...] = found
            else:
                rows = found

        def backward(g: Tensor) -> list[Tensor | None]:
            # Borrowed memory may be overwritten before the step, so the table copies it at once. That can be put off
            # if its owner promises to call `copy_gradients` before writing.
            borrowed = replayed or (g._storage.borrowed and g.is_contiguous())
            values = packed(g).reshape(-1, dim)
            if is_in_graph:
                capture.after_every_replay(lambda: table.add_replayed_gradient(lookup, values))
                return [None]
            if borrowed and not replayed and lending.can_lend(g._storage):
                borrowed = False
                lending.lend(values, table.copy_gradients)
            capture.on_every_replay(lambda: table.add_gradient(lookup, values, borrowed))
            return [zero.gradient_for(shadow)]

        if replayed:
            capture.on_every_replay(find)
        else:
            find()
        return record_joint("embedding", rows if by_key else rows.reshape(*ids.shape, dim), [shadow], backward), lookup

    def prefetch(self, ids: Tensor, table_ids: Tensor | None = None) -> None:
        """Start bringing a later batch's rows into the cache. It changes no result, only when the reading happens."""
        _, ids, table_ids = self._own_ids(ids, table_ids)
        with locally():
            capture.on_every_replay(functools.partial(self._table.prefetch, *self._flat_ids(ids, table_ids)))

    def erase(self, ids: Tensor, table_ids: Tensor | None = None) -> int:
        """Forget these ids' rows and state, and return how many had any. They read their first values again."""
        _, ids, table_ids = self._own_ids(ids, table_ids)
        with locally():
            return self._table.erase(*self._flat_ids(ids, table_ids))

    def evict(self, max_rows: int | None = None, policy: str = "lru", max_age: int | None = None) -> int:
        """Erase rows that no step has updated for more than `max_age`, and more by `policy` until `max_rows` are left.

        "lru" takes the least recently updated first. "lfu" takes the least often updated, and of those the least
        recently. Of equals, lower keys go first. Returns how many rows went.
        """
        if max_rows is None and max_age is None:
            raise OptionError("evict: give max_rows, max_age or both.")
        return self._table.evict(_limits(max_rows, max_age, policy, least=0))

    def save_snapshot(self, snapshot_name: str) -> None:
        """Save the rows, their optimizer state and the step, replacing any snapshot of that name atomically."""
        self._table.save_snapshot(snapshot_name)
        self._warn_of_ambiguity()

    def load_snapshot(self, snapshot_name: str, *, reset_state: bool = False) -> None:
        """Replace the contents with a snapshot's. `reset_state` keeps its weights and drops its optimizer state."""
        self._table.load_snapshot(snapshot_name, reset_state)

    def list_snapshots(self) -> list[str]:
        """Return the names of the snapshots under the table's path, sorted."""
        return self._table.list_snapshots()

    def delete_snapshot(self, snapshot_name: str) -> None:
        """Remove a snapshot. The table and the other snapshots are not affected."""
        self._table.delete_snapshot(snapshot_name)

    def num_rows(self) -> int:
        """Return the number of distinct keys that have a row, over all ranks."""
        self._warn_of_ambiguity()
        return self._table.num_rows()

    def stats(self) -> dict[str, Any]:
        """Return this rank's `rows`, `step`, `batch_bytes`, and each of the `tiers`' bytes, hits and misses."""
        self._warn_of_ambiguity()
        return self._table.stats()

    def close(self) -> None:
        """Release the memory, the files and the path's lock. Nothing is saved."""
        self._table.close()
        self._warn_of_ambiguity()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _extra_state(self) -> dict[str, Any]:
        options = {
            "name": self.embedding_name,
            "key_type_size": self.key_type.bytes,
            "value_type_size": self.dtype.bytes,
            "value_type": str(self.dtype),
            "storage_dim": self.storage_dim,
            "kv_store": self._kv_store,
            "parallel_num": WORLD.size,
        }
        return {_SNAPSHOT_KEY: HeldSnapshot(self._table.snapshot()), _OPTIONS_KEY: json.dumps(options)}

    def _load_extra_state(self, entries: dict[str, Any]) -> None:
        if _SNAPSHOT_KEY in entries:
            self.load_snapshot(entries[_SNAPSHOT_KEY])

    def extra_repr(self) -> str:
        return f"name={self.embedding_name!r}, embedding_dim={self.embedding_dim}, num_tables={self.num_tables}"


class MultiTableEmbedding(Embedding):
    """`Embedding` with one column: `embedding_dim` is an integer."""

    _takes_columns = False


class MultiTableMultiColumnEmbedding(Embedding):
    """`Embedding` whose rows are several columns side by side, each with its own initializer."""

"""Reading and writing a table's rows with no module."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from .._io.progress import Progress
from .._tensor import Tensor
from ..core import dtypes
from ..embedding.stores import check_block_size, checked_path
from ..embedding.tables import check_value_type, key_type_name, whole_number
from ..kernels.forks import delaying_forks
from ..store.errors import KeyTypeError, OptionError
from ..store.rows import MAX_ROW_FLOATS, Rows
from ..store.snapshots import discovery, smart_decay
from ..store.snapshots.manifest import Description
from ..store.snapshots.oneflow import Geometry
from ..store.snapshots.oneflow_writer import OneFlowWriter
from ..store.snapshots.paths import TablePath, check_snapshot_name
from ..store.snapshots.recasting import recast
from ..store.snapshots.snapshot import Snapshot
from ..store.snapshots.writing import SnapshotWriter, Writer, folders_to_write
from ..store.tiers.frozen import FrozenRows
from .following import FollowedRows
from .index import is_export
from .keys_and_weights import as_keys
from .runs import table_in

_MAX_BATCH_ROWS = 65536


def _checked(paths: Any, name: Any, key_type: Any, value_type: Any, storage_dim: Any, block_size: Any) -> TablePath:
    check_snapshot_name(name)
    key_type_name(key_type)
    check_value_type("value_type", value_type)
    whole_number("storage_dim", storage_dim, 1, MAX_ROW_FLOATS)
    check_block_size(block_size)
    return checked_path(paths, "paths")


class _Closing:
    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()


class PersistentTableReader(_Closing):
    """A one-pass iterator of `(keys, values)` arrays, with 1 to 65,536 rows each."""

    def __init__(self, batches: Iterator[Rows], key_type: str) -> None:
        self._pairs: Iterator[tuple[np.ndarray, np.ndarray]] | None = (
            (rows.keys[start : start + _MAX_BATCH_ROWS].astype(key_type), rows.values[start : start + _MAX_BATCH_ROWS])
            for rows in batches
            for start in range(0, len(rows.keys), _MAX_BATCH_ROWS)
        )

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[np.ndarray, np.ndarray]:
        if self._pairs is None:
            raise ValueError("The reader is closed. Make another one.")
        return next(self._pairs)

    def close(self) -> None:
        self._pairs = None


def make_persistent_table_reader(
    paths: TablePath,
    snapshot_name: str,
    key_type: dtypes.dtype,
    value_type: dtypes.dtype,
    storage_dim: int,
    physical_block_size: int = 4096,
) -> PersistentTableReader:
    """Stream a snapshot in either format, from its shard folders or their parent. It takes no lock.

    Rows come unsorted, and `storage_dim` wide: weights, then optimizer state. The files give their own block size.
    """
    path = _checked(paths, snapshot_name, key_type, value_type, storage_dim, physical_block_size)
    source = recast(discovery.open_any_format(path, snapshot_name))
    saved, batches = source.description, source.scan()
    if saved.state == smart_decay.FIELDS and storage_dim == smart_decay.packed_width(saved.dim):
        batches = map(smart_decay.packed, batches)
    elif storage_dim != saved.layout.width:
        raise OptionError(
            f"{source.label} has rows of width {saved.layout.width}, optimizer state included, but storage_dim is "
            f"{storage_dim}. Pass storage_dim={saved.layout.width}."
        )
    if key_type is dtypes.int32 and saved.stored_key_type == "int64":
        raise KeyTypeError(f"{source.label} has int64 keys. Pass key_type=int64.")
    return PersistentTableReader(batches, key_type_name(key_type))


class PersistentTableWriter(_Closing):
    """Publishes its snapshot on `close()`, or when its `with` block ends without an exception."""

    def __init__(self, writer: Writer, key_type: str, storage_dim: int) -> None:
        self._writer: Writer | None = writer
        self._key_type, self._storage_dim = key_type, storage_dim
        self._failed = False

    def write(self, keys: np.ndarray, values: np.ndarray) -> None:
        """Add rows: keys `(n,)` and values `(n, storage_dim)`, of the declared dtypes. A key's last row wins."""
        if self._writer is None:
            raise ValueError("The writer is closed, or a write failed. Make another one.")
        for name, array, dtype in (("keys", keys, self._key_type), ("values", values, "float32")):
            if not isinstance(array, np.ndarray) or array.dtype != dtype:
                found = array.dtype if isinstance(array, np.ndarray) else type(array).__name__
                raise KeyTypeError(f"{name} must be a NumPy array of {dtype}, but got {found}.")
        if keys.ndim != 1 or values.shape != (len(keys), self._storage_dim):
            raise OptionError(
                f"Expected keys (n,) and values (n, {self._storage_dim}), but got {keys.shape} and {values.shape}."
            )
        try:
            self._writer.write(Rows.unused(np.array(keys, np.int64), values))
        except BaseException:  # some shards may have their part of the batch, so no snapshot could be trusted
            self._failed = True
            self._discard()
            raise

    def _discard(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.discard()

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if self._failed:
            raise OSError("Nothing was published, since a write failed. Write the table again.")
        if writer is not None:
            writer.publish()

    def __exit__(self, *error: Any) -> None:
        if error[0] is None:
            self.close()
        else:
            self._discard()


def make_persistent_table_writer(
    paths: TablePath,
    snapshot_name: str,
    key_type: dtypes.dtype,
    value_type: dtypes.dtype,
    storage_dim: int,
    physical_block_size: int = 4096,
    *,
    format: str = "native",
) -> PersistentTableWriter:
    """Write a snapshot to a list of shard folders, or as one shard under a parent. `format` may be "oneflow"."""
    folders = folders_to_write(_checked(paths, snapshot_name, key_type, value_type, storage_dim, physical_block_size))
    keys, width = key_type_name(key_type), int(storage_dim)
    writer: Writer
    if format == "native":
        writer = SnapshotWriter(folders, snapshot_name, Description(width, dim_is_known=False, key_type=keys))
    elif format == "oneflow":
        writer = OneFlowWriter(folders, snapshot_name, Geometry.standard(keys, width, int(physical_block_size)))
    else:
        raise OptionError(f"format must be 'native' or 'oneflow', but got {format!r}.")
    return PersistentTableWriter(writer, keys, width)


class ReadOnlyTable(_Closing):
    """The weights of a snapshot or an export. Threads may share it."""

    def __init__(self, rows: Any) -> None:
        self._rows, self._count, self.embedding_dim = rows, rows.rows, rows.dim

    @delaying_forks()
    def num_rows(self) -> int:
        """Return the number of keys."""
        if self._rows is not None:  # a closed table goes on giving its last count
            self._count = self._rows.rows
        return int(self._count)

    @delaying_forks()
    def lookup(self, keys: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return `(weights, found)`, with shapes `keys.shape + (embedding_dim,)` and `keys.shape`. Absent is 0."""
        if self._rows is None:
            raise ValueError("The table is closed. Open it again.")
        array = keys.numpy() if isinstance(keys, Tensor) else np.asarray(keys)
        distinct, inverse = np.unique(
            as_keys("lookup", array if array.size else array.astype(int)), return_inverse=True
        )
        located = self._rows.get(distinct)
        slots = located.slots[inverse.reshape(-1)]
        weights, found = np.zeros((len(slots), self.embedding_dim), np.float32), slots >= 0
        weights[found] = located.values[slots[found]]
        return weights.reshape(*array.shape, self.embedding_dim), found.reshape(array.shape)

    def close(self) -> None:
        """Release the files and the index."""
        self._rows = None


@delaying_forks()
def open_table(path: TablePath, snapshot: str | None = None) -> ReadOnlyTable:
    """Read weights in place, with no lock, from a table's path, a run, or an LMDB or serving export.

    `snapshot` is by default the one saved last. Opening a snapshot reads it through once, to check and index it.
    Each lookup in an export reads its newest version.
    """
    table: TablePath = checked_path(path, "path")
    if isinstance(table, str):
        if is_export(Path(table)):
            if snapshot is not None:
                raise OptionError(f"{table} is an LMDB export, which has no snapshots. Leave `snapshot` out.")
            return ReadOnlyTable(FollowedRows(Path(table)))
        table = table_in(Path(table))
    source = discovery.open_any_format(table, snapshot)
    if not isinstance(source, Snapshot):
        raise ValueError(f"{source.label} cannot be read in place. Convert it with `one-embedding table import`.")
    return ReadOnlyTable(FrozenRows(source, Progress()))

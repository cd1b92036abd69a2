"""Rows as stored on disk: fixed-size records, each with its own checksum."""

import functools

import numpy as np

from ...kernels import backend
from ..rows import Rows


@functools.cache
def record_type(width: int) -> np.dtype:
    fields = [("key", "<i8"), ("last_step", "<u8"), ("count", "<u4"), ("values", "<f4", (width,)), ("checksum", "<u4")]
    return np.dtype(fields)


def empty_records(count: int, width: int) -> np.ndarray:
    kind = record_type(width)
    return backend("cpu").empty((count * kind.itemsize,), np.uint8).view(kind)


def _checksums(records: np.ndarray) -> np.ndarray:
    checksums = np.empty(len(records), np.uint32)
    backend("cpu").record_checksums(records.view(np.uint8), records.itemsize, checksums)
    return checksums


def encode(rows: Rows, out: np.ndarray | None = None) -> np.ndarray:
    """Return the rows as records, in the bytes `out` if given."""
    records = empty_records(*rows.values.shape) if out is None else out.view(record_type(rows.values.shape[1]))
    keys, values, usage = map(np.ascontiguousarray, rows, (np.int64, np.float32, np.uint32))
    backend("cpu").encode_records(keys, values, usage, records.view(np.uint8))
    return records


def keys_of(records: np.ndarray) -> np.ndarray:
    return records["key"].copy()


def decode(records: np.ndarray) -> Rows:
    kernels, shape = backend("cpu"), records["values"].shape
    rows = Rows(
        kernels.empty(shape[:1], np.int64), kernels.empty(shape, np.float32), kernels.empty((shape[0], 2), np.uint32)
    )
    kernels.decode_records(records.view(np.uint8), *rows)
    return rows


def intact(records: np.ndarray) -> np.ndarray:
    return _checksums(records) == records["checksum"]


def damaged(records: np.ndarray) -> np.ndarray:
    """Return the positions of the records whose checksums do not match."""
    return np.flatnonzero(~intact(records))

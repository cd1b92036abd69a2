"""Rows as stored on disk: fixed-size records, each with its own checksum."""

import functools

import numpy as np

from ..kernels import backend, codes
from .rows import Rows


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


def encode(rows: Rows) -> np.ndarray:
    records = empty_records(*rows.values.shape)
    records["key"] = rows.keys
    records["last_step"] = rows.usage[:, codes.LAST_STEP]
    records["count"] = rows.usage[:, codes.UPDATE_COUNT]
    records["values"] = rows.values
    records["checksum"] = _checksums(records)
    return records


def keys_of(records: np.ndarray) -> np.ndarray:
    return records["key"].copy()


def decode(records: np.ndarray) -> Rows:
    values = backend("cpu").empty(records["values"].shape, np.float32)
    values[...] = records["values"]
    usage = np.empty((len(records), 2), np.uint32)
    usage[:, codes.LAST_STEP] = records["last_step"]
    usage[:, codes.UPDATE_COUNT] = records["count"]
    return Rows(keys_of(records), values, usage)


def intact(records: np.ndarray) -> np.ndarray:
    return _checksums(records) == records["checksum"]


def damaged(records: np.ndarray) -> np.ndarray:
    """Return the positions of the records whose checksums do not match."""
    return np.flatnonzero(~intact(records))

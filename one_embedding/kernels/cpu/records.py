"""Rows to and from their stored form: a key, a 64-bit step, a count, the values and a checksum."""

import numpy as np

from ..arrays import Array
from ..codes import LAST_STEP, UPDATE_COUNT
from ..threads import parallel
from .gather import copy_span
from .hashing import xxh64
from .jit import helper, kernel

__all__ = ["decode_records", "encode_records", "record_checksums"]

_STEP, _COUNT, _VALUES = 2, 4, 5  # in 4-byte words


@helper
def _checksum(data: Array, record: int, record_bytes: int) -> Array:
    return np.uint32(xxh64(data, record * record_bytes, (record + 1) * record_bytes - 4, np.uint64(0)))


@kernel
def _record_checksums(start: int, stop: int, data: Array, record_bytes: int, out: Array) -> None:
    for i in range(start, stop):
        out[i] = _checksum(data, i, record_bytes)


def record_checksums(data: Array, record_bytes: int, out: Array) -> None:
    parallel(_record_checksums, len(out), record_bytes, data, record_bytes, out)


def _views(data: Array, width: int) -> tuple[Array, Array]:
    return data.view(np.uint32).reshape(-1, _VALUES + width + 1), data.view(np.float32)


@kernel
def _encode(
    start: int, stop: int, keys: Array, values: Array, usage: Array, data: Array, words: Array, floats: Array
) -> None:
    width, length = values.shape[1], words.shape[1]
    for i in range(start, stop):
        words[i, 0], words[i, 1] = keys[i], keys[i] >> 32
        words[i, _STEP], words[i, _STEP + 1], words[i, _COUNT] = usage[i, LAST_STEP], 0, usage[i, UPDATE_COUNT]
        copy_span(values, i * width, floats, i * length + _VALUES, width)
        if i > start:  # one record behind, since a read that spans fresh writes has to wait for them
            words[i - 1, length - 1] = _checksum(data, i - 1, 4 * length)
    if stop > start:
        words[stop - 1, length - 1] = _checksum(data, stop - 1, 4 * length)


def encode_records(keys: Array, values: Array, usage: Array, data: Array) -> None:
    parallel(_encode, len(keys), 8 * values.shape[1], keys, values, usage, data, *_views(data, values.shape[1]))


@kernel
def _decode(start: int, stop: int, words: Array, floats: Array, keys: Array, values: Array, usage: Array) -> None:
    width = values.shape[1]
    for i in range(start, stop):
        keys[i] = np.int64(words[i, 0]) | np.int64(words[i, 1]) << 32
        usage[i, LAST_STEP], usage[i, UPDATE_COUNT] = words[i, _STEP], words[i, _COUNT]
        copy_span(floats, i * words.shape[1] + _VALUES, values, i * width, width)


def decode_records(data: Array, keys: Array, values: Array, usage: Array) -> None:
    parallel(_decode, len(keys), 8 * values.shape[1], *_views(data, values.shape[1]), keys, values, usage)

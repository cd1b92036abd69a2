"""Rows whose weights have 16 bits. They fill the first words of a stored row, two to each, and the state follows.

Rounding is up or down at random, so that small updates are right on average. It hashes seed, key, step and column only.
"""

from typing import Any

import numpy as np
from numba.core import types

from ..arrays import Array
from ..threads import parallel
from .hashing import GOLDEN_RATIO, mix, u64
from .jit import AHEAD, helper, instruction, kernel, prefetch_span

__all__ = ["pack_rows", "unpack_rows"]

_SMALLEST_NORMAL, _BIAS = 0x38800000, 0x38000000  # float16's, and the gap between the exponents, as float32 bits


def _reinterpreting(source: Any, target: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(target))

    return instruction(lambda _, value: (target(source), emit))


_as_float, _as_bits = _reinterpreting(types.uint32, types.float32), _reinterpreting(types.float32, types.uint32)


@helper
def _from_half(half: int) -> float:
    size = half & 0x7FFF
    bits = _as_bits(np.float32(size) * np.float32(2**-24)) if size < 0x400 else np.uint32((size << 13) + _BIAS)
    return _as_float(np.uint32(bits | (half & 0x8000) << 16))


@helper
def _to_half(bits: int, noise: int) -> int:
    size = bits & 0x7FFFFFFF
    tiny = np.int32(
        _as_float(np.uint32(min(size, _SMALLEST_NORMAL))) * np.float32(2**24) + np.float32(noise) / np.float32(8192)
    )
    return int(bits >> 16 & 0x8000 | (tiny if size < _SMALLEST_NORMAL else (size + noise - _BIAS) >> 13))


@kernel
def _unpack(
    start: int, stop: int, values: Array, halves: Array, slots: Array, dim: int, is_bfloat16: bool, out: Array
) -> None:
    for k in range(start, stop):
        prefetch_span(values, max(slots[min(k + AHEAD, stop - 1)], 0) * values.shape[1], values.shape[1])
        if slots[k] >= 0:
            source, state, row = halves[slots[k]], values[slots[k], (dim + 1) // 2 :], out[k]
            for i in range(dim):
                row[i] = _as_float(np.uint32(source[i] << 16)) if is_bfloat16 else _from_half(source[i])
            for i in range(len(row) - dim):
                row[dim + i] = state[i]


def unpack_rows(values: Array, slots: Array, dim: int, is_bfloat16: bool, out: Array) -> None:
    parallel(_unpack, len(slots), 8 * out.shape[1], values, values.view(np.uint16), slots, dim, is_bfloat16, out)


@kernel
def _pack(
    start: int, stop: int, rows: Array, keys: Array, slots: Array, dim: int, is_bfloat16: bool, salt: int, out: Array,
    halves: Array, overflow: Array,
) -> None:  # fmt: skip
    largest, too_large = 0x7F7F0000 if is_bfloat16 else 0x477FE000, False
    for k in range(start, stop):
        if slots[k] >= 0:
            row, target, first = rows[k], halves[k], np.uint32(mix(mix(keys[k]) + u64(salt) * GOLDEN_RATIO))
            target[dim - 1 + dim % 2] = 0
            for i in range(dim):
                noise = np.uint32(first + np.uint32(i) * np.uint32(0x9E3779B9))
                noise = np.uint32((noise ^ noise >> np.uint32(16)) * np.uint32(0x7FEB352D))
                noise = np.uint32((noise ^ noise >> np.uint32(15)) * np.uint32(0x846CA68B))
                bits = _as_bits(row[i])
                too_large |= bits & 0x7FFFFFFF > largest
                target[i] = (bits + (noise >> 16)) >> 16 if is_bfloat16 else _to_half(bits, noise >> 19)
            for i in range(len(row) - dim):
                out[k, (dim + 1) // 2 + i] = row[dim + i]
    if too_large:
        overflow[0] = True


def pack_rows(
    rows: Array, keys: Array, slots: Array, dim: int, is_bfloat16: bool, salt: int, out: Array, overflow: Array
) -> None:
    parallel(_pack, len(slots), 16 * dim, rows, keys, slots, dim, is_bfloat16, salt, out, out.view(np.uint16), overflow)

"""Hash functions: a quick mixer for integers, and XXH64 for texts and stored records."""

import numpy as np

from ..arrays import Array
from .jit import helper, kernel, read_uint32, read_uint64

__all__ = ["hash_texts", "trim_fields"]

u64 = np.uint64
GOLDEN_RATIO = u64(0x9E3779B97F4A7C15)
_P1, _P2, _P3 = u64(0x9E3779B185EBCA87), u64(0xC2B2AE3D27D4EB4F), u64(0x165667B19E3779F9)
_P4, _P5 = u64(0x85EBCA77C2B2AE63), u64(0x27D4EB2F165667C5)


@helper
def mix(value: Array) -> Array:
    """SplitMix64's finaliser: a bijection in which every input bit reaches every output bit."""
    bits = u64(value)
    bits = (bits ^ (bits >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> u64(27))) * u64(0x94D049BB133111EB)
    return bits ^ (bits >> u64(31))


@helper
def _rotate(bits: Array, by: int) -> Array:
    return (bits << u64(by)) | (bits >> u64(64 - by))


@helper
def _round(total: Array, word: Array) -> Array:
    return _rotate(total + word * _P2, 31) * _P1


@helper
def xxh64(data: Array, at: int, end: int, seed: Array) -> Array:
    length = u64(end - at)
    total = seed + _P5
    if end - at >= 32:
        a, b, c, d = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
        while end - at >= 32:
            a = _round(a, read_uint64(data, at))
            b = _round(b, read_uint64(data, at + 8))
            c = _round(c, read_uint64(data, at + 16))
            d = _round(d, read_uint64(data, at + 24))
            at += 32
        total = _rotate(a, 1) + _rotate(b, 7) + _rotate(c, 12) + _rotate(d, 18)
        for lane in (a, b, c, d):
            total = (total ^ _round(u64(0), lane)) * _P1 + _P4
    total += length
    while end - at >= 8:
        total = _rotate(total ^ _round(u64(0), read_uint64(data, at)), 27) * _P1 + _P4
        at += 8
    if end - at >= 4:
        total = _rotate(total ^ (read_uint32(data, at) * _P1), 23) * _P2 + _P3
        at += 4
    for last in range(at, end):
        total = _rotate(total ^ (u64(data[last]) * _P5), 11) * _P1
    total = (total ^ (total >> u64(33))) * _P2
    total = (total ^ (total >> u64(29))) * _P3
    return total ^ (total >> u64(32))


@kernel
def hash_texts(data: Array, starts: Array, ends: Array, seed: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = np.int64(xxh64(data, np.int64(starts[i]), np.int64(ends[i]), seed))


_SPACE, _MINUS, _POINT, _ZERO, _NINE = b" -.09"


@kernel
def trim_fields(data: Array, bounds: Array, starts: Array, ends: Array) -> None:
    for i in range(len(starts)):
        start, end = bounds[i], bounds[i + 1]
        while start < end and data[start] == _SPACE:
            start += 1
        while start < end and data[end - 1] == _SPACE:
            end -= 1
        point = end - 1
        while point > start and data[point] == _ZERO:
            point -= 1
        if start < point < end - 1 and data[point] == _POINT:
            digit = first_digit = start + (data[start] == _MINUS)
            while _ZERO <= data[digit] <= _NINE:
                digit += 1
            if first_digit < digit == point:
                end = point
        starts[i], ends[i] = start, end

"""Reading requests. Python's values come as MessagePack, which a library makes of them faster than any other array."""

import numpy as np

from ..arrays import Array
from ..codes import Spelling
from .hashing import xxh64
from .jit import helper, kernel
from .text import classified

__all__ = ["encode_columns", "find_prefixed_texts"]

_NOTHING, _INTEGER, _UNSIGNED, _FLOAT, _TEXT, _LIST, _OTHER = range(7)
_MINUS, _ZERO = b"-0"
_EXACT_BELOW = 2.0**53


@helper
def _big_endian(data: Array, at: int, size: int) -> Array:
    number = np.int64(0)
    for place in range(at, at + size):
        number = number << 8 | data[place]
    return number


@helper
def _token(data: Array, at: int) -> tuple[int, Array, Array]:
    """Return a value's kind, its number, bits or length, and where what follows those begins."""
    tag, at = np.int64(data[at]), at + 1
    if 0xA0 <= tag < 0xC0:
        return _TEXT, tag - 0xA0, at
    if tag < 0x80:
        return _INTEGER, tag, at
    if tag >= 0xE0:
        return _INTEGER, tag - 0x100, at
    if tag == 0xC0:
        return _NOTHING, 0, at
    if tag in (0xC2, 0xC3):  # false and true
        return _INTEGER, tag - 0xC2, at
    if tag == 0xCB:
        return _FLOAT, _big_endian(data, at, 8), at + 8
    if 0xCC <= tag <= 0xCF:
        size = 1 << tag - 0xCC
        return _UNSIGNED, _big_endian(data, at, size), at + size
    if 0xD0 <= tag <= 0xD3:
        size = 1 << tag - 0xD0
        return _INTEGER, _big_endian(data, at, size) << 64 - 8 * size >> 64 - 8 * size, at + size
    if 0xD9 <= tag <= 0xDB:
        size = 1 << tag - 0xD9
        return _TEXT, _big_endian(data, at, size), at + size
    if 0x90 <= tag < 0xA0:
        return _LIST, tag - 0x90, at
    if tag in (0xDC, 0xDD):
        size = 2 << tag - 0xDC
        return _LIST, _big_endian(data, at, size), at + size
    return _OTHER, 0, at


@helper
def _number(kind: int, bits: int) -> float:
    if kind == _FLOAT:
        return np.int64(bits).view(np.float64)
    if kind == _UNSIGNED:
        return np.float64(np.uint64(bits))
    return np.float64(bits) if kind == _INTEGER else np.nan


@helper
def _key_of_integer(number: int, is_negative: bool, seed: Array, digits: Array) -> Array:
    rest, start = np.uint64(-number if is_negative else number), len(digits)
    while rest or start == len(digits):
        start -= 1
        digits[start] = _ZERO + rest % np.uint64(10)
        rest //= np.uint64(10)
    if is_negative:
        start -= 1
        digits[start] = _MINUS
    return np.int64(xxh64(digits, start, len(digits), seed))


@helper
def _key(data: Array, at: int, kind: int, bits: int, seed: Array, digits: Array) -> tuple[Array, bool]:
    """Return an id's key, and whether the plain rules decide it."""
    if kind == _TEXT:
        start, end, spelling = classified(data, at, at + bits)
        return np.int64(xxh64(data, start, end, seed)), spelling == Spelling.PLAIN.value
    if kind in (_INTEGER, _UNSIGNED):
        return _key_of_integer(bits, kind == _INTEGER and bits < 0, seed, digits), True
    number = _number(kind, bits)
    if np.isnan(number):
        return np.int64(xxh64(data, 0, 0, seed)), True
    if abs(number) < _EXACT_BELOW and number == np.floor(number):
        return _key_of_integer(np.int64(number), number < 0, seed, digits), True
    return np.int64(0), False


@kernel
def encode_columns(packed: Array, seeds: Array, numbers: Array, keys: Array, irregular: Array, digits: Array) -> bool:
    rows, first_id, at = len(keys), numbers.shape[1], _token(packed, 0)[2]
    for column in range(len(irregular)):
        kind, count, after = _token(packed, at)
        if kind != _LIST:
            count = 1
        elif count == rows:
            at = after
        else:
            return False
        for row in range(count):
            kind, bits, at = _token(packed, at)
            if kind >= _LIST:
                return False
            if column < first_id:
                numbers[row, column] = _number(kind, bits)
                is_plain = kind != _TEXT and not np.isinf(numbers[row, column])
            else:
                keys[row, column - first_id], is_plain = _key(packed, at, kind, bits, seeds[column - first_id], digits)
            irregular[column] |= not is_plain
            at += bits if kind == _TEXT else 0
        for row in range(count, rows):
            if column < first_id:
                numbers[row, column] = numbers[0, column]
            else:
                keys[row, column - first_id] = keys[0, column - first_id]
    return True


@kernel
def find_prefixed_texts(data: Array, starts: Array, ends: Array) -> bool:
    at = 0
    for i in range(len(starts)):
        if at + 4 > len(data):
            return False
        length = np.int64(0)
        for place in range(4):
            length |= np.int64(data[at + place]) << 8 * place
        starts[i], ends[i] = at + 4, at + 4 + length
        at = ends[i]
    return at == len(data)

"""Matrix products whose operands are rounded to bfloat16, and whose sums are float32.

The processor's instruction takes two neighbouring terms of a sum at once, from the two halves of a 32-bit word. So
operands are first packed into arrays of such words, which are typed as float32 only so that `lanes.py` can move them.
"""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import registry, types

from ..arrays import Array
from .jit import call_llvm, element_pointer, helper, instruction, kernel
from .lanes import LANES, Lanes, load, repeat, store, where_less, zeros
from .memory import empty

__all__ = ["has_bfloat16_products"]

TILE_ROWS, _TILE_COLUMNS = 6, 4 * LANES  # their sums fill 24 of the 32 registers
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_UPPER_HALF = _WORDS([-1 << 16] * LANES)
_FLOAT_LANES = Lanes(types.float32)


@functools.cache
def has_bfloat16_products() -> bool:
    _, _, features = registry.cpu_target.target_context.codegen().magic_tuple()
    return "+avx512bf16" in features.split(",")


def _emit_pairs(builder: Any, firsts: Any, seconds: Any) -> Any:
    def rounded(values: Any) -> Any:
        """To the nearest, and ties to even. The result is in each word's upper half."""
        bits = builder.bitcast(values, _WORDS)
        is_odd = builder.and_(builder.lshr(bits, _WORDS([16] * LANES)), _WORDS([1] * LANES))
        bits = builder.add(bits, builder.add(is_odd, _WORDS([0x7FFF] * LANES)))
        return builder.select(builder.fcmp_unordered("uno", values, values), _WORDS([0x7FC00000] * LANES), bits)

    lower, upper = builder.lshr(rounded(firsts), _WORDS([16] * LANES)), builder.and_(rounded(seconds), _UPPER_HALF)
    return builder.bitcast(builder.or_(lower, upper), _FLOATS)


@instruction
def _paired(_: Any, firsts: Any, seconds: Any) -> Any:
    """Make a word of each lane of the two."""
    return _FLOAT_LANES(firsts, seconds), lambda context, builder, signature, args: _emit_pairs(builder, *args)


@instruction
def _neighbours_paired(_: Any, head: Any, tail: Any) -> Any:
    """Make a word of each two neighbours among 32 values."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        evens, odds = (builder.shuffle_vector(*args, _WORDS(list(range(first, 2 * LANES, 2)))) for first in (0, 1))
        return _emit_pairs(builder, evens, odds)

    return _FLOAT_LANES(head, tail), emit


@instruction
def _spread(_: Any, array: Any, offset: Any) -> Any:
    """Read one word into every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return repeat(builder, builder.load(element_pointer(context, builder, signature, args)))

    return _FLOAT_LANES(array, offset), emit


@instruction
def _add_products(_: Any, sums: Any, left: Any, right: Any) -> Any:
    """Add each lane's two products. Processors without the instruction get a slow twin of it, for the tests."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, *factors = args
        words = [builder.bitcast(factor, _WORDS) for factor in factors]
        if has_bfloat16_products():
            return call_llvm(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _FLOATS, total, *words)
        uppers = [builder.and_(word, _UPPER_HALF) for word in words]
        lowers = [builder.shl(word, _WORDS([16] * LANES)) for word in words]
        for halves in (uppers, lowers):
            total = builder.fadd(total, builder.fmul(*(builder.bitcast(half, _FLOATS) for half in halves)))
        return total

    return _FLOAT_LANES(sums, left, right), emit


def words(rows: int, columns: int) -> Array:
    """Return room for packed words, in which whole tiles can be read. Its rows fall into different cache sets."""
    return empty((rows + TILE_ROWS, -(-columns // _TILE_COLUMNS) * _TILE_COLUMNS + LANES), np.float32)


@kernel
def pair_columns(matrix: Array, packed: Array) -> None:
    width = matrix.shape[1]
    for row in range(len(matrix)):
        for column in range(0, width, 2 * LANES):
            at, left = row * width + column, width - column
            pairs = _neighbours_paired(load(matrix, at, left), load(matrix, at + LANES, left - LANES))
            store(packed, row * packed.shape[1] + column // 2, LANES, pairs)


@kernel
def pair_rows(matrix: Array, packed: Array) -> None:
    rows, width = matrix.shape
    for row in range(0, rows, 2):
        for column in range(0, width, LANES):
            at, left = row * width + column, width - column
            below = load(matrix, at + width, left) if row + 1 < rows else zeros(matrix)
            store(packed, row // 2 * packed.shape[1] + column, LANES, _paired(load(matrix, at, left), below))


@helper
def _load_row(array: Array, at: int, count: int) -> tuple[Array, ...]:
    return (
        load(array, at, count),
        load(array, at + LANES, count - LANES),
        load(array, at + 2 * LANES, count - 2 * LANES),
        load(array, at + 3 * LANES, count - 3 * LANES),
    )


@helper
def _add_row(sums: tuple[Array, ...], left: Array, right: tuple[Array, ...]) -> tuple[Array, ...]:
    return (
        _add_products(sums[0], left, right[0]),
        _add_products(sums[1], left, right[1]),
        _add_products(sums[2], left, right[2]),
        _add_products(sums[3], left, right[3]),
    )


@helper
def _finish_row(sums: tuple[Array, ...], row: int, column: int, addend: Array, relu: bool, out: Array) -> None:
    if row < len(out):
        for part, total in enumerate(sums):
            at, count = column + part * LANES, out.shape[1] - column - part * LANES
            if len(addend):
                total += load(addend, min(row, len(addend) - 1) * out.shape[1] + at, count)
            store(out, row * out.shape[1] + at, count, where_less(total, 0.0, 0.0, total) if relu else total)


@kernel
def multiply(left: Array, is_turned: bool, right: Array, terms: int, addend: Array, relu: bool, out: Array) -> None:
    """Set `out` to `A @ B + addend`, through a ReLU if asked. The addend has all rows, one, or none.

    `right` is B with its rows paired. `left` is A with its columns paired or, if turned, `A.T` with its rows paired.
    """
    down, along = (1, left.shape[1]) if is_turned else (left.shape[1], 1)
    for row in range(0, len(out), TILE_ROWS):
        for column in range(0, out.shape[1], _TILE_COLUMNS):
            a = b = c = d = e = f = (zeros(out), zeros(out), zeros(out), zeros(out))
            for pair in range((terms + 1) // 2):
                at, factors = row * down + pair * along, _load_row(right, pair * right.shape[1] + column, _TILE_COLUMNS)
                a = _add_row(a, _spread(left, at), factors)
                b = _add_row(b, _spread(left, at + down), factors)
                c = _add_row(c, _spread(left, at + 2 * down), factors)
                d = _add_row(d, _spread(left, at + 3 * down), factors)
                e = _add_row(e, _spread(left, at + 4 * down), factors)
                f = _add_row(f, _spread(left, at + 5 * down), factors)
            for offset, sums in enumerate((a, b, c, d, e, f)):
                _finish_row(sums, row + offset, column, addend, relu, out)


def with_rows_paired(matrix: Array) -> Array:
    packed = words((len(matrix) + 1) // 2, matrix.shape[1])
    pair_rows(matrix, packed)
    return packed


def with_columns_paired(matrix: Array) -> Array:
    packed = words(len(matrix), (matrix.shape[1] + 1) // 2)
    pair_columns(matrix, packed)
    return packed

"""Launchers for the sums of gradients, the optimizers, and the rounding of their results."""

import numpy as np

from .. import codes
from ..arrays import Array
from .launch import PLAIN, Variant, kernel
from .memory import constant, empty
from .tables import group_positions

__all__ = ["pack_rows", "reduce_gradients", "unpack_rows", "update_rows"]

_TILE = 64  # `TILE` in update.cu


def _sums(gradients: Array, starts: Array, positions: Array, count: Array) -> tuple[Array, ...]:
    """Sum the tiles of hot keys, and return the arguments with which the other kernels begin."""
    size, dim = gradients.shape
    if not len(starts):
        return gradients, None, None, None, dim, count
    tiles, variant = empty((size // _TILE, dim), np.float32), Variant.of(gradients)
    sums, shift = (gradients, tiles, starts, positions, dim, count), variant.team(dim)
    if len(tiles):
        kernel("update.cu", "sum_tiles", variant)(len(tiles) << shift, *sums, shift)
    return sums


def reduce_gradients(
    gradients: Array, inverse: Array, count: Array, out: Array, runs: tuple[Array, Array] | None = None
) -> None:
    if runs is None:
        runs = empty((len(inverse) + 2,), np.int32), empty(inverse.shape, np.int32)
        group_positions(inverse, count, *runs)
    variant = Variant.of(gradients, out)
    sums, shift = _sums(gradients, *runs, count), variant.team(out.shape[1])
    kernel("update.cu", "reduce_gradients", variant)(len(out) << shift, *sums, shift, out)


def update_rows(
    rule: int, settings: Array, step: int, gradients: Array, starts: Array, positions: Array, count: Array,
    slots: Array, values: Array, usage: Array, diverged: Array,
) -> None:  # fmt: skip
    if rule == codes.ROW_WISE_ADAGRAD:  # its one number of state puts most rows off a 16-byte boundary
        name, variant = "update_row_wise", PLAIN
    else:
        name, variant = "update_rows", Variant.of(gradients, values, rule=rule)
    sums, shift = _sums(gradients, starts, positions, count), variant.team(gradients.shape[1])
    kernel("update.cu", name, variant)(
        len(slots) << shift, *sums, shift, constant(settings), step, slots, values, values.shape[1], usage, diverged
    )
    if rule == codes.SMART_DECAY_ADAM:
        kernel("update.cu", "stamp_rows", variant)(len(slots), count, step, slots, usage)


def unpack_rows(values: Array, slots: Array, dim: int, is_bfloat16: bool, out: Array) -> None:
    if len(values) and len(slots):
        shift, size = PLAIN.team(out.shape[1]), len(slots)
        launch = kernel("narrow.cu", "unpack_rows")
        launch(size << shift, values, values.shape[1], slots, size, dim, is_bfloat16, out, out.shape[1], shift)


def pack_rows(
    rows: Array, keys: Array, slots: Array, dim: int, is_bfloat16: bool, salt: int, out: Array, overflow: Array
) -> None:
    shift, size, launch = PLAIN.team(rows.shape[1]), len(slots), kernel("narrow.cu", "pack_rows")
    launch(
        size << shift,
        rows,
        rows.shape[1],
        keys,
        slots,
        size,
        dim,
        is_bfloat16,
        salt,
        out,
        out.shape[1],
        overflow,
        shift,
    )

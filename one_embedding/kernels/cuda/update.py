"""Launchers for the sums of gradients, the optimizers, and the rounding of their results."""

import numpy as np

from .. import codes
from ..arrays import Array
from .launch import PLAIN, Variant, kernel
from .memory import constant, empty
from .tables import group_positions

__all__ = ["pack_rows", "reduce_gradients", "scale_by_row", "unpack_rows", "update_rows"]

_TILE = 64  # `TILE` in update.cu


def _runs(variant: Variant, gradients: Array, starts: Array, positions: Array, count: Array) -> tuple[Array, ...]:
    """Sum the tiles of hot keys, and return the arguments with which the other kernels begin."""
    size, dim = gradients.shape
    shift = variant.team(dim)
    if not len(starts):
        return gradients, None, None, None, dim, count, shift
    tiles = empty((size // _TILE, dim), np.float32)
    runs = gradients, tiles, starts, positions, dim, count, shift
    kernel("update.cu", "sum_tiles", variant)(len(tiles) << shift, *runs)
    return runs


def reduce_gradients(gradients: Array, inverse: Array, count: Array, out: Array) -> None:
    starts, positions = empty((len(inverse) + 2,), np.int32), empty(inverse.shape, np.int32)
    group_positions(inverse, count, starts, positions)
    variant = Variant.of(gradients, out)
    runs = _runs(variant, gradients, starts, positions, count)
    kernel("update.cu", "reduce_gradients", variant)(len(out) << runs[-1], *runs, out)


def update_rows(
    rule: int, settings: Array, step: Array, gradients: Array, starts: Array, positions: Array, count: Array,
    slots: Array, values: Array, usage: Array, diverged: Array,
) -> None:  # fmt: skip
    variant, step = Variant.of(gradients, values, rule=rule), constant(step)
    runs = _runs(variant, gradients, starts, positions, count)
    kernel("update.cu", "update_rows", variant)(
        len(slots) << runs[-1], *runs, constant(settings), step, slots, values, values.shape[1], usage, diverged
    )
    if rule == codes.SMART_DECAY_ADAM:
        kernel("update.cu", "stamp_rows", variant)(len(slots), count, step, slots, usage)


def scale_by_row(settings: Array, gradients: Array, count: Array, slots: Array, values: Array, diverged: Array) -> None:
    launch, (size, dim) = kernel("update.cu", "scale_by_row"), gradients.shape
    launch(size, constant(settings), gradients, dim, count, slots, values, values.shape[1], diverged)


def unpack_rows(values: Array, slots: Array, dim: int, brain: bool, out: Array) -> None:
    if len(values) and len(slots):
        shift, size = PLAIN.team(out.shape[1]), len(slots)
        launch = kernel("narrow.cu", "unpack_rows")
        launch(size << shift, values, values.shape[1], slots, size, dim, brain, out, out.shape[1], shift)


def pack_rows(
    rows: Array, keys: Array, slots: Array, dim: int, brain: bool, salt: int, out: Array, overflow: Array
) -> None:
    shift, size, launch = PLAIN.team(rows.shape[1]), len(slots), kernel("narrow.cu", "pack_rows")
    launch(size << shift, rows, rows.shape[1], keys, slots, size, dim, brain, salt, out, out.shape[1], overflow, shift)

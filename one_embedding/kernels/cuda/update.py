"""Launchers for the sums of gradients and the optimizers."""

import numpy as np

from .. import codes
from ..arrays import Array
from .launch import Variant, kernel
from .memory import constant, empty
from .tables import group_positions

_TILE = 64  # `TILE` in update.cu


def _runs(variant: Variant, gradients: Array, starts: Array, positions: Array, count: Array) -> tuple[Array, ...]:
    """Sum the tiles of hot keys, and return the arguments with which the other kernels begin."""
    size, dim = gradients.shape
    tiles, shift = empty((size // _TILE, dim), np.float32), variant.team(dim)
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


def update_dense(rule: int, settings: Array, step: Array, gradient: Array, weights: Array, state: Array) -> None:
    variant = Variant.of(gradient, weights, state, rule=rule)
    kernel("update.cu", "update_dense", variant)(
        len(weights) // variant.wide // 4, constant(settings), constant(step), gradient, weights, state, len(weights)
    )

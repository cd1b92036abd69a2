"""Sorting, and choosing by rank. Sorts are stable, and NaN counts as the largest value."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.base import wrap
from ..core.recording import record
from ..kernels.arrays import Array
from .boundary import IndexOutOfRange, op
from .common import axis_of, counting, floating, integers_only, ordered, widened, xp_of
from .reduction import ValuesAndIndices, picked
from .shape import atleast_1d
from .where import where

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = ["argsort", "in_top_k", "kthvalue", "median", "mode", "sort", "topk"]  # fmt: skip


def _order(input: Tensor, dim: int, descending: bool | None = False) -> Array:
    xp, axis, array = xp_of(input), axis_of(dim, input.ndim), widened(ordered(input))._array
    if not input.ndim:
        return xp.zeros((), np.int64)
    if not descending:
        return xp.argsort(array, axis, kind="stable")
    return input.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(array, axis), axis, kind="stable"), axis)


@op
def argsort(input: Tensor, dim: int = -1, descending: bool | None = False) -> Tensor:
    """Return the positions that sort along a dimension: as in OneFlow, in int32."""
    return wrap(_order(input, dim, descending).astype(np.int32, order="C"))


@op
def sort(input: Tensor, dim: int = -1, descending: bool = False) -> ValuesAndIndices:
    """Return the values in order along a dimension, and `argsort`."""
    values, indices = picked(input, dim, True, _order(input, dim, descending))
    return ValuesAndIndices(values, indices.int())


def _ranked(input: Tensor, dim: int, first: int, count: int, descending: bool = False) -> Array:
    size = input.shape[axis_of(dim, input.ndim)] if input.ndim else 1
    if first < 0 or count < 0 or first + count > size:
        raise IndexOutOfRange(f"a dimension of size {size} has no value of rank {first + count}.")
    order = wrap(_order(input, dim, descending))
    return (order.narrow(dim, first, count) if input.ndim else order)._array


@op
def topk(input: Tensor, k: int, dim: int | None = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """Return the `k` largest or smallest values along a dimension. They come in order, even where that is not asked."""
    dim = -1 if dim is None else dim
    return picked(input, dim, True, _ranked(input, dim, 0, k, largest))


@op
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """Return the k-th smallest value along a dimension, counting from 1."""
    return picked(input, dim, keepdim, _ranked(input, dim, k - 1, 1))


@op
def median(input: Tensor, dim: int | None = None, keepdim: bool | None = None) -> Any:
    """Return the lower median of all values, or with `dim` or `keepdim` the values and indices along a dimension."""
    if dim is None and keepdim is None:
        if not input.numel():
            return floating(input).sum() * math.nan
        middle = median(input.detach().reshape(-1), 0).values
        ties = (input == middle) | input.isnan()  # they share the gradient
        shares = input.masked_fill(~ties, 0).sum() / ties.sum()
        return record("median", middle._array, (shares, lambda g: g))
    dim = -1 if dim is None else dim
    size = input.shape[axis_of(dim, input.ndim)] if input.ndim else 1
    middle, missing = wrap(_ranked(input, dim, (size - 1) // 2, 1)), input.isnan()
    positions = where(missing.any(dim, keepdim=True), missing.argmax(dim, keepdim=True), middle)
    return picked(input, dim, bool(keepdim), positions._array)


@op
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """Return the most frequent value along a dimension, the smallest if several are, and its last position."""
    x, order = atleast_1d(input.detach().movedim(dim, -1), wrap(_order(input, dim)).movedim(dim, -1))
    x, ranks = x.gather(-1, order), wrap(counting(x.shape[-1], x))
    run_starts = (ranks * (x != x.roll(1, -1))).cummax(-1).values
    last = order.gather(-1, (ranks - run_starts).argmax(-1, keepdim=True))
    return picked(input, dim, keepdim, (last.movedim(-1, dim) if input.ndim else last[0])._array)


@op
def in_top_k(targets: Tensor, predictions: Tensor, k: int) -> Tensor:
    """Say for each row whether fewer than `k` scores are above its target's. A target out of range gives False."""
    if predictions.ndim != 2 or integers_only("targets", targets).shape != predictions.shape[:1]:
        raise ValueError(
            f"expected (n,) and (n, classes), but got {tuple(targets.shape)} and {tuple(predictions.shape)}."
        )
    known = (targets >= 0) & (targets < predictions.shape[1])
    own = predictions.detach().gather(1, (targets * known)[:, None])
    return known & predictions.isfinite().all(1) & ((predictions > own).sum(1) < k)

"""Finding where values are."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import dtypes
from ..core.base import TensorBase, wrap
from ..core.dtypes import convert_oneflow_dtype_to_numpy_dtype as numpy_type
from .boundary import op
from .common import Value, cast_to, check_ndim, constant, floating, operands, ordered, widened, xp_of
from .creation import DType
from .joining import cat
from .shape import atleast_1d

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = ["argwhere", "bucketize", "nms", "nonzero", "searchsorted", "unique", "unique_consecutive"]


@op
def argwhere(input: Tensor, dtype: DType = dtypes.int32) -> Tensor:
    """Return the coordinates of the values that are not zero, one in each row: as in OneFlow, in int32."""
    found = xp_of(input).argwhere((input != 0)._array.reshape(input.shape or (1,)))[:, : input.ndim]
    return wrap(found.astype(numpy_type(dtype or dtypes.int32), order="C"))


@op
def nonzero(input: Tensor, as_tuple: bool = False) -> Any:
    """`argwhere` in int64, or with `as_tuple` one vector for each dimension."""
    if not as_tuple:
        return argwhere(input, dtypes.int64)
    return tuple(column.contiguous() for column in argwhere(atleast_1d(input), dtypes.int64).unbind(1))


@op
def searchsorted(sorted_sequence: Tensor, values: Value, out_int32: bool = False, right: bool = False) -> Tensor:
    """Return where values would go in sorted rows: before equal ones, or with `right` after them."""
    rows, wanted = (operand.value for operand in operands(ordered(sorted_sequence), values))
    wanted = wanted if isinstance(wanted, TensorBase) else rows.new_full((), wanted)
    if not rows.ndim or (rows.ndim > 1 and (rows.ndim, rows.shape[:-1]) != (wanted.ndim, wanted.shape[:-1])):
        raise ValueError(f"cannot search rows of shape {tuple(rows.shape)} for values of shape {tuple(wanted.shape)}.")
    xp, table, targets = xp_of(rows), widened(rows)._array, widened(wanted)._array
    if rows.ndim == 1:
        found = xp.searchsorted(table, targets, "right" if right else "left")
    else:  # neither library searches a batch, so all rows are bisected together
        found, size = xp.zeros(targets.shape, np.int64), rows.shape[-1]
        for bit in reversed(range(size.bit_length())):
            trial = xp.minimum(found + (1 << bit), size)
            entry = xp.take_along_axis(table, trial - 1, -1)
            found = xp.where(entry > targets if right else entry >= targets, found, trial)
    return cast_to(wrap(found), dtypes.int32 if out_int32 else dtypes.int64)


@op
def bucketize(input: Value, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """Return the bucket of each value between sorted boundaries."""
    check_ndim(boundaries, 1)
    return searchsorted(boundaries, input, out_int32, right)


@op
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Keep the first of each run of equal values, or slices along `dim`. It can add each one's run, and the lengths."""
    x = input.detach().reshape(-1) if dim is None else atleast_1d(input.detach()).movedim(dim, 0)
    changes = (x[1:] != x[:-1]).unsqueeze(-1).flatten(1).any(1)
    starts = cat([changes.new_ones(min(len(x), 1)), changes])
    firsts, inverse = starts.nonzero()[:, 0], starts.cumsum(0) - 1
    results = [x.index_select(0, firsts).movedim(0, dim or 0)]
    if return_inverse:
        results.append(inverse.reshape(input.shape) if dim is None else inverse)
    if return_counts:
        results.append(firsts.diff(append=firsts.new_full((1,), len(x))))
    return tuple(results) if len(results) > 1 else results[0]


@op
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Return, by falling score, the boxes `(x1, y1, x2, y2)` that no kept box overlaps by more than the threshold."""
    if boxes.shape != (scores.numel(), 4):
        raise ValueError(
            f"expected boxes (n, 4) and scores (n,), but got {tuple(boxes.shape)} and {tuple(scores.shape)}."
        )
    left, kept = scores.argsort(descending=True).numpy(), []
    low, high = np.hsplit(widened(floating(boxes)).numpy(), 2)
    areas = (high - low).prod(1)
    while len(left):  # each round depends on the one before
        best, left = left[0], left[1:]
        shared = (np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])).clip(0).prod(1)
        left = left[~(shared / (areas[best] + areas[left] - shared) > iou_threshold)]
        kept.append(best)
    return constant(kept, boxes, dtypes.int32)


@op
def unique(
    input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False,
    dtype: dtypes.dtype = dtypes.int32,
) -> Any:  # fmt: skip
    """Return the distinct values, always in order. It can add each one's place, and their counts, in `dtype`."""
    ordered, order = input.detach().reshape(-1).sort()
    values, runs, counts = unique_consecutive(ordered, return_inverse=True, return_counts=True)
    results = [values]
    if return_inverse:
        results.append(runs.scatter(0, order.long(), runs).reshape(input.shape).to(dtype))
    if return_counts:
        results.append(counts.to(dtype))
    return tuple(results) if len(results) > 1 else values

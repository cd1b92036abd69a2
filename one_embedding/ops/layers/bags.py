"""Pooling of bags."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...core.base import wrap
from ...core.grad_mode import is_grad_enabled
from ...core.recording import Operand, record
from ...kernels import backend, kernels_for
from ...kernels.arrays import Array
from ..common import packed

if TYPE_CHECKING:
    from ..._tensor import Tensor


def _refuse_second_derivative() -> None:
    if is_grad_enabled():
        raise RuntimeError("A pooled lookup has no second derivative. Sum a plain lookup's rows instead.")


def pool(rows: Tensor, offsets: Array, scales: Tensor) -> Tensor:
    """Sum `rows[i] * scales[i]` over each bag. `offsets` rises from 0 to `len(rows)`, and never changes."""
    kernels, x, factors = kernels_for(rows._array), Operand(rows), Operand(scales)
    out = kernels.empty((len(offsets) - 1, rows.shape[1]), x.array.dtype)
    kernels.pool_bags(packed(rows), offsets, packed(scales), out)

    def spread(g: Tensor, by: Tensor) -> Tensor:
        _refuse_second_derivative()
        result = kernels.empty(x.array.shape, x.array.dtype)
        kernels.spread_bags(packed(g), offsets, packed(by), result)
        return wrap(result)

    def to_scales(g: Tensor) -> Tensor:
        return (spread(g, g.new_ones(len(x.array))) * x.saved).sum(1)

    return record("pool", out, (x, lambda g: spread(g, factors.saved)), (factors, to_scales))


def pool_keys(rows: Tensor, inverse: Array, offsets: Array, scales: Tensor) -> Tensor:
    """`pool(rows[inverse], ...)` on the CPU, with no copy of a row for each id. `scales` is constant, or empty."""
    kernels, shape, factors = backend("cpu"), tuple(rows.shape), Operand(scales)
    out = kernels.empty((len(offsets) - 1, shape[1]), rows._array.dtype)
    kernels.pool_keys(packed(rows), inverse, offsets, packed(scales), out)

    def to_rows(g: Tensor) -> Tensor:
        _refuse_second_derivative()
        sums = kernels.empty(shape, g._array.dtype)
        kernels.reduce_bag_gradients(packed(g), offsets, packed(factors.saved), inverse, sums)
        return wrap(sums)

    return record("pool", out, (rows, to_rows))

"""`softmax` and its logarithm, a cache-sized block at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...core.base import wrap
from ...core.grad_mode import is_grad_enabled
from ...core.recording import Results, record_outputs
from ...kernels import kernels_for
from ...kernels.arrays import Array, multiply_rows, namespace
from ...kernels.threads import in_blocks
from ..boundary import op
from ..common import axis_of, float_only, floating, narrowed, packed, widened

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["log_softmax", "softmax"]


def _sums(a: Array, b: Array | None = None) -> Array:
    """Add up values, or their products with others, along dimension 1 of three."""
    if a.shape[2] > 1:
        return (a if b is None else a * b).sum(1, keepdims=True)
    return multiply_rows(a[..., 0], namespace(a).ones(a.shape[1], a.dtype) if b is None else b[..., 0])[:, None, None]


def _chances(xp: Any, out: Array, x: Array) -> None:
    xp.exp(xp.subtract(x, x.max(1, keepdims=True), out=out), out=out)
    out *= 1 / _sums(out)


def _logs(xp: Any, out: Array, x: Array) -> None:
    out -= xp.log(_sums(xp.exp(xp.subtract(x, x.max(1, keepdims=True), out=out))))


def _through_chances(xp: Any, out: Array, g: Array, y: Array) -> None:
    xp.multiply(xp.subtract(g, _sums(g, y), out=out), y, out=out)


def _through_logs(xp: Any, out: Array, g: Array, y: Array) -> None:
    xp.subtract(g, xp.multiply(xp.exp(y, out=out), _sums(g), out=out), out=out)


def _filled(fill: Callable[..., None], axis: int, *tensors: Tensor) -> Tensor:
    shape, like = tensors[0].shape, tensors[0]._array
    result = kernels_for(like).empty(tuple(shape), like.dtype)
    if result.size:
        arrays = [
            a.reshape(shape[:axis].numel(), -1, shape[axis + 1 :].numel()) for a in (result, *map(packed, tensors))
        ]
        in_blocks(lambda part: fill(namespace(like), *(a[part] for a in arrays)), arrays[0], 2 * arrays[0][0].nbytes)
    return wrap(result)


def _along(x: Tensor, dim: int | None, as_logs: bool) -> Tensor:
    wide, axis = widened(float_only(floating(x))), axis_of(int(x.ndim not in (0, 1, 3)) if dim is None else dim, x.ndim)

    def backward(gradients: list[Tensor], results: Results) -> list[Tensor]:
        g, y = gradients[0], results[0]
        if not is_grad_enabled():
            return [_filled(_through_logs if as_logs else _through_chances, axis, g, y)]
        return [g - y.exp() * g.sum(axis, True) if as_logs else y * (g - (g * y).sum(axis, True))]

    result = _filled(_logs if as_logs else _chances, axis, wide)
    return narrowed(record_outputs("log_softmax" if as_logs else "softmax", [result], [wide], backward)[0], x)


@op
def softmax(x: Tensor, dim: int | None = None) -> Tensor:
    """Turn scores into probabilities along a dimension."""
    return _along(x, dim, as_logs=False)


@op
def log_softmax(x: Tensor, dim: int | None = None) -> Tensor:
    """Return the logarithm of `softmax`, precisely."""
    return _along(x, dim, as_logs=True)

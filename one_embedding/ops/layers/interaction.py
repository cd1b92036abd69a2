"""Feature interactions of click models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...core.base import wrap
from ...core.grad_mode import is_grad_enabled
from ...core.recording import Operand, record_joint
from ...kernels import kernels_for
from ..boundary import ShapeError, op
from ..common import for_products, packed, widened
from ..joining import cat
from .linear import linear

if TYPE_CHECKING:
    from ..._tensor import Tensor


_NAME = "fused_dot_feature_interaction"


@op
def fused_dot_feature_interaction(
    features: Sequence[Tensor],
    output_concat: Tensor | None = None,
    self_interaction: bool = False,
    output_padding: int = 0,
    pooling: str = "none",
) -> Tensor:
    """Take the dot product of every pair of features, which are `(batch, n_i, dim)` tensors.

    Returns `output_concat`, the pairs (1,0), (2,0), (2,1), ... and `output_padding` zeros. `self_interaction` adds
    each feature's product with itself. `pooling="sum"` returns the sum over distinct pairs, as `(batch, 1)`.
    """
    if not isinstance(features, list | tuple) or not features:
        raise TypeError(f"{_NAME}: features must be a list of at least one tensor.")
    *features, output_concat = for_products(*features, output_concat)
    shapes = [tuple(feature.shape) for feature in features]
    if any(len(shape) != 3 or shape[::2] != shapes[0][::2] for shape in shapes):
        raise ShapeError(f"{_NAME}: features must be (batch, n, dim) with one batch and one dim, but got {shapes}.")
    if not features[0].dtype.is_floating_point:
        raise TypeError(f"{_NAME}: features must be floating-point, but they are {features[0].dtype}.")
    if pooling == "sum" and output_concat is None and not output_padding and not self_interaction:
        joined = _joined(features)
        wide = widened(joined)
        return (0.5 * (wide.sum(1).square() - wide.square().sum(1)).sum(1, keepdim=True)).to(joined.dtype)
    if pooling != "none":
        raise ValueError(f"{_NAME}: pooling must be 'none', or 'sum' with no other option, but got {pooling!r}.")
    if len(features) != 2:
        joined = _joined(features)
        features = [joined.new_zeros(len(joined), 0, joined.shape[2]), joined]
    head, tail = features
    if output_concat is None:
        output_concat = tail.new_zeros(len(tail), 0)
    if output_concat.ndim != 2 or len(output_concat) != len(tail) or output_padding < 0:
        raise ShapeError(f"{_NAME}: output_concat must be ({len(tail)}, n), and output_padding must not be negative.")
    options = bool(self_interaction), output_padding
    if tail.dtype._is_narrow:
        return _pairs(head.float(), tail.float(), output_concat.float(), *options).to(tail.dtype)
    return _pairs(head, tail, output_concat, *options)


def _joined(features: list[Tensor]) -> Tensor:
    return features[0] if len(features) == 1 else cat(features, 1)


def _pairs(head: Tensor, tail: Tensor, prefix: Tensor, diagonal: bool, padding: int) -> Tensor:
    first, second, kernels = Operand(head), Operand(tail), kernels_for(tail._array)
    n, offset = head.shape[1] + tail.shape[1], prefix.shape[1]
    end = offset + n * (n - 1) // 2 + n * diagonal
    array = kernels.empty((len(tail), end + padding), second.array.dtype)
    kernels.dot_interaction(packed(head), packed(tail), diagonal, packed(prefix), array)

    def backward(g: Tensor) -> list[Tensor]:
        if is_grad_enabled():
            raise RuntimeError(f"{_NAME} has no second derivative. Use bmm() where you need create_graph=True.")
        parts = kernels.dot_interaction_backward(packed(first.saved), packed(second.saved), diagonal, offset, packed(g))
        return [*map(wrap, parts), g[:, :offset]]

    return record_joint(_NAME, array, [head, tail, prefix], backward)


@op
def fused_cross_feature_interaction(
    x: Tensor, weight: Tensor, x_0: Tensor, bias: Tensor, interaction_mode: str
) -> Tensor:
    """A cross layer. With `h = x @ weight.T`, "vector" is `x_0 * h + bias + x` and "matrix" `x_0 * (h + bias) + x`."""
    if interaction_mode not in ("vector", "matrix"):
        raise ValueError(f"interaction_mode must be 'vector' or 'matrix', but got {interaction_mode!r}.")
    x, weight, x_0, bias = for_products(x, weight, x_0, bias)
    rows = 1 if interaction_mode == "vector" else x.shape[-1]
    if x.ndim != 2 or (x_0.shape, weight.shape, bias.shape) != (x.shape, (rows, x.shape[1]), x.shape[1:]):
        raise ShapeError(
            f"A {interaction_mode} cross layer needs x and x_0 (batch, d), weight ({rows}, d) and bias (d,)."
        )
    return x_0 * linear(x, weight) + bias + x if interaction_mode == "vector" else x_0 * linear(x, weight, bias) + x

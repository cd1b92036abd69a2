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
    joined = features[0] if len(features) == 1 else cat(features, 1)
    if pooling == "sum" and output_concat is None and not output_padding and not self_interaction:
        wide = widened(joined)
        return (0.5 * (wide.sum(1).square() - wide.square().sum(1)).sum(1, keepdim=True)).to(joined.dtype)
    if pooling != "none":
        raise ValueError(f"{_NAME}: pooling must be 'none', or 'sum' with no other option, but got {pooling!r}.")
    if output_concat is None:
        output_concat = joined.new_zeros(len(joined), 0)
    if output_concat.ndim != 2 or len(output_concat) != len(joined) or output_padding < 0:
        raise ShapeError(f"{_NAME}: output_concat must be ({len(joined)}, n), and output_padding must not be negative.")
    if joined.dtype._is_narrow:
        return _pairs(joined.float(), output_concat.float(), bool(self_interaction), output_padding).to(joined.dtype)
    return _pairs(joined, output_concat, bool(self_interaction), output_padding)


def _pairs(features: Tensor, prefix: Tensor, diagonal: bool, padding: int) -> Tensor:
    x, kernels, (batch, n, _) = Operand(features), kernels_for(features._array), features.shape
    offset = prefix.shape[1]
    end = offset + n * (n - 1) // 2 + n * diagonal
    array = kernels.empty((batch, end + padding), x.array.dtype)
    array[:, :offset], array[:, end:] = prefix._array, 0
    kernels.dot_interaction(packed(features), diagonal, offset, array)

    def backward(g: Tensor) -> list[Tensor]:
        if is_grad_enabled():
            raise RuntimeError(f"{_NAME} has no second derivative. Use bmm() where you need create_graph=True.")
        to_features = kernels.empty(x.array.shape, x.array.dtype)
        kernels.dot_interaction_backward(packed(x.saved), diagonal, offset, packed(g), to_features)
        return [wrap(to_features), g[:, :offset]]

    return record_joint(_NAME, array, [features, prefix], backward)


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

"""Batch normalisation of local tensors, by the figures of all ranks' rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...kernels.arrays import Array
from ...transport.world import WORLD
from ..common import cast_to, linear_map, widened
from .normalisation import batch_norm

if TYPE_CHECKING:
    from ..._tensor import Tensor


def _total(array: Array) -> Array:
    WORLD.all_reduce("a synchronised batch normalisation", total := array.copy(order="C"))
    return total


def batch_norm_over_ranks(
    input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None = None,
    bias: Tensor | None = None, training: bool = False, momentum: float = 0.1, eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    """A global tensor needs none of this, since `batch_norm` sees all of it."""
    if not training or WORLD.size == 1 or input.is_global:
        return batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
    x = widened(input).movedim(1, -1)
    count = sum(WORLD.exchange_counts("counting a batch's rows", x.shape[:-1].numel()))

    def mean_of(values: Tensor) -> Tensor:
        return linear_map("all_reduce", values.sum(list(range(x.ndim - 1))), _total, _total) / count

    mean = mean_of(x)
    variance = mean_of((x - mean).square())
    for figure, measured in ((running_mean, mean), (running_var, variance * (count / max(count - 1, 1)))):
        if figure is not None:
            figure.data.lerp_(measured.detach().to(figure.dtype), momentum)
    result = (x - mean) * (variance + eps).rsqrt()
    result = result if weight is None else result * weight
    return cast_to((result if bias is None else result + bias).movedim(-1, 1), input.dtype)

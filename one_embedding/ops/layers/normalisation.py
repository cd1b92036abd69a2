"""Bringing values to a mean of 0 and a variance of 1."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ...core.base import wrap
from ...core.grad_mode import is_grad_enabled
from ...core.recording import Operand, Results, record_outputs
from ...kernels.arrays import Array
from ...kernels.threads import in_blocks
from ..boundary import ShapeError, op
from ..common import Ints, cast_to, float_only, listed, packed, widened, xp_of

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm"]  # fmt: skip


def standardize(x: Tensor, eps: float) -> tuple[Tensor, Array, Array]:
    """Standardise each `x[:, i, :]`. Return that, and the means and the biased variances."""
    xp, array = xp_of(x), packed(x)
    result, count = xp.empty_like(array), x.shape[0] * x.shape[2]

    def by_groups(work: Callable[[tuple[slice, slice]], Any]) -> list[Any]:
        rows = array.swapaxes(0, 1) if x.shape[2] > 1 else array[None, 0, :0]  # short runs are too slow to take apart
        whole = x.shape[2] == 1
        return in_blocks(lambda part: work((slice(None), slice(None) if whole else part)), rows, count * array.itemsize)

    def average(a: Array, b: Array | None = None) -> Array:
        return (xp.einsum("ngi->g", a) if b is None else xp.einsum("ngi,ngi->g", a, b))[:, None] / count

    def forward(part: tuple[slice, slice]) -> Array:
        mean = array[part].mean((0, 2))[:, None]
        centred = xp.subtract(array[part], mean, out=result[part])
        variance = average(centred, centred)
        centred *= 1 / xp.sqrt(variance + eps)
        return xp.concatenate([mean, variance], 1)

    moments, source = xp.concatenate(by_groups(forward)), Operand(x)

    def backward(gradients: list[Tensor], results: Results) -> list[Tensor]:
        g, y = gradients[0], results[0]
        if is_grad_enabled():
            scale = (source.saved.var((0, 2), False, True) + eps).rsqrt()
            return [(g - g.mean((0, 2), True) - y * (g * y).mean((0, 2), True)) * scale]
        to_x, incoming, scales = xp.empty_like(array), packed(g), 1 / xp.sqrt(moments[:, 1:] + eps)

        def fill(part: tuple[slice, slice]) -> None:
            out = xp.multiply(y._array[part], -average(incoming[part], y._array[part]), out=to_x[part])
            out += incoming[part]
            out -= average(incoming[part])
            out *= scales[part[1]]

        by_groups(fill)
        return [wrap(to_x)]

    return record_outputs("standardize", [wrap(result)], [x], backward)[0], moments[:, 0], moments[:, 1]


def _affine(
    y: Tensor, input: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int], spread: int
) -> Tensor:
    """Scale and shift by parameters of a shape, which `spread` dimensions follow, and return the input's shape and dtype."""
    for name, parameter in (("weight", weight), ("bias", bias)):
        if parameter is not None and parameter.shape != tuple(shape):
            raise ShapeError(f"the {name} must have the shape {tuple(shape)}, but it has {tuple(parameter.shape)}.")
    y, index = y.reshape(input.shape), (..., *[None] * spread)
    if weight is None and bias is None:
        return cast_to(y, input.dtype) if input.dtype._is_narrow else y.clone()  # backward needs its own values
    y = y if weight is None else y * weight[index]
    return cast_to(y if bias is None else y + bias[index], input.dtype)


def _by_channel(input: Tensor) -> Tensor:
    if float_only(input).ndim < 2:
        raise ShapeError(f"expected (batch, channels, ...), but got the shape {tuple(input.shape)}.")
    return widened(input).reshape(*input.shape[:2], input.shape[2:].numel())


def _normalised(
    input: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    measures: bool,
    momentum: float,
    eps: float,
    per_sample: bool,
) -> Tensor:
    x, channels = _by_channel(input), input.shape[1:2]
    running = [figure for figure in (mean, variance) if figure is not None]
    if any(figure.shape != channels for figure in running) or len(running) == 1 or not (running or measures):
        raise ShapeError(
            f"expected a running mean and variance for the {channels[0]} channels of {tuple(input.shape)}."
        )
    if not measures:
        y = (x - running[0].detach()[:, None]) * (running[1].detach()[:, None] + eps).rsqrt()
    elif not x.numel():
        y = x
    else:
        groups = x.flatten(0, 1)[None] if per_sample else x
        if (count := groups.shape[0] * groups.shape[2]) == 1:
            raise ShapeError(
                f"training needs more than one value in each channel, but got the shape {tuple(input.shape)}."
            )
        y, means, variances = standardize(groups, eps)
        for figure, measured in zip(running, (means, variances * (count / (count - 1))), strict=False):
            figure.data.copy_(
                figure.detach() * (1 - momentum) + wrap(measured).reshape(-1, *channels).mean(0) * momentum
            )
    return _affine(y, input, weight, bias, channels, input.ndim - 2)


@op
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel: in training by the batch's figures, which move the running ones, and otherwise by those."""
    return _normalised(input, running_mean, running_var, weight, bias, training, momentum, eps, per_sample=False)


@op
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm` with figures for each sample."""
    return _normalised(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps, per_sample=True)


@op
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardise each group of channels in each sample."""
    x = _by_channel(input)
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"cannot make {num_groups} groups of the channels of {tuple(input.shape)}.")
    y = standardize(x.reshape(1, len(x) * num_groups, -1), eps)[0] if x.numel() else x
    return _affine(y, input, weight, bias, input.shape[1:2], input.ndim - 2)


@op
def layer_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardise over the last dimensions, which have `normalized_shape`."""
    shape, x = listed(normalized_shape), widened(float_only(input))
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"the shape {tuple(x.shape)} does not end in {shape}.")
    y = standardize(x.reshape(1, -1, math.prod(shape)), eps)[0] if x.numel() else x
    return _affine(y, input, weight, bias, shape, 0)

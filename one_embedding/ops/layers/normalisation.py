"""Bringing values to a mean of 0 and a variance of 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...core.base import wrap
from ...core.engine import unfused_gradients
from ...core.grad_mode import is_grad_enabled
from ...core.recording import Operand, record_joint
from ...kernels import backend
from ..boundary import ShapeError, op
from ..common import Ints, cast_to, float_only, listed, packed, same_device, widened

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"]


def _standardised(x: Tensor, weight: Tensor, bias: Tensor, eps: float, over_batch: bool) -> tuple[Tensor, ...]:
    """Return the result, and the mean and biased variance of each group: in each sample, or over the batch.

    Values are `(samples, groups, channels of a group, positions)`, and weights and biases `(groups, channels, 1)`.
    """

    def plain(x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        dims = (0, 2, 3) if over_batch else (2, 3)
        mean = x.mean(dims, True)
        variance = (centred := x - mean).square().mean(dims, True)
        return centred * (variance + eps).rsqrt() * weight + bias, mean.detach(), variance.detach()

    if x.is_cuda:
        return plain(x, weight, bias)
    kernels, sources, values = backend("cpu"), [Operand(one) for one in (x, weight, bias)], packed(x.flatten(2))
    factors, shifts = (packed(one.expand(x.shape[1:]).flatten(1)).copy() for one in (weight, bias))
    result, means, variances = kernels.standardise(values, factors, shifts, eps, over_batch)

    def backward(g: Tensor) -> list[Tensor | None]:
        inputs = [source.saved for source in sources]
        if is_grad_enabled():
            return unfused_gradients(plain, inputs, [g, None, None])
        scales = 1 / (variances + eps) ** 0.5
        parts = kernels.standardise_backward(packed(g.flatten(2)), values, factors, means, scales, over_batch)
        return [wrap(part.reshape(*part.shape[:-1], *x.shape[2:])) for part in parts]

    return (
        record_joint("standardise", result.reshape(x.shape), [x, weight, bias], backward),
        wrap(means),
        wrap(variances),
    )


def _arranged(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, samples: int, groups: int, shape: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the input, and a weight and a bias of a shape, as `_standardised` takes them."""
    x, channels, parameters = widened(float_only(input)), math.prod(shape) // max(groups, 1), []
    for name, parameter, neutral in (("weight", weight, 1), ("bias", bias, 0)):
        parameter = x.new_full(shape, neutral) if parameter is None else parameter
        same_device(x, parameter)
        if parameter.shape != tuple(shape):
            raise ShapeError(f"the {name} must have the shape {tuple(shape)}, but it has {tuple(parameter.shape)}.")
        parameters.append(cast_to(parameter, x.dtype).reshape(groups, channels, 1))
    return x.reshape(samples, groups, channels, -1 if x.numel() else 0), parameters[0], parameters[1]


def _restored(y: Tensor, input: Tensor) -> Tensor:
    return cast_to(y.reshape(input.shape), input.dtype)


def _channels(input: Tensor) -> tuple[int, ...]:
    if input.ndim < 2:
        raise ShapeError(f"expected (batch, channels, ...), but got the shape {tuple(input.shape)}.")
    return input.shape[1:2]


def _by_channel(
    input: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    measures: bool,
    momentum: float,
    eps: float,
    over_batch: bool,
) -> Tensor:
    channels, running = _channels(input), [float_only(figure).data for figure in (mean, variance) if figure is not None]
    x, weight, bias = _arranged(input, weight, bias, len(input), channels[0], channels)
    if not x.numel():
        return _restored(x * weight + bias, input)
    if any(figure.shape != channels for figure in running) or len(running) == 1 or not (running or measures):
        raise ShapeError(f"expected a running mean and variance for each channel of {tuple(input.shape)}.")
    if not measures:
        mean, variance = (widened(figure).reshape(weight.shape) for figure in running)
        return _restored((x - mean) * ((variance + eps).rsqrt() * weight) + bias, input)
    if (count := x.shape[3] * (len(x) if over_batch else 1)) == 1:
        raise ShapeError(f"training needs more than one value in each channel, but got the shape {tuple(input.shape)}.")
    y, means, variances = _standardised(x, weight, bias, eps, over_batch)
    for figure, measured in zip(running, (means, variances * (count / (count - 1))), strict=False):
        figure.copy_(figure * (1 - momentum) + measured.mean(0).reshape(channels) * momentum)
    return _restored(y, input)


def _by_sample(input: Tensor, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return _restored(
        _standardised(x, weight, bias, eps, over_batch=False)[0] if x.numel() else x * weight + bias, input
    )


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
    """Standardise each channel: by the running figures, or in training by the batch's, which move those."""
    return _by_channel(input, running_mean, running_var, weight, bias, training, momentum, eps, over_batch=True)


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
    return _by_channel(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps, over_batch=False)


@op
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardise each group of channels in each sample."""
    if num_groups < 1 or _channels(input)[0] % num_groups:
        raise ValueError(f"cannot make {num_groups} groups of the channels of {tuple(input.shape)}.")
    return _by_sample(input, *_arranged(input, weight, bias, len(input), num_groups, _channels(input)), eps)


def _last_dimensions(input: Tensor, normalized_shape: Ints) -> tuple[int, ...]:
    shape = listed(normalized_shape)
    if not shape or input.shape[-len(shape) :] != shape:
        raise ValueError(f"the shape {tuple(input.shape)} does not end in {shape}.")
    return shape


@op
def rms_norm(input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divide by the root mean square over the last dimensions. By default `eps` is the precision of the sums."""
    wide, axes = widened(float_only(input)), list(range(-len(_last_dimensions(input, normalized_shape)), 0))
    eps = float(np.finfo(wide._array.dtype).eps) if eps is None else eps
    result = wide * (wide.square().mean(axes, keepdim=True) + eps).rsqrt()
    return cast_to(result if weight is None else result * weight, input.dtype)


@op
def layer_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardise over the last dimensions, which have `normalized_shape`."""
    shape = _last_dimensions(input, normalized_shape)
    return _by_sample(input, *_arranged(input, weight, bias, input.shape[: -len(shape)].numel(), 1, shape), eps)

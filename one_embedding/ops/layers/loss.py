"""Losses that compare values one by one."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from ...core.base import wrap
from ...core.grad_mode import is_grad_enabled
from ...core.recording import Operand, record
from ...kernels import kernels_for
from ..boundary import ShapeError, op
from ..common import cast_to, float_only, floating, narrowed, one_of, packed, same_device, widened
from ..where import where
from .activation import logsigmoid
from .distances import pairwise_distance

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "huber_loss", "kl_div", "l1_loss",
    "margin_ranking_loss", "mse_loss", "smooth_l1_loss", "triplet_margin_loss",
]  # fmt: skip


def check_reduction(reduction: str | None, size_average: bool | None = None, reduce: bool | None = None) -> str:
    """Return "mean", "sum" or "none". The two older options, if given, override `reduction`."""
    if size_average is not None or reduce is not None:
        return "none" if reduce is False else "sum" if size_average is False else "mean"
    return one_of("reduction", reduction or "none", "mean", "sum", "none")


def reduced(losses: Tensor, reduction: str | None, input: Tensor) -> Tensor:
    reduction = check_reduction(reduction)
    return narrowed(losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum(), input)


def _matching(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    same_device(input, target)
    if input.shape != target.shape:
        raise ShapeError(f"the target's shape {tuple(target.shape)} must be the input's, {tuple(input.shape)}.")
    x = widened(floating(input))
    return x, cast_to(target, x.dtype)


def _weighted(losses: Tensor, weight: Tensor | None, input: Tensor) -> Tensor:
    losses = losses if weight is None else losses * weight
    if losses.shape != input.shape:
        raise ShapeError(f"the weights must broadcast to the input's shape, {tuple(input.shape)}.")
    return losses


def _log_loss(logits: Tensor, target: Tensor) -> Tensor:
    x, y, kernels = Operand(logits), Operand(target), kernels_for(logits._array)
    losses, slopes = (kernels.empty(x.array.shape, x.array.dtype) for _ in range(2))
    kernels.log_loss(*(array.reshape(-1) for array in (packed(logits), packed(y.value), losses, slopes)))

    def to_logits(g: Tensor) -> Tensor:
        return g * (x.saved.sigmoid() - y.saved if is_grad_enabled() else wrap(slopes))

    return record("bce", losses, (x, to_logits), (y, lambda g: -g * x.saved))


def _mean_log_loss(logits: Tensor, target: Tensor) -> Tensor:
    x, y, kernels = Operand(logits), Operand(target), kernels_for(logits._array)
    slopes = kernels.empty((x.array.size,), x.array.dtype)
    mean = kernels.mean_log_loss(packed(logits).reshape(-1), packed(target).reshape(-1), slopes)

    def to_logits(g: Tensor) -> Tensor:
        if is_grad_enabled():
            return g / len(slopes) * (x.saved.sigmoid() - y.saved)
        return wrap(kernels.mean_log_loss_backward(g._array, slopes).reshape(x.array.shape))

    return record("bce", mean, (x, to_logits), (y, lambda g: -(g / len(slopes)) * x.saved))


@op
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Return the log loss of logits against targets from 0 to 1. `pos_weight` scales the positives' term."""
    x, y = _matching(input, target)
    float_only(x)
    if reduction == "mean" and weight is None and pos_weight is None and x._array.size:
        return narrowed(_mean_log_loss(x, y), input)
    losses = _log_loss(x, y)
    if pos_weight is not None:
        losses = losses - (pos_weight - 1) * y * logsigmoid(x)
    return reduced(_weighted(losses, weight, input), reduction, input)


@op
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """Return the log loss of probabilities against targets from 0 to 1. Each logarithm stops at -100."""
    p, y = map(Operand, _matching(input, target))
    if ((input < 0) | (input > 1)).any():
        raise ValueError("the input must hold probabilities. For logits, use binary_cross_entropy_with_logits.")

    def logarithms(chance: Tensor) -> tuple[Tensor, Tensor]:
        return chance.log().clamp(min=-100), (-chance).log1p().clamp(min=-100)

    of_yes, of_no = logarithms(p.value.detach())
    losses = record(
        "binary_cross_entropy",
        (y.array - 1) * of_no._array - y.array * of_yes._array,
        (p, lambda g: g * (p.saved - y.saved) / (p.saved * (1 - p.saved)).clamp(min=1e-12)),
        (y, lambda g: -g * operator.sub(*logarithms(p.saved))),
    )
    return reduced(_weighted(losses, weight, input), reduction, input)


@op
def l1_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """Return the absolute error."""
    return reduced((widened(input) - target).abs(), reduction, input)


@op
def mse_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """Return the squared error."""
    return reduced((widened(input) - target).square(), check_reduction(reduction, size_average, reduce), input)


@op
def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Return half the squared error up to `delta`, and beyond that a line of slope `delta`."""
    if not delta > 0:
        raise ValueError(f"delta must be above 0, but got {delta}.")
    return reduced(smooth_l1_loss(widened(input), target, delta, "none") * delta, reduction, input)


@op
def smooth_l1_loss(logits: Tensor, label: Tensor, beta: float = 1.0, reduction: str = "mean") -> Tensor:
    """Return a loss that is quadratic for errors below `beta`, and linear above."""
    if beta < 0:
        raise ValueError(f"beta must not be negative, but got {beta}.")
    error = widened(logits) - label
    losses = where(error.abs() < beta, error.square() / (2 * beta), error.abs() - beta / 2) if beta else error.abs()
    return reduced(losses, reduction, logits)


@op
def kl_div(input: Tensor, target: Tensor, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """Return the Kullback-Leibler divergence of log-probabilities from targets. "batchmean" divides by the batch."""
    x, y = widened(input), widened(target)
    losses = y.exp() * (y - x) if log_target else y * (y.masked_fill(y == 0, 1).log() - x)
    if reduction == "batchmean":
        return reduced(losses, "sum", input) / (len(input) if input.ndim else 1)
    return reduced(losses, reduction, input)


def _check_ranks(*tensors: Tensor) -> None:
    if len({x.ndim for x in tensors}) > 1:
        raise ShapeError(f"the shapes {[tuple(x.shape) for x in tensors]} must have one number of dimensions.")


@op
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """Return how far `input1` falls short of leading `input2` by the margin. A target of -1 swaps the two."""
    _check_ranks(input1, input2, target)
    return reduced((margin - target * (widened(input1) - input2)).clamp(min=0), reduction, input1)


@op
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """Return how far the negative falls short of being further from the anchor than the positive, by the margin."""
    _check_ranks(anchor, positive, negative)
    if margin <= 0:
        raise ValueError(f"the margin must be positive, but got {margin}.")
    near, far = (pairwise_distance(widened(anchor), other, p, eps) for other in (positive, negative))
    far = far.minimum(pairwise_distance(widened(positive), negative, p, eps)) if swap else far
    return reduced((margin + near - far).clamp(min=0), reduction, anchor)

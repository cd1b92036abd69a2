"""Losses for choosing among classes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..boundary import ShapeError, op
from ..common import cast_to, check_ndim, float_only, integers_only, narrowed, widened, with_zero_curvature
from ..gathering import flat_places, pick, positions_in
from ..shape import atleast_2d
from .loss import check_reduction, reduced
from .softmaxes import log_softmax

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["cross_entropy", "multilabel_margin_loss", "nll_loss", "sparse_softmax_cross_entropy"]  # fmt: skip


def _class_weights(weight: Tensor | None, scores: Tensor) -> Tensor:
    classes = scores.shape[1]
    if weight is not None and weight.shape != (classes,):
        raise ShapeError(f"expected a weight for each of {classes} classes, but got the shape {tuple(weight.shape)}.")
    return scores.new_ones(classes) if weight is None else cast_to(weight, scores.dtype)


def _spread_over(weights: Tensor, scores: Tensor) -> Tensor:
    return weights.reshape(-1, *[1] * (scores.ndim - 2))


def _of_classes(
    logs: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
    input: Tensor,
) -> Tensor:
    scores, classes = (logs[None], target.reshape(-1)) if logs.ndim == 1 else (logs, target)
    if scores.ndim < 2 or classes.shape != scores.shape[:1] + scores.shape[2:]:
        raise ShapeError(f"a target of shape {tuple(target.shape)} does not fit an input of shape {tuple(logs.shape)}.")
    ignored, weights = integers_only("the target", classes).long() == ignore_index, _class_weights(weight, scores)
    chosen = positions_in(classes.masked_fill(ignored, 0), scores.shape[1])
    shares = pick(weights, chosen).masked_fill(ignored, 0)
    losses = -pick(scores, flat_places(scores, 1, chosen[:, None])[:, 0]) * shares
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * (scores * _spread_over(weights, scores)).mean(1)
    losses = losses.masked_fill(ignored, 0).reshape(() if logs.ndim == 1 else target.shape)
    if check_reduction(reduction) == "mean":
        return narrowed(losses.sum() / shares.sum(), input)
    return reduced(losses, reduction, input)


@op
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return minus the log-probability of each target class. The classes lie along dimension 1."""
    reduction = check_reduction(reduction, size_average, reduce)
    return _of_classes(
        widened(with_zero_curvature(float_only(input))), target, weight, ignore_index, reduction, 0, input
    )


@op
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return `nll_loss` of the scores' `log_softmax`. The target holds classes, or a probability for each class."""
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1, but got {label_smoothing}.")
    logs = log_softmax(widened(float_only(input)), int(input.ndim > 1))
    if target.shape != input.shape or not target.dtype.is_floating_point:
        return _of_classes(logs, target, weight, ignore_index, reduction, label_smoothing, input)
    if ignore_index >= 0:
        raise ValueError("ignore_index has no meaning for a target of probabilities.")
    scores = atleast_2d(logs)
    chances = target * (1 - label_smoothing) + label_smoothing / scores.shape[1]
    losses = -(scores * chances * _spread_over(_class_weights(weight, scores), scores)).sum(1)
    return reduced(losses if input.ndim > 1 else losses[0], reduction, input)


@op
def sparse_softmax_cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    """Return the cross entropy of each label, with the classes in the last dimension of `logits`."""
    if not logits.ndim or labels.shape != logits.shape[:-1]:
        raise ValueError(f"labels of shape {tuple(labels.shape)} do not fit logits of shape {tuple(logits.shape)}.")
    return -log_softmax(logits, -1).gather(-1, labels[..., None]).squeeze(-1)


@op
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """Return the hinge loss of every target class against every other. A row lists its classes up to the first -1."""
    check_ndim(float_only(input), 0, 1, 2)
    if input.shape != target.shape:
        raise ValueError(f"the target's shape {tuple(target.shape)} must be the input's, {tuple(input.shape)}.")
    scores, classes = atleast_2d(widened(input), target)
    is_listed = (classes < 0).cumsum(1) == 0
    classes = classes * is_listed
    is_other = classes.new_zeros(classes.shape).scatter_add(1, classes, is_listed) == 0
    hinges = (1 - scores.gather(1, classes)[:, :, None] + scores[:, None]).relu()
    losses = (hinges * (is_listed[:, :, None] & is_other[:, None])).sum((1, 2)) / scores.shape[1]
    return reduced(losses.reshape(input.shape[:-1]), check_reduction(reduction, size_average, reduce), input)


@op
def combined_margin_loss(x: Tensor, label: Tensor, m1: float, m2: float, m3: float) -> Tensor:
    """Replace each row's cosine c at its label with `cos(m1 * acos(c) + m2) - m3`."""
    if x.ndim != 2 or label.shape != x.shape[:1]:
        raise ValueError(f"expected (n, classes) and (n,), but got {tuple(x.shape)} and {tuple(label.shape)}.")
    own = x.gather(1, label[:, None])
    return x.scatter(1, label[:, None], (own if (m1, m2) == (1, 0) else (m1 * own.acos() + m2).cos()) - m3)

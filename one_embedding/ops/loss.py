"""Losses and the AUC."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..core import dtypes
from ..core.base import wrap
from ..core.grad_mode import is_grad_enabled
from ..core.recording import Operand, record
from ..kernels import kernels_for
from ..kernels.arrays import to_host
from .activation import logsigmoid
from .common import ShapeError, cast_to, checked, floating, op, same_device
from .products import packed

if TYPE_CHECKING:
    from .._tensor import Tensor


def check_reduction(reduction: str | None) -> str:
    if reduction not in ("mean", "sum", "none", None):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', but got {reduction!r}.")
    return reduction or "none"


def _log_loss(logits: Tensor, target: Tensor) -> Tensor:
    x, y, kernels = Operand(logits), Operand(cast_to(target, logits.dtype)), kernels_for(logits._array)
    losses, slopes = (kernels.empty(x.array.shape, x.array.dtype) for _ in range(2))
    kernels.log_loss(*(array.reshape(-1) for array in (packed(logits), packed(y.value), losses, slopes)))

    def to_logits(g: Tensor) -> Tensor:
        return g * (x.saved.sigmoid() - y.saved if is_grad_enabled() else wrap(slopes))

    return record("bce", losses, (x, to_logits), (y, lambda g: -g * x.saved))


@op
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Return the log loss of logits against targets from 0 to 1. `pos_weight` scales the positives' term."""
    reduction = check_reduction(reduction)
    same_device(input, target)
    if input.shape != target.shape:
        raise ShapeError(f"The target's shape {tuple(target.shape)} must be the input's, {tuple(input.shape)}.")
    input = floating(input)
    losses = cast_to(
        _log_loss(cast_to(input, dtypes.float32) if input.dtype is dtypes.float16 else input, target), input.dtype
    )
    if pos_weight is not None:
        losses = losses - (pos_weight - 1) * cast_to(target, input.dtype) * logsigmoid(input)
    if weight is not None:
        losses = losses * weight
    if losses.shape != input.shape:
        raise ShapeError(f"The weights must broadcast to the input's shape, {tuple(input.shape)}.")
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def area_under_curve(positives: np.ndarray, negatives: np.ndarray) -> float:
    """Return the chance that a positive's score is above a negative's, ties counting half. Sorts both in place."""
    positives.sort()
    negatives.sort()
    if not len(positives) or not len(negatives) or np.isnan(positives[-1]) or np.isnan(negatives[-1]):
        return float("nan")
    below = np.searchsorted(negatives, positives, "left").sum(dtype=np.float64)
    not_above = np.searchsorted(negatives, positives, "right").sum(dtype=np.float64)
    return float((below + not_above) / (2 * len(positives) * len(negatives)))


def roc_auc_score(label: Tensor, pred: Tensor) -> Tensor:
    """Return the area under the ROC curve as a float32 tensor of shape (1,). One class alone gives NaN."""
    labels, scores = to_host(checked(label)._array).reshape(-1), to_host(checked(pred)._array).reshape(-1)
    if len(labels) != len(scores):
        raise ShapeError(f"roc_auc_score: got {len(labels)} labels and {len(scores)} scores.")
    positive = labels == 1
    if not (positive | (labels == 0)).all():
        raise ValueError("roc_auc_score: labels must be 0 or 1. The labels are the first argument.")
    return wrap(np.array([area_under_curve(scores[positive], scores[~positive])], np.float32))

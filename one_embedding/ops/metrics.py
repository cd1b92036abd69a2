"""The area under the ROC curve."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..core.base import wrap
from .boundary import ShapeError, op
from .common import widened

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = ["roc_auc_score"]  # fmt: skip


def area_under_curve(positives: np.ndarray, negatives: np.ndarray) -> float:
    """Return the chance that a positive's score is above a negative's, ties counting half. Sorts both in place."""
    positives.sort()
    negatives.sort()
    if not len(positives) or not len(negatives) or np.isnan(positives[-1]) or np.isnan(negatives[-1]):
        return float("nan")
    below = np.searchsorted(negatives, positives, "left").sum(dtype=np.float64)
    not_above = np.searchsorted(negatives, positives, "right").sum(dtype=np.float64)
    return float((below + not_above) / (2 * len(positives) * len(negatives)))


@op
def roc_auc_score(label: Tensor, pred: Tensor) -> Tensor:
    """Return the area under the ROC curve as a float32 tensor of shape (1,). One class alone gives NaN."""
    labels, scores = widened(label).numpy().reshape(-1), widened(pred).numpy().reshape(-1)
    if len(labels) != len(scores):
        raise ShapeError(f"roc_auc_score: got {len(labels)} labels and {len(scores)} scores.")
    positive = labels == 1
    if not (positive | (labels == 0)).all():
        raise ValueError("roc_auc_score: labels must be 0 or 1. The labels are the first argument.")
    return wrap(np.array([area_under_curve(scores[positive], scores[~positive])], np.float32))

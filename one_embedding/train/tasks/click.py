"""Predicting the chance of a click, or of any other yes or no."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from ..._tensor import Tensor
from ...data import values
from ...data.chunks import Chunk
from ...data.examples import Examples
from ...data.values import Positive
from ...ops.creation import from_numpy
from ...ops.layers.loss import binary_cross_entropy_with_logits
from .click_metrics import Scores
from .task import Figures


class ClickTask:
    """Outputs are logits, trained with cross-entropy."""

    watched: ClassVar[str] = "logloss"
    charts: ClassVar[Mapping[str, str]] = {"logloss": "Log loss", "auc": "AUC"}

    def __init__(self, settings: Any) -> None:
        self._negative_rate = settings.negative_rate

    @staticmethod
    def suits(settings: Any) -> bool:
        return True

    def read_targets(self, chunk: Chunk, column: str, positive: Positive) -> np.ndarray:
        return values.labels(chunk, column, positive)

    def prior(self, sample: Examples) -> np.ndarray:
        rate = (sample.labels.sum(0, np.float64) + 1) / (len(sample) + 2)
        return np.log(rate / (1 - rate))

    def as_trained(self, outputs: Tensor) -> Tensor:
        """Dropping negatives raises the odds by a known factor. With that added, the model learns the true ones."""
        return outputs if self._negative_rate == 1 else outputs - math.log(self._negative_rate)

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        return binary_cross_entropy_with_logits(outputs, targets, weights)

    def new_metrics(self) -> Scores:
        return Scores()

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        return from_numpy(outputs).sigmoid().numpy()

    def worst_sane_value(self, examples: Examples) -> float:
        """That is about twice the log loss of predicting each label's mean."""
        weights = examples.weights if examples.weights.size else np.ones((len(examples), 1))
        rates = ((examples.labels * weights).sum(0) + 1) / (weights.sum() + 2)
        return 2 * float(-(rates * np.log(rates) + (1 - rates) * np.log1p(-rates)).mean()) + 0.1

    def warn_of_targets(self, label: str, total: float, rows: int) -> Iterator[str]:
        if total in (0, rows):
            kind = "positive" if total else "negative"
            yield f"Every training row's {label} is {kind}: with one class only, the model has learnt nothing of use."

    def explain_figures(self, label: str, figures: Figures) -> Iterator[str]:
        if figures["auc"] is None:
            yield f"All rows have the same {label}, so the AUC is undefined."

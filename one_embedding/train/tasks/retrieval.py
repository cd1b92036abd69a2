"""Predicting a user's next item. A row's output is the sum of its targets' losses, and its label is their number."""

from typing import Any

import numpy as np

from ..._tensor import Tensor
from .task import ByLabel, Metrics


class _MeanLoss:
    def __init__(self, item: str) -> None:
        self._item, self._total, self._targets = item, 0.0, 0.0

    def add(self, outputs: np.ndarray, targets: np.ndarray, weights: Any = 1.0, groups: Any = None) -> None:
        self._total += float(outputs.sum())
        self._targets += float(targets.sum())

    def result(self) -> ByLabel:
        return {self._item: {"loss": self._total / self._targets if self._targets else None}}


class RetrievalTask:
    def __init__(self, item: str) -> None:
        self._item = item
        self.charts = {"loss": "Sampled softmax loss", "ndcg": "NDCG at 10", "recall": "Recall at 10"}

    def as_trained(self, outputs: Tensor) -> Tensor:
        return outputs

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        return outputs.sum() / targets.sum()

    def new_metrics(self) -> Metrics:
        return _MeanLoss(self._item)

    def watched(self, by_label: ByLabel) -> float:
        return -float(by_label[self._item]["ndcg"])

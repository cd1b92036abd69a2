"""What the trainer needs to know about the thing that is predicted."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from ..._tensor import Tensor
from ...data.examples import Examples, TargetReader
from ...data.schema import Schema

Figures = dict[str, Any]  # numbers, or None for one that is undefined. A `curve` of predicted and observed is optional
ByLabel = dict[str, Figures]
OwnLoss = Callable[[Tensor, Tensor], Tensor]  # of outputs and labels: a mean, or a value for each


class Metrics(Protocol):
    """Figures, gathered in bounded memory."""

    def add(
        self, outputs: np.ndarray, targets: np.ndarray, weights: Any = 1.0, groups: np.ndarray | None = None
    ) -> None:
        """Take a batch of rows, where `weights` may also be one for all."""

    def result(self) -> dict[str, Any]: ...


class TrainingTask(Protocol):
    """All that the training loop knows of what is learnt."""

    charts: dict[str, str]  # the figures that the report draws over time, with their titles

    def as_trained(self, outputs: Tensor) -> Tensor:
        """Return the outputs that the training rows call for, where those are a biased sample."""

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        """Return the mean over the targets."""

    def new_metrics(self) -> Metrics:
        """They take arrays with a column for each label, and give `ByLabel`."""

    def watched(self, by_label: ByLabel) -> float:
        """Return what early stopping minimises."""


class Task(TrainingTask, Protocol):
    """A model gives one raw output for each row and label, such as a logit. The task says what that means."""

    def __init__(self, settings: Any, schema: Schema, own_loss: OwnLoss | None = None) -> None:
        """Refuse settings that do not fit, such as `negative_rate`, which drops rows whose targets are not above 0."""

    @staticmethod
    def suits(settings: Any) -> bool:
        """Say whether a run with these settings is of this task."""

    @staticmethod
    def target_reader(settings: Any) -> TargetReader:
        """Return what reads the label columns as numbers, or raises with the place of a bad value."""

    def prior(self, sample: Examples) -> np.ndarray:
        """Return the constant output for each label that a new model starts from."""

    def lifts(self, counts: Tensor, sums: Tensor) -> list[Tensor]:
        """Return how far some values' targets lie above the usual, by label, given their sums in the last dimension."""

    def mean_loss(self, by_label: ByLabel) -> float: ...

    def harm(self, before: ByLabel, after: ByLabel) -> tuple[str, float]:
        """Return the figure by which importance is judged, and how much worse it has become."""

    def predicted(self, outputs: Tensor) -> Tensor:
        """Return what users are given."""

    def warn_of_targets(self, sums: list[float], rows: int) -> Iterator[str]:
        """Yield warnings about the labels, given their sums over the training rows."""

    def explain_figures(self, by_label: ByLabel) -> Iterator[str]:
        """Yield notes on an evaluation."""

"""What the trainer needs to know about the thing that is predicted."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Protocol

import numpy as np

from ..._tensor import Tensor
from ...data.chunks import Chunk
from ...data.examples import Examples
from ...data.values import Positive

Figures = dict[str, Any]


class Metrics(Protocol):
    """One label's figures, gathered in bounded memory."""

    def add(
        self, outputs: np.ndarray, targets: np.ndarray, weights: Any = 1.0, groups: np.ndarray | None = None
    ) -> None:
        """Take a batch: one value for each row, where `weights` may also be one for all."""

    def result(self) -> Figures:
        """Return numbers, or None for one that is undefined. A `curve` of predicted and observed pairs is optional."""


class Task(Protocol):
    """A model gives one raw output for each row and label, such as a logit. The task says what that means."""

    watched: ClassVar[str]  # the figure that early stopping minimises
    charts: ClassVar[Mapping[str, str]]  # the figures that the report draws over time, with their titles

    def __init__(self, settings: Any) -> None:
        """Refuse settings that do not fit, such as `negative_rate`, which drops rows whose targets are not above 0."""

    @staticmethod
    def suits(settings: Any) -> bool:
        """Say whether a run with these settings is of this task."""

    def read_targets(self, chunk: Chunk, column: str, positive: Positive) -> np.ndarray:
        """Return a label column as numbers, or raise with the place of a bad value."""

    def prior(self, sample: Examples) -> np.ndarray:
        """Return the constant output for each label that a new model starts from."""

    def as_trained(self, outputs: Tensor) -> Tensor:
        """Return the outputs that the training rows call for, where those are a biased sample."""

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        """Return the mean over rows and labels."""

    def new_metrics(self) -> Metrics: ...

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Return what users are given."""

    def worst_sane_value(self, examples: Examples) -> float:
        """Return the value of the `watched` figure on these rows past which a model counts as diverging."""

    def warn_of_targets(self, label: str, total: float, rows: int) -> Iterator[str]:
        """Yield warnings about a label, given its sum over the training rows."""

    def explain_figures(self, label: str, figures: Figures) -> Iterator[str]:
        """Yield notes on an evaluation."""

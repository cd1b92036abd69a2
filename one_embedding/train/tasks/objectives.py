"""What `--loss` names: how one label is read, learnt and judged.

Every loss is of the order of 1, whatever its label's units. So rates carry over, and no label drowns another.
"""

import math
from typing import Any, ClassVar

import numpy as np

from ..._tensor import Tensor
from ...core.grad_mode import no_grad
from ...data import values
from ...data.chunks import Chunk
from ...ops.creation import from_numpy
from ...ops.layers.loss import binary_cross_entropy_with_logits, smooth_l1_loss
from .click_metrics import Scores
from .task import Figures, Metrics

# A value's rate starts from the usual one, as if that had been seen in so many rows, or with so many clicks.
_PRIOR_ROWS, _PRIOR_CLICKS = 5.0, 2.0
_LARGEST_LOG = 80.0  # that float32 can exponentiate


class Objective:
    figure: ClassVar[str] = "loss"  # the name of its mean loss among its figures

    def __init__(self, mean: float, deviation: float) -> None:
        self._mean, self._deviation = mean, deviation

    @staticmethod
    def read(chunk: Chunk, label: values.Label) -> np.ndarray:
        return values.amounts(chunk, label)

    def prior(self, targets: np.ndarray) -> float:
        raise NotImplementedError

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def predictions(self, outputs: Tensor) -> Tensor:
        raise NotImplementedError

    def lift(self, counts: Tensor, sums: Tensor) -> Tensor:
        return (sums - counts * self._mean) / ((counts + _PRIOR_ROWS) * self._deviation)

    def new_metrics(self) -> Metrics:
        return Errors(self)


class LogLoss(Objective):
    """The output is a logit."""

    figure = "logloss"

    @staticmethod
    def read(chunk: Chunk, label: values.Label) -> np.ndarray:
        return values.chances(chunk, label)

    def prior(self, targets: np.ndarray) -> float:
        rate = (targets.sum(dtype=np.float64) + 1) / (len(targets) + 2)
        return float(np.log(rate / (1 - rate)))

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(outputs, targets, reduction="none")

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def lift(self, counts: Tensor, sums: Tensor) -> Tensor:
        """The log of the ratio of the odds."""
        rate = min(max(self._mean, 1e-4), 1 - 1e-4)
        rows = _PRIOR_CLICKS / min(rate, 1 - rate)
        return ((sums / rate + rows) / ((counts - sums).relu() / (1 - rate) + rows)).log()

    def new_metrics(self) -> Metrics:
        return Scores()


class SquaredError(Objective):
    """The output is in the label's standard deviations from its mean."""

    def _standardised(self, targets: Any) -> Any:
        return (targets - self._mean) / self._deviation

    def prior(self, targets: np.ndarray) -> float:
        return 0.0

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - self._standardised(targets)).square()

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs * self._deviation + self._mean


class Huber(SquaredError):
    """Errors of more than one deviation count linearly."""

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return smooth_l1_loss(outputs, self._standardised(targets), reduction="none")


class Poisson(Objective):
    """The output is the log of the expected count."""

    @staticmethod
    def read(chunk: Chunk, label: values.Label) -> np.ndarray:
        counts = values.amounts(chunk, label)
        chunk.refuse(label.column, counts < 0, "but under --loss poisson a label cannot be negative")
        return counts

    @property
    def _usual(self) -> float:
        return self._mean or 1.0

    def prior(self, targets: np.ndarray) -> float:
        return math.log(self._usual)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Half the deviance, over the mean count."""
        log_ratio = targets.clamp(min=1e-30).log() - outputs
        return (self.predictions(outputs) - targets + targets * log_ratio) / self._usual

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(max=_LARGEST_LOG).exp()


class Errors:
    """The figures of a label that is a number."""

    def __init__(self, objective: Objective) -> None:
        self._objective, self._sums = objective, np.zeros(4)

    @no_grad()
    def add(self, outputs: np.ndarray, targets: np.ndarray, weights: Any = 1.0, groups: Any = None) -> None:
        found, wanted = (from_numpy(array.astype(np.float64)) for array in (outputs, targets))
        errors = (self._objective.predictions(found) - wanted).numpy()
        parts = np.ones(len(errors)), errors**2, np.abs(errors), self._objective.losses(found, wanted).numpy()
        self._sums += [(weights * part).sum() for part in parts]

    def result(self) -> Figures:
        weight, squares, distances, losses = self._sums.tolist()
        if not weight:
            return dict.fromkeys(["rmse", "mae", "loss"])
        return {"rmse": math.sqrt(squares / weight), "mae": distances / weight, "loss": losses / weight}


OBJECTIVES: dict[str, type[Objective]] = {"logloss": LogLoss, "mse": SquaredError, "huber": Huber, "poisson": Poisson}

"""Predicting each row's labels: chances, numbers, or some of each."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..._tensor import Tensor
from ...core.grad_mode import no_grad
from ...data.chunks import Chunk
from ...data.examples import Examples, TargetReader
from ...data.schema import Schema
from ...data.values import Label
from ...ops.creation import from_numpy
from ...ops.joining import stack
from ...ops.layers.loss import binary_cross_entropy_with_logits
from .objectives import OBJECTIVES, LogLoss, Objective
from .task import ByLabel, Metrics, OwnLoss

_OWN_LOSS = "own_loss"


def _objectives_for(losses: Sequence[str], labels: int) -> list[type[Objective]]:
    if len(losses) not in (1, labels):
        raise ValueError(f"--loss names {len(losses)} losses for {labels} label(s). Give one, or one for each label.")
    return [OBJECTIVES[name] for name in losses] * (labels // len(losses))


def _mean_of(by_label: ByLabel, figure: str) -> float | None:
    """Return the mean over the labels for which a figure is defined."""
    found = [figures[figure] for figures in by_label.values() if figures.get(figure) is not None]
    return float(np.mean(found)) if found else None


class _LabelMetrics:
    def __init__(self, by_label: dict[str, Metrics], own_loss: Callable[..., Tensor] | None) -> None:
        self._by_label, self._own_loss = by_label, own_loss
        self._own_total = self._rows = 0.0

    @no_grad()
    def add(self, outputs: np.ndarray, targets: np.ndarray, weights: Any = 1.0, groups: Any = None) -> None:
        for number, metrics in enumerate(self._by_label.values()):
            metrics.add(outputs[:, number], targets[:, number], weights, groups)
        if self._own_loss is not None:
            by_row = from_numpy(weights[:, None].astype(np.float32)) if np.ndim(weights) else None
            self._own_total += self._own_loss(from_numpy(outputs), from_numpy(targets), by_row).item() * len(targets)
            self._rows += np.broadcast_to(weights, len(targets)).sum()

    def result(self) -> ByLabel:
        own = {} if self._own_loss is None else {_OWN_LOSS: float(self._own_total / (self._rows or 1))}
        return {label: {**metrics.result(), **own} for label, metrics in self._by_label.items()}


class RankingTask:
    def __init__(self, settings: Any, schema: Schema, own_loss: OwnLoss | None = None) -> None:
        count, kinds = len(schema.labels), _objectives_for(settings.loss, len(schema.labels))
        scales = schema.label_means or [0.0] * count, schema.label_deviations or [1.0] * count
        self._objectives = {
            name: kind(*scale) for name, kind, *scale in zip(schema.labels, kinds, *scales, strict=True)
        }
        self._has_chances, self._has_numbers = LogLoss in kinds, set(kinds) != {LogLoss}
        self._negative_rate, self._stop_on, self._own_loss = settings.negative_rate, settings.stop_on, own_loss
        if settings.negative_rate < 1 and kinds != [LogLoss]:
            raise ValueError("--negative-rate needs a single label, under --loss logloss.")
        if settings.stop_on and not self._has_chances:
            raise ValueError(f"--stop-on {settings.stop_on} needs a label under --loss logloss.")
        self.charts = {"logloss": "Log loss", "auc": "AUC"} if self._has_chances else {}
        if self._has_numbers:
            self.charts |= {"rmse": "RMSE", "mae": "Mean absolute error"}

    @staticmethod
    def suits(settings: Any) -> bool:
        return True

    @staticmethod
    def target_reader(settings: Any) -> TargetReader:
        def read(chunk: Chunk, labels: Sequence[Label]) -> list[np.ndarray]:
            kinds = _objectives_for(settings.loss, len(labels))
            columns = [kind.read(chunk, label) for kind, label in zip(kinds, labels, strict=True)]
            if settings.negative_rate < 1 and kinds == [LogLoss]:  # the correction holds for 0 and 1 only
                is_between = (columns[0] > 0) & (columns[0] < 1)
                chunk.refuse(labels[0].column, is_between, "but under --negative-rate a label must be 0 or 1")
            return columns

        return read

    def _by_label(self, *tensors: Any) -> Iterator[tuple[Any, ...]]:
        """Yield each label's objective, with its part of the last dimension of each tensor."""
        for number, objective in enumerate(self._objectives.values()):
            yield objective, *(tensor[..., number] for tensor in tensors)

    def prior(self, sample: Examples) -> np.ndarray:
        return np.array([objective.prior(targets) for objective, targets in self._by_label(sample.labels)])

    def as_trained(self, outputs: Tensor) -> Tensor:
        """Dropping negatives raises the odds by a known factor. With that added, the model learns the true ones."""
        return outputs if self._negative_rate == 1 else outputs - math.log(self._negative_rate)

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        if self._own_loss is not None:
            losses = self._own_losses(self._own_loss, outputs, targets, is_weighted=weights is not None)
        elif self._has_numbers:
            losses = stack([objective.losses(*own) for objective, *own in self._by_label(outputs, targets)], 1)
        else:
            return binary_cross_entropy_with_logits(outputs, targets, weights)  # one kernel for all labels
        return (losses if weights is None else losses * weights).mean()

    def _own_losses(self, loss: OwnLoss, outputs: Tensor, targets: Tensor, is_weighted: bool) -> Tensor:
        """The user's loss gets a logit for a chance, and otherwise the prediction, in its label's units."""
        given = [own if isinstance(kind, LogLoss) else kind.predictions(own) for kind, own in self._by_label(outputs)]
        losses = loss(stack(given, 1), targets)
        if isinstance(losses, Tensor) and losses.ndim and len(losses) == len(targets):
            return losses.reshape(len(targets), -1)
        if not isinstance(losses, Tensor) or losses.numel() != 1:
            raise ValueError("The loss must return a tensor: the mean, or a value for each row.")
        if is_weighted:
            raise ValueError("With weights, the loss must return a value for each row, as with reduction='none'.")
        return losses

    def lifts(self, counts: Tensor, sums: Tensor) -> list[Tensor]:
        return [objective.lift(counts, own) for objective, own in self._by_label(sums)]

    def new_metrics(self) -> Metrics:
        by_label = {label: objective.new_metrics() for label, objective in self._objectives.items()}
        return _LabelMetrics(by_label, None if self._own_loss is None else self.loss)

    def mean_loss(self, by_label: ByLabel) -> float:
        return float(np.mean([by_label[label][kind.figure] or 0.0 for label, kind in self._objectives.items()]))

    def watched(self, by_label: ByLabel) -> float:
        """A figure that is undefined, as the AUC of one class is, leaves it to the loss."""
        if (value := _mean_of(by_label, self._stop_on or _OWN_LOSS)) is None:
            return self.mean_loss(by_label)
        return -value if self._stop_on == "auc" else value

    def harm(self, before: ByLabel, after: ByLabel) -> tuple[str, float]:
        figure = next((name for name in ("auc", "rmse") if _mean_of(before, name) is not None), "logloss")
        old, new = (_mean_of(by_label, figure) or 0.0 for by_label in (before, after))
        return figure, old - new if figure == "auc" else new - old

    def predicted(self, outputs: Tensor) -> Tensor:
        return stack([objective.predictions(own) for objective, own in self._by_label(outputs)], 1)

    def warn_of_targets(self, sums: list[float], rows: int) -> Iterator[str]:
        for (label, objective), total in zip(self._objectives.items(), sums, strict=True):
            if isinstance(objective, LogLoss) and total in (0, rows):
                kind = "positive" if total else "negative"
                yield (
                    f"Every training row's {label} is {kind}: with one class only, the model has learnt nothing of use."
                )

    def explain_figures(self, by_label: ByLabel) -> Iterator[str]:
        for label, figures in by_label.items():
            if "auc" in figures and figures["auc"] is None:
                yield f"All rows have the same {label}, so the AUC is undefined."

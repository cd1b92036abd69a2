"""Starting from an earlier run's weights, whose columns may have been others."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._tensor import Tensor
from ..ops.creation import from_numpy
from ..transport.group import ALONE
from .learner import Learner
from .models.features import Axis
from .ranking_model import Number, RankingModel
from .run import FinishedRun, Run


def start_from(earlier: FinishedRun, run: Run, learner: Learner) -> None:
    if isinstance(learner.model, RankingModel) and earlier.run.schema.inputs != run.schema.inputs:
        old_model = earlier.run.make_model(learner.rows.embedding_dim, None, ALONE)
        learner.load_dense_state(_carried_over(earlier.dense, old_model, learner.model, learner.dense_state()))
    else:
        learner.load_dense_state(earlier.dense)
    learner.rows.load(earlier.snapshot)
    if learner.totals is not None and earlier.totals is not None:
        learner.totals.rows.load(earlier.totals)


def _axes_by_weight(model: RankingModel) -> dict[str, list[Axis]]:
    axes = model.axes()
    return {name: [axis for axis in axes if axis.weight is weight] for name, weight in model.named_parameters()}


def _old_name(name: str, old: RankingModel, new: RankingModel) -> str:
    """Each history has its own attention, by its number. An added one's had no name."""
    if (match := re.match(r"network\.attention\.(\d+)\.", name)) is None:
        return name
    history, before = list(new.histories)[int(match[1])], list(old.histories)
    return name.replace(match[0], f"network.attention.{before.index(history)}.") if history in before else ""


def _copied(old: Tensor, old_axes: Sequence[Axis], into: np.ndarray, new_axes: Sequence[Axis]) -> Tensor:
    """Copy the entries that have the same names in both."""
    sources, targets = [range(size) for size in old.shape], [range(size) for size in into.shape]
    for before, after in zip(old_axes, new_axes, strict=True):
        places = {name: place for place, name in enumerate(before.names)}
        shared = [place for place, name in enumerate(after.names) if name in places]
        sources[after.number], targets[after.number] = [places[after.names[place]] for place in shared], shared  # type: ignore[call-overload]
    into[np.ix_(*targets)] = old.numpy()[np.ix_(*sources)]
    return from_numpy(into)


def _carried_over(
    old_state: dict[str, Any], old: RankingModel, new: RankingModel, fresh: dict[str, Any]
) -> dict[str, Any]:
    """Return a new model's dense state, with all that the old one has learnt of the columns that they share."""
    old_axes, new_axes, weights = _axes_by_weight(old), _axes_by_weight(new), {}
    for name, weight in fresh["weights"].items():
        values, old_name = weight.numpy().copy(), _old_name(name, old, new)
        for axis in new_axes.get(name, ()):
            if axis.number == 1:
                values[:, [isinstance(one, Number) for one in axis.names]] = 0
        weights[name] = from_numpy(values)
        if old_name in old_state["weights"]:
            weights[name] = _copied(
                old_state["weights"][old_name], old_axes.get(old_name, ()), values, new_axes.get(name, ())
            )
    old_numbers, old_moments = {name: number for number, name in enumerate(old_axes)}, old_state["optimizer"]["state"]
    moments = {key: value for key, value in old_moments.items() if not isinstance(key, int)}
    if len(old_axes) in old_moments:  # the table's, which follows the weights
        moments[len(new_axes)] = old_moments[len(old_axes)]
    for number, name in enumerate(new_axes):
        if (old_name := _old_name(name, old, new)) in old_numbers and old_numbers[old_name] in old_moments:
            moments[number] = {
                kind: _copied(value, old_axes[old_name], np.zeros(weights[name].shape, np.float32), new_axes[name])
                if isinstance(value, Tensor) and value.ndim
                else value
                for kind, value in old_moments[old_numbers[old_name]].items()
            }
    return {"weights": weights, "optimizer": {**fresh["optimizer"], "state": moments}}

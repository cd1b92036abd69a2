"""The optimizers' rules on dense parameters."""

from collections.abc import Sequence

from .. import codes
from ..arrays import Array
from ..parameters import DenseUpdate
from .update import update_dense

__all__ = ["update_parameters"]


def update_parameters(updates: Sequence[DenseUpdate], settings: Array, step: Array) -> None:
    for rule, at, gradient, weights, state in updates:
        update_dense(
            rule, settings[at : at + codes.SETTINGS_SIZE], step, gradient.reshape(-1), weights.reshape(-1), state
        )
    step += 1

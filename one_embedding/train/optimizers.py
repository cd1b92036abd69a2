"""The optimizers and the schedules that `train` offers."""

import functools
import math
from typing import Any

from .. import optim
from .._tensor import Tensor
from ..embedding.optimizers import Ftrl, RowWiseAdagrad, SmartDecayAdam

# Each optimizer's class and default rate.
OPTIMIZERS: dict[str, tuple[Any, float]] = {
    "adam": (optim.Adam, 0.002),
    "adamw": (optim.AdamW, 0.002),
    "smart_decay_adam": (SmartDecayAdam, 0.001),
    "adagrad": (optim.Adagrad, 0.01),
    "rowwise_adagrad": (RowWiseAdagrad, 0.01),
    "sgd": (optim.SGD, 1.0),
    # With any other first accumulator, Ftrl's first step all but erases the random weights that a deep model needs.
    "ftrl": (functools.partial(Ftrl, initial_accumulator_value=0.0), 0.01),
}
SCHEDULES = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "plateau": lambda done: 1.0,  # validation lowers it
}
# The loss is a mean, so a row gets a small share of the gradient. The adaptive optimizers make up for that themselves.
_SGD_ROW_FACTOR = 64


def make_optimizer(settings: Any, dense: list[Any], shadow: Tensor) -> optim.Optimizer:
    return OPTIMIZERS[settings.optimizer][0]([{"params": dense}, {"params": [shadow]}])


def set_rates(optimizer: optim.Optimizer, settings: Any, step: int, share: float) -> None:
    """Set the rates for a step, from 1 on, for which the schedule gives this share of the full rate."""
    rate = settings.lr * share * min(step / (settings.warmup or 1), 1)
    dense, rows = optimizer.param_groups
    dense.update(lr=rate, weight_decay=settings.weight_decay)
    rows.update(lr=rate * (_SGD_ROW_FACTOR if settings.optimizer == "sgd" else 1), weight_decay=settings.weight_decay)

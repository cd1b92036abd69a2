"""The launcher for the optimizers' rules on dense parameters."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Array
from ..parameters import DenseUpdate
from .launch import BLOCK, Variant, kernel
from .memory import constant
from .tickets import tickets

__all__ = ["update_parameters"]

_SLOTS = 32  # the parameters that the kernel has arguments for
_CHUNK = 4 * BLOCK  # the weights that a block takes at a time


def _launch(updates: Sequence[DenseUpdate], settings: Array, step: Array, is_last: bool) -> None:
    plan, chunks = [], 0
    arrays: list[Array | None] = []
    for update in updates:
        plan.append((chunks, update.weights.size, update.settings_at))
        chunks += -(-update.weights.size // _CHUNK)
        arrays += update.gradient, update.weights, update.state
    arrays += [None] * (3 * _SLOTS - len(arrays))
    # Not packed: one odd size, such as that of a logit's bias, would rule it out for all.
    variant = Variant.of(updates[0].state, rule=updates[0].rule, packed=False)
    work = constant(np.array(plan, np.int64)), len(plan), chunks, _CHUNK
    kernel("dense.cu", "update_parameters", variant)(
        chunks * BLOCK, settings, step, tickets() if is_last else None, *work, *arrays
    )


def update_parameters(updates: Sequence[DenseUpdate], settings: Array, step: Array) -> None:
    alike: dict[tuple[int, np.dtype], list[DenseUpdate]] = {}
    for update in updates:
        alike.setdefault((update.rule, update.weights.dtype), []).append(update)
    launches = [some[first : first + _SLOTS] for some in alike.values() for first in range(0, len(some), _SLOTS)]
    settings = constant(settings)
    for some in launches:
        _launch(some, settings, step, some is launches[-1])

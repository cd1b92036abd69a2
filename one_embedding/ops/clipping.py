"""Limits on gradients, table rows' included."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from ..core.base import TensorBase, wrap
from ..core.grad_mode import no_grad
from ..kernels.arrays import multiply_rows
from ..kernels.threads import in_blocks
from ..transport.world import WORLD
from .common import checked
from .joining import stack

if TYPE_CHECKING:
    from .._tensor import Tensor

_RUN = 1024  # numbers summed at a time: a table's rows are too short for NumPy's vector loops


def _listed(parameters: Tensor | Iterable[Tensor]) -> Iterable[Tensor]:
    return [checked(parameters)] if isinstance(parameters, TensorBase) else parameters


def gradients_of(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    """Return the gradients that there are, for reading or changing in place. A table's has a row for each key."""
    gradients = []
    for parameter in _listed(parameters):
        if parameter._rows is None:
            gradients.append(parameter.grad)
        elif (rows := parameter._rows.summed_gradient()) is not None:
            gradients.append(wrap(rows))
    return [gradient for gradient in gradients if gradient is not None and gradient.numel()]


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Scale gradients down so that their joint norm is at most `max_norm`, and return the norm that they had."""
    gradients, norms = [], []
    for parameter in _listed(parameters):
        gradients += (own := gradients_of(parameter))
        own = [gradient.norm(float(norm_type)) for gradient in own]
        if parameter._rows is not None and WORLD.size > 1:  # each rank has the gradient of its own rows
            mine = stack(own)._array if own else parameter._array[:0]
            own = list(wrap(WORLD.all_gather("clip_grad_norm_", mine)))
        norms += own
    if not norms:
        return wrap(np.zeros((), np.float32))
    total = stack(norms).norm(float(norm_type))
    if error_if_nonfinite and not math.isfinite(total.item()):
        raise RuntimeError(f"clip_grad_norm_: the gradients' norm is {total.item()}, so they cannot be clipped.")
    factor = (max_norm / (total + 1e-6)).clamp(max=1.0)
    for gradient in gradients:
        gradient.mul_(factor)
    return total


@no_grad()
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each element of the gradients to the range from `-clip_value` to `clip_value`."""
    for gradient in gradients_of(parameters):
        gradient.clamp_(-clip_value, clip_value)


def row_norm(shadow: Tensor) -> Tensor:
    """Return the 2-norm of a table's waiting gradient, over all ranks."""
    rows = next((gradient._array for gradient in gradients_of(shadow)), shadow._array[None, :0])
    flat, edge = rows.reshape(-1), rows.size - rows.size % _RUN
    runs, rest = flat[:edge].reshape(-1, _RUN), flat[None, edge:]
    sums = in_blocks(lambda block: multiply_rows(runs[block], runs[block]).sum(), runs, _RUN * runs.itemsize)
    WORLD.all_reduce("a table's norm", squares := sum(sums, multiply_rows(rest, rest)))
    return wrap(squares**0.5)

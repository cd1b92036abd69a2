"""Limits on gradients, table rows' included."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from ..core.base import TensorBase, wrap
from ..core.grad_mode import no_grad
from .common import checked
from .joining import stack

if TYPE_CHECKING:
    from .._tensor import Tensor


def gradients_of(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    """Return the gradients that there are, for reading or changing in place. A table's has a row for each key."""
    gradients = []
    for parameter in [checked(parameters)] if isinstance(parameters, TensorBase) else parameters:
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
    gradients = gradients_of(parameters)
    if not gradients:
        return wrap(np.zeros((), np.float32))
    total = stack([gradient.norm(float(norm_type)) for gradient in gradients]).norm(float(norm_type))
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

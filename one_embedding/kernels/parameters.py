"""What an optimizer hands to `update_parameters`."""

from typing import NamedTuple

from .arrays import Array


class DenseUpdate(NamedTuple):
    """One parameter's part in a step. The arrays are contiguous, and of one dtype: float32 or float64."""

    rule: int
    settings_at: int  # where its settings begin, among those of the step
    gradient: Array
    weights: Array
    state: Array  # (fields, weights.size)

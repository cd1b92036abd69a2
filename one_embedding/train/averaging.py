"""A running mean of the dense weights, which is the model that `--average` validates and saves.

At a constant rate the weights jitter about a good place. Their mean lies nearer to it, as if the rate had been lowered,
and unlike a schedule it needs no knowledge of when training will end.
"""

import contextlib
from collections.abc import Iterator

from .. import nn
from .._tensor import Tensor
from ..core.grad_mode import no_grad

_STEPS = 100  # that the mean spans. The table's rows are not averaged, so it must not lag far behind them
_EARLY_SHARE = 0.25  # of the steps so far, while that is fewer


class Average:
    def __init__(self, model: nn.Module) -> None:
        self._weights = [weight for weight in model.state_dict().values() if weight.is_floating_point()]
        self._means: list[Tensor] = []

    @no_grad()
    def add(self, step: int) -> None:
        if step * _EARLY_SHARE <= 1:
            self._means = [weight.clone() for weight in self._weights]
            return
        for mean, weight in zip(self._means, self._weights, strict=True):
            mean.lerp_(weight, 1 / min(step * _EARLY_SHARE, _STEPS))

    @no_grad()
    def _put(self, values: list[Tensor]) -> None:
        for weight, value in zip(self._weights, values, strict=True):
            weight.copy_(value)

    def adopt(self) -> None:
        """Make the means the model's weights."""
        if self._means:
            self._put(self._means)

    @contextlib.contextmanager
    def adopted(self) -> Iterator[None]:
        """`adopt`, for a block only."""
        trained = [weight.clone() for weight in self._weights]
        self.adopt()
        try:
            yield
        finally:
            self._put(trained)

    def state(self) -> list[Tensor]:
        return [mean.to("cpu", copy=True) for mean in self._means]

    def load_state(self, means: list[Tensor]) -> None:
        self._means = [mean.to(self._weights[0].device, copy=True) for mean in means]

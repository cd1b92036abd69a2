"""A running mean of the dense weights, which is the model that `--average` validates and saves.

At a constant rate the weights jitter about a good place. Their mean lies nearer to it, as if the rate had been lowered,
and unlike a schedule it needs no knowledge of when training will end.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from .. import nn
from .._tensor import Tensor
from ..core.grad_mode import no_grad
from ..kernels import backend, codes
from ..kernels.arrays import Array, cupy
from ..kernels.parameters import DenseUpdate

_STEPS = 100  # that the mean spans. The table's rows are not averaged, so it must not lag far behind them
_EARLY_SHARE = 0.25  # of the steps so far, while that is fewer


def _suits_a_kernel(x: Tensor) -> bool:
    return x.is_cuda and x._array.dtype == np.float32 and x.is_contiguous()


class Average:
    def __init__(self, model: nn.Module) -> None:
        self._weights = [weight for weight in model.state_dict().values() if weight.is_floating_point()]
        self._means: list[Tensor] = []
        self._launches: Array | None = None  # the kernel counts them, though its rule has no use for that

    @no_grad()
    def add(self, step: int) -> None:
        if step * _EARLY_SHARE <= 1:
            self._means = [weight.clone() for weight in self._weights]
            return
        share, pairs = 1 / min(step * _EARLY_SHARE, _STEPS), list(zip(self._means, self._weights, strict=True))
        if pairs and all(_suits_a_kernel(weight) and _suits_a_kernel(mean) for mean, weight in pairs):
            self._move_all(pairs, share)
            return
        for mean, weight in pairs:
            mean.lerp_(weight, share)

    def _move_all(self, pairs: list[tuple[Tensor, Tensor]], share: float) -> None:
        """One launch for all: with a weight decay of 1, and minus the weight as its gradient, SGD's step is a lerp."""
        settings, no_state = np.zeros(codes.SETTINGS_SIZE), cupy().empty((0, 1), np.float32)
        settings[[codes.RATE, codes.GRADIENT_SCALE, codes.WEIGHT_DECAY]] = share, -1, 1
        if self._launches is None:
            self._launches = cupy().ones(1, np.int64)
        updates = [DenseUpdate(codes.SGD, 0, weight._array, mean._array, no_state) for mean, weight in pairs]
        backend("cuda").update_parameters(updates, settings, self._launches)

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

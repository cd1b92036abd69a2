"""Replaying the passes of a training step as CUDA graphs, with the reads of their tables inside."""

from collections.abc import Callable, Sequence
from typing import Any

from .._tensor import Tensor
from ..embedding.lookups import LiveRows
from ..nn.graph.replay import Replays
from .parcels import Parcel


class _Gradients:
    """Hides tensors from `Replays`, which would copy them. The step has used them before the next replay."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.values = [parameter._grad for parameter in parameters]


class ReplayedPass:
    """One pass, forward and backward, that may read these tables, parameters and buffers.

    Each run replaces the parameters' gradients. The tables must take their step before the next run, which overwrites
    the keys and gradients that they were given.
    """

    def __init__(self, tables: Sequence[LiveRows], parameters: Sequence[Tensor], buffers: Sequence[Tensor]) -> None:
        self._tables, self._parameters = tables, parameters
        self._state = [*parameters, *buffers, *(table.module.shadow for table in tables)]
        self.replays = Replays(is_whole_step=True)

    def run(self, function: Callable[..., Any], parcel: Parcel) -> Any:
        """Return `function` of the parcel's contents. It must do the same whenever they have the same shapes."""

        def one_pass(memory: Tensor) -> tuple[Any, _Gradients]:
            for parameter in self._parameters:
                parameter._grad = None  # a recording that failed may have left one
            return function(*parcel.opened(memory)), _Gradients(self._parameters)

        places = [place for table in self._tables for place in table.places()]
        result, gradients = self.replays.run(one_pass, parcel.memory, self._state, parcel.layout, places)
        for parameter, gradient in zip(self._parameters, gradients.values, strict=True):
            parameter._grad = gradient
        return result

"""Sending a step's tensors to a GPU in one copy."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._tensor import Tensor
from ..core.base import map_tensors, tensors_in, wrap
from ..core.devices import device
from ..kernels.arrays import Array, namespace
from ..ops.creation import from_numpy

_ALIGNMENT = 256  # as arrays of their own would have, so that kernels take the same paths


class Parcel:
    """Any nesting of the host's tensors, laid end to end on a device."""

    def __init__(self, contents: Any, target: device) -> None:
        arrays = [tensor._array for tensor in tensors_in(contents)]
        self._nesting = contents
        self.layout = [(array.shape, array.dtype) for array in arrays]
        self._starts = np.cumsum([0, *(-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in arrays)]).tolist()
        memory = np.empty(self._starts[-1], np.uint8)
        for view, array in zip(self._views(memory), arrays, strict=True):
            view[...] = array
        self.memory = from_numpy(memory).to(target)

    def _views(self, memory: Array) -> Iterator[Array]:
        for start, (shape, dtype) in zip(self._starts, self.layout, strict=False):
            size = math.prod(shape) * dtype.itemsize
            yield (
                memory[start : start + size].view(dtype).reshape(shape)
                if size
                else namespace(memory).empty(shape, dtype)
            )

    def opened(self, memory: Tensor) -> Any:
        """Return the contents, as views of the parcel's memory or of a copy of that."""
        views = self._views(memory._array)
        return map_tensors(lambda _: wrap(next(views)), self._nesting)

"""Tensors that modules register and optimizers update."""

from .._tensor import Tensor
from ..ops.common import checked


class Parameter(Tensor):
    """A tensor that a module lists among its parameters. It shares the memory of `data`."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        source = Tensor() if data is None else checked(data)
        self._array, self._storage, self._layout = source._array, source._storage, source._layout
        self.requires_grad = requires_grad and self.dtype._has_fractions

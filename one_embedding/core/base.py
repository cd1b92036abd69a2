"""A tensor's data and its place in the graph. `Tensor` adds the operators."""

from __future__ import annotations

import copy
import math
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, cast

from ..kernels import capture
from ..kernels.arrays import Array, namespace
from . import devices, dtypes
from .grad_mode import enable_grad
from .graph import Edge, Node, RemovableHandle, Storage, View
from .layouts import Layout
from .lending import expect_unannounced_writes
from .locality import locally, state
from .rows import TableRows

if TYPE_CHECKING:
    from .._tensor import Tensor
    from .replicas import Replicas


class Size(tuple[int, ...]):
    """A tensor's shape."""

    def numel(self) -> int:
        """Return the number of elements."""
        return math.prod(self)

    def __add__(self, other: Any) -> Size:
        return Size(super().__add__(other))

    def __getitem__(self, index: Any) -> Any:
        return Size(super().__getitem__(index)) if isinstance(index, slice) else super().__getitem__(index)

    def __repr__(self) -> str:
        return f"oneflow.Size({list(self)})"


class TensorBase:
    _concrete: ClassVar[type[Tensor]]  # set by `Tensor`, which this layer cannot import

    _array: Array
    _storage: Storage
    _requires_grad = False
    _node: Node | None = None
    _view: View | None = None
    _grad: Tensor | None = None
    _hooks: dict[int, Callable[..., Any]] | None = None
    _rows: TableRows | None = None  # the table that this tensor stands for, if it is a `shadow`
    _layout: Layout | None = None  # if it is a global tensor, of which `_array` is this rank's part
    _replicas: Replicas | None = None  # if it is a parameter of a data-parallel module

    @property
    def shape(self) -> Size:
        """The size of each dimension."""
        shape = self._array.shape
        return Size(shape if self._layout is None or state.inside else self._layout.spread.whole_shape(shape))

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return int(self._array.ndim)

    @property
    def dtype(self) -> dtypes.dtype:
        """The type of the elements."""
        return dtypes.from_numpy_dtype(self._array.dtype)

    @property
    def device(self) -> devices.device:
        """Where the memory is."""
        return devices.device_of(self._array)

    def _edge(self) -> Edge | None:
        """Return where this tensor's gradient goes, or None if it needs none."""
        view = self._view
        if view is not None and view.version != self._storage.version:
            self._view = view._replace(version=self._storage.version)
            with enable_grad(), locally():
                self._set_node(view.replay(view.base)._node)
        return self._node or (cast("Tensor", self) if self._requires_grad else None)

    def _set_node(self, node: Node | None) -> None:
        if self._node is not None and node is not None:
            node.retainer, self._node.retainer = self._node.retainer, None
        self._node = node

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to this tensor."""
        return self._edge() is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if not self.is_leaf:
            if not wanted:
                raise RuntimeError("requires_grad can only be turned off on a leaf tensor. Use detach().")
        elif wanted and not self.dtype._has_fractions:
            raise RuntimeError(f"Only floating-point tensors can require gradients, but this one is {self.dtype}.")
        else:
            self._requires_grad = bool(wanted)
            if wanted:
                self._view = None  # a leaf has no history to follow
                expect_unannounced_writes(self._storage)

    @property
    def grad_fn(self) -> Node | None:
        """The recorded operator that made this tensor, if any."""
        self._edge()
        return self._node

    @property
    def is_leaf(self) -> bool:
        """Whether the tensor has no recorded history."""
        return self.grad_fn is None

    @property
    def grad(self) -> Tensor | None:
        """The gradient that `backward` has added up."""
        if self._grad is not None:
            expect_unannounced_writes(self._grad._storage)
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None and not isinstance(value, TensorBase):
            raise TypeError(f"grad must be a tensor or None, but got {type(value).__name__}.")
        if value is not None and (value.shape, value.dtype, value.device) != (self.shape, self.dtype, self.device):
            raise RuntimeError(
                f"grad must match its tensor ({self.shape}, {self.dtype}, {self.device}), "
                f"but got ({value.shape}, {value.dtype}, {value.device})."
            )
        if value is None and self._rows is not None:
            self._rows.clear_gradient()
        if value is not None:
            expect_unannounced_writes(value._storage)
        self._grad = value

    def _zero_grad(self, set_to_none: bool) -> None:
        grad, self.grad = self._grad, None
        if grad is not None and not set_to_none:
            self._grad = grad if grad.is_leaf else grad.detach()
            self._grad._array.fill(0)
            self._grad._storage.version += 1

    def _over_same_memory(self, storage: Storage) -> Tensor:
        twin = wrap(self._array, storage)
        twin._layout = self._layout
        return twin

    def detach(self) -> Tensor:
        """Return a tensor over the same memory, with no history."""
        return self._over_same_memory(self._storage)

    @property
    def data(self) -> Tensor:
        """The same memory, with no history, and whose in-place writes autograd does not check."""
        return self._over_same_memory(Storage(self._storage.array))

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, TensorBase):
            raise TypeError(f"data must be a tensor, but got {type(value).__name__}.")
        if self.requires_grad and not value.dtype._has_fractions:
            raise RuntimeError(f"A tensor that requires gradients cannot take {value.dtype} data.")
        self._array, self._storage, self._view = value._array, value._storage, None
        expect_unannounced_writes(self._storage)
        self._layout = value._layout or (self._layout and self._layout.whole())

    def retain_grad(self) -> None:
        """Keep this intermediate tensor's gradient in `grad`."""
        edge = self._differentiable_edge("retain_grad")
        if isinstance(edge, Node):
            edge.retainer = weakref.ref(cast("Tensor", self))

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Call `hook` with this tensor's gradient. What it returns, if anything, replaces the gradient."""
        edge = self._differentiable_edge("register_hook")
        if isinstance(edge, Node):
            edge.layout = self._layout
            return RemovableHandle(edge.hooks, hook)
        if self._hooks is None:
            self._hooks = {}
        return RemovableHandle(self._hooks, hook)

    def _differentiable_edge(self, caller: str) -> Edge:
        edge = self._edge()
        if edge is None:
            raise RuntimeError(f"{caller}: this tensor does not require grad, and was not computed from one that does.")
        return edge


def wrap(array: Array, storage: Storage | None = None) -> Tensor:
    """Make a tensor over an array, without copying it."""
    tensor = object.__new__(TensorBase._concrete)
    tensor._array = namespace(array).asarray(array)  # NumPy gives scalars for 0-d results
    tensor._storage = storage or Storage(tensor._array)
    if capture.state.recording is not None:
        capture.state.recording.check(tensor._array)
    return tensor


def tensors_in(value: Any) -> list[Tensor]:
    """List the tensors in any nesting of lists, tuples and dicts."""
    if isinstance(value, list | tuple | dict):
        return [
            tensor for item in (value.values() if isinstance(value, dict) else value) for tensor in tensors_in(item)
        ]
    return [cast("Tensor", value)] if isinstance(value, TensorBase) else []


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Rebuild any such nesting with `function` applied to its tensors, in `tensors_in`'s order."""
    if isinstance(value, dict):
        rebuilt = copy.copy(value)
        rebuilt.update((key, map_tensors(function, item)) for key, item in value.items())
        return rebuilt
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))([map_tensors(function, item) for item in value])
    return function(cast("Tensor", value)) if isinstance(value, TensorBase) else value

"""The autograd graph's parts: shared memory, nodes and views."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from ..kernels.arrays import Array

if TYPE_CHECKING:
    from .._tensor import Tensor

Backward: TypeAlias = "Callable[[Any], Sequence[Any]]"  # from a gradient, or `Parts`, to those of the inputs
Edge: TypeAlias = "Node | Tensor"  # where a gradient goes: to the operator that made a tensor, or to a leaf


class Storage:
    """What all tensors over the same memory share."""

    __slots__ = ("array", "borrowed", "era", "version")
    current_era: ClassVar[int] = 0  # rises with each pass of a Graph, which must tell its own tensors from older ones

    def __init__(self, array: Array) -> None:
        self.array = array  # the one that the others are views of
        self.era = Storage.current_era
        self.version = 0  # counts in-place writes
        self.borrowed = False  # a gradient that user code can reach, and so may overwrite after `backward`


class Node:
    """One recorded operator. It never refers to its own output, so a graph is freed without the cycle collector."""

    __slots__ = ("__weakref__", "backward", "dtype", "edges", "hooks", "layout", "retainer", "shape", "title")

    def __init__(self, title: str, backward: Backward, edges: list[Edge | None], output: Tensor | None) -> None:
        self.title = title
        self.backward: Backward | None = backward
        self.edges = edges
        self.shape: Any = None if output is None else output._array.shape
        self.dtype: Any = None if output is None else output.dtype
        self.hooks: dict[int, Callable[..., Any]] = {}
        self.layout: Any = None  # of a global output, for its hooks
        self.retainer: Callable[[], Tensor | None] | None = None

    def name(self) -> str:
        return f"{self.title}_backward"

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class View(NamedTuple):
    """How a tensor was cut from the one that owns its memory, so that its history can follow writes to either."""

    base: Tensor
    steps: tuple[Callable[[Tensor], Tensor], ...]
    version: int

    def replay(self, tensor: Tensor) -> Tensor:
        for step in self.steps:
            tensor = step(tensor)
        return tensor


class RemovableHandle:
    """Undoes the registration of a hook."""

    def __init__(self, hooks: dict[int, Any], hook: Callable[..., Any]) -> None:
        self._hooks = hooks
        self._key = max(hooks, default=0) + 1
        self._hook = hooks[self._key] = hook

    def remove(self) -> None:
        if self._hooks.get(self._key) is self._hook:
            del self._hooks[self._key]


class Parts(dict[int, "Tensor"]):
    """The gradients of an operator with several outputs, by position. Its node has no output of its own."""

    def __add__(self, other: Parts) -> Parts:
        self.update({position: self[position] + part if position in self else part for position, part in other.items()})
        return self

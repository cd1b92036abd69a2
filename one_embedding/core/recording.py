"""What operators use to enter the graph."""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..kernels.arrays import Array, namespace
from . import dtypes
from .base import TensorBase, wrap
from .grad_mode import is_grad_enabled
from .graph import Backward, Node, Parts, Storage, View

if TYPE_CHECKING:
    from .._tensor import Tensor

_PLAIN = (int, float, str, slice, range, types.NoneType, types.EllipsisType, types.ModuleType, dtypes.dtype)
_RULE_DEPTH = 6


class Operand:
    """An operator's input: a tensor or a Python number. Gradient rules read it through `saved`."""

    __slots__ = ("_version", "array", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        is_tensor = isinstance(value, TensorBase)
        self.array: Array = value._array if is_tensor else value
        self._version = value._storage.version if is_tensor else None

    @property
    def saved(self) -> Any:
        if self._version is not None and self._version != self.value._storage.version:
            raise RuntimeError(
                f"A tensor of shape {tuple(self.array.shape)} that backward needs was modified by an in-place "
                "operation or an optimizer step. Use the out-of-place form, or clone() it first."
            )
        return self.value


def needs_grad(value: Any) -> bool:
    """Say whether an operator on `value` would be recorded."""
    return is_grad_enabled() and isinstance(value, TensorBase) and value.requires_grad


def record_joint(
    name: str, array: Array, inputs: Sequence[Any], backward: Backward, storage: Storage | None = None
) -> Tensor:
    """Wrap a result whose inputs' gradients are computed together, in their order."""
    if storage is None and not array.flags.c_contiguous:  # as in OneFlow, a result can always be viewed in any shape
        array = namespace(array).ascontiguousarray(array)
    output = wrap(array, storage)
    if is_grad_enabled() and output.dtype._has_fractions:
        edges = [value._edge() if isinstance(value, TensorBase) else None for value in inputs]
        if any(edge is not None for edge in edges):
            output._node = Node(name, backward, edges, output)
    return output


def record(name: str, array: Array, *rules: tuple[Any, Callable[[Tensor], Tensor]]) -> Tensor:
    """Wrap a result, with a gradient rule for each input. The engine restores shapes and dtypes."""
    pairs = [(source.value if isinstance(source, Operand) else source, rule) for source, rule in rules]
    inputs = [value for value, _ in pairs if needs_grad(value)]
    needed = [rule for value, rule in pairs if needs_grad(value)]
    return record_joint(name, array, inputs, lambda gradient: [rule(gradient) for rule in needed])


def record_view(
    name: str, source: Tensor, array: Array, redo: Callable[[Tensor], Tensor], rule: Callable[[Tensor], Tensor]
) -> Tensor:
    """Wrap a result that shares `source`'s memory. `redo` cuts the same view from another tensor of that shape."""
    output = record_joint(name, array, [source], lambda gradient: [rule(gradient)], source._storage)
    if is_grad_enabled():
        base, steps = (source, ()) if source._view is None else (source._view.base, source._view.steps)
        output._view = View(base, (*steps, redo), source._storage.version)
    return output


class Results:
    """An operator's own outputs, for its gradient rule. To avoid a cycle, they have a history only once read."""

    def __init__(self, outputs: Sequence[Tensor]) -> None:
        self._outputs = [Operand(output.detach()) for output in outputs]
        self._joint: Callable[[], Node | None] = lambda: None

    def __getitem__(self, position: int) -> Tensor:
        output, joint = self._outputs[position].saved.detach(), self._joint()
        if joint is not None and output.dtype._has_fractions:
            output._node = Node(joint.title, lambda g: [Parts({position: g})], [joint], output)
        return output


def record_outputs(
    name: str,
    outputs: Sequence[Tensor],
    inputs: Sequence[Any],
    backward: Callable[[list[Any], Results], Sequence[Tensor | None]],
) -> list[Tensor]:
    """Give tensors with no history one operator as their source. `backward` gets None for an unused one's gradient."""
    results, positions = Results(outputs), range(len(outputs))
    if not any(map(needs_grad, inputs)):
        return [results[position] for position in positions]
    edges = [value._edge() if isinstance(value, TensorBase) else None for value in inputs]
    joint = Node(name, lambda parts: backward([parts.get(position) for position in positions], results), edges, None)
    results._joint = weakref.ref(joint)
    return [results[position] for position in positions]


def holds_data(value: Any, depth: int = _RULE_DEPTH) -> bool:
    """Say whether a gradient rule may keep an array alive. One that does not need never be freed."""
    if isinstance(value, _PLAIN):
        return False
    if isinstance(value, Operand):
        return value._version is not None
    if depth and isinstance(value, types.FunctionType):
        return any(holds_data(_contents(cell), depth - 1) for cell in value.__closure__ or ())
    if depth and isinstance(value, list | tuple):
        return any(holds_data(item, depth - 1) for item in value)
    return True


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # its variable was never given a value
        return None

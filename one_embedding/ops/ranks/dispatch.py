"""Running an operator on each rank's part of its global arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.base import TensorBase, tensors_in
from ...core.boxing import converted, spread_of, with_layout
from ...core.graph import Storage
from ...core.layouts import WHOLE, Layout, respread
from ...core.locality import state
from ...core.placements import checked_sbp, placement, sbp
from ...core.recording import needs_grad
from ...transport.world import WORLD
from .rules import Plan, plan_for

if TYPE_CHECKING:
    from ..._tensor import Tensor

_LONGEST_INDEX = 64


def _may_hold_tensors(value: Any) -> bool:
    """Long lists of numbers are not searched."""
    return type(value) in (list, tuple) and (len(value) <= _LONGEST_INDEX or isinstance(value[0], TensorBase))


def _flat(values: Any) -> Iterator[Any]:
    for value in values:
        yield from _flat(value) if _may_hold_tensors(value) else (value,)


def _replaced(value: Any, parts: dict[int, Tensor]) -> Any:
    if _may_hold_tensors(value):
        return type(value)(_replaced(item, parts) for item in value)
    return parts.get(id(value), value)


def _common_layout(tensors: list[Tensor]) -> Layout | None:
    layouts = [x._layout for x in tensors if x._layout is not None]
    for other in layouts[1:]:
        if not np.array_equal(other.place.ranks, layouts[0].place.ranks):
            ranks = " and ".join(str(one.place.ranks.tolist()) for one in (layouts[0], other))
            raise RuntimeError(f"expected tensors on the same ranks, but got {ranks}. Use to_global().")
    if layouts and WORLD.size > 1 and any(x._layout is None and needs_grad(x) for x in tensors):
        raise RuntimeError("a local tensor that requires grad cannot meet a global one. Use to_global() on it.")
    return layouts[0] if layouts else None


def _spread_out(name: str, x: Tensor, place: placement, sbps: tuple[sbp, ...]) -> None:
    """Cut this rank's part from a new tensor, of which it has made all."""
    x._layout = layout = Layout.of(place, checked_sbp(place, sbps, x.ndim), x._array.shape)
    if WORLD.size > 1:
        array = WORLD.broadcast(name, x._array, 0) if name in ("tensor", "new_tensor") else x._array
        x._array = respread(array, WHOLE, layout.spread)
        x._storage = Storage(x._array)


def _in_global_mode(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], place: placement, sbps: tuple[sbp, ...]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Give the mode's placement to an operator that makes a tensor from none, and has no placement of its own."""
    signature = inspect.signature(function)
    if "placement" not in signature.parameters or tensors_in((args, kwargs)):
        return args, kwargs
    bound = signature.bind(*args, **kwargs)
    if bound.arguments.get("placement") is None:
        bound.arguments.update(device=None, placement=place, sbp=sbps)
    return bound.args, bound.kwargs


def across_ranks(name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call an outermost operator. The caller leaves the thread's state of being inside one."""
    if state.spread_of_new is not None:
        args, kwargs = _in_global_mode(function, args, kwargs, *state.spread_of_new)
    values = list(_flat((*args, *kwargs.values())))
    tensors: list[Any] = [value for value in values if isinstance(value, TensorBase)]
    layout, place = _common_layout(tensors), next((value for value in values if isinstance(value, placement)), None)
    plan = (layout and place is None and plan_for(name, function, args, kwargs, tensors)) or Plan({})
    state.inside = True
    if layout is None and place is None:
        return function(*args, **kwargs)

    originals = {id(x): x for x in tensors}
    parts = {key: converted(x, plan.inputs.get(key, WHOLE)) for key, x in originals.items()}
    args, kwargs = _replaced(args, parts), {key: _replaced(value, parts) for key, value in kwargs.items()}
    state.draws = "same" if plan.result == WHOLE else "own"
    try:
        result = function(*args, **kwargs) if plan.rest is None else function(args[0], *plan.rest)
    finally:
        state.draws = None
    for key, x in originals.items():
        if parts[key] is not x and parts[key]._storage.version:  # the operator wrote to a respread copy of x
            written = with_layout(parts[key], layout and layout.under(plan.inputs.get(key, WHOLE)))
            x.copy_(converted(written, spread_of(x)))
            result = x if result is parts[key] else result
    result = result if plan.factor == 1 else result * plan.factor
    for x in tensors_in(result):
        if id(x) not in originals:
            if place is not None:
                _spread_out(name, x, place, tuple(value for value in values if isinstance(value, sbp)))
            elif layout is not None:
                x._layout = layout.under(plan.result)
    return result

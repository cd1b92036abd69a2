"""Making many tensors global or local at once."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._tensor import Tensor
from ..core import placements
from ..core.base import map_tensors
from ..core.locality import state
from ..core.placements import Placement, Sbp

__all__ = ["current_global_mode", "global_mode", "to_global", "to_local"]


class _GlobalMode(NamedTuple):
    is_enabled: bool
    placement: Placement
    sbp: Sbp


def current_global_mode() -> _GlobalMode:
    """Return this thread's `is_enabled`, `placement` and `sbp`."""
    placement, sbp = state.spread_of_new or (None, None)
    return _GlobalMode(placement is not None, placement, sbp)


@contextlib.contextmanager
def global_mode(enabled: bool, placement: Placement = None, sbp: Sbp = None) -> Iterator[None]:
    """Make new tensors global, inside a `with` block or a decorated function, unless they are given a placement."""
    if enabled and (placement is None or sbp is None):
        raise ValueError("global_mode: to enable it, give a placement and an sbp.")
    outer = state.spread_of_new
    state.spread_of_new = (placement, tuple(sbp) if isinstance(sbp, list | tuple) else (sbp,)) if enabled else None
    try:
        yield
    finally:
        state.spread_of_new = outer


def _has_other_leaves(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_has_other_leaves, value.values() if isinstance(value, dict) else value))
    return value is not None and not isinstance(value, Tensor)


def to_global(input: Any, placement: Placement = None, sbp: Any = None, warn_on_non_tensor_leaf: bool = True) -> Any:
    """`Tensor.to_global` on nested lists, tuples and dicts. `sbp` may be a function of the input and a tensor."""
    if warn_on_non_tensor_leaf and _has_other_leaves(input):
        warnings.warn("to_global: the values that are not tensors stay as they are.", stacklevel=2)
    is_function = callable(sbp) and not isinstance(sbp, placements.sbp)
    return map_tensors(lambda x: x.to_global(placement, sbp(input, x) if is_function else sbp), input)


def to_local(input: Any, *, copy: bool = False) -> Any:
    """`Tensor.to_local` on any such nesting."""
    return map_tensors(lambda x: x.to_local(copy=copy), input)

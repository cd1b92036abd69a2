"""Changing how a global tensor is spread over the ranks, with gradients. OneFlow calls this boxing.

The graph holds each rank's own work only. So inside it a gradient has its tensor's `dual` spread, and the ranks need to
talk only where the forward pass did, and at the leaves.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .layouts import SUM, WHOLE, Layout, Spread, is_same_spread, respread
from .recording import record, record_joint

if TYPE_CHECKING:
    from .._tensor import Tensor


def spread_of(x: Tensor) -> Spread:
    """A local tensor that meets global ones counts as whole."""
    return WHOLE if x._layout is None else x._layout.spread


def _moved(x: Tensor, source: Spread, target: Spread) -> Tensor:
    if is_same_spread(source, target):
        return x
    return record("to_global", respread(x._array, source, target), (x, lambda g: _moved(g, target.dual, source.dual)))


def converted(x: Tensor, target: Spread) -> Tensor:
    """Return this rank's part under another spread: the tensor itself, or else a local one."""
    return _moved(x, spread_of(x), target)


def with_layout(x: Tensor, layout: Layout | None) -> Tensor:
    """Return the same memory and history under another layout."""
    result = record_joint("to_global", x._array, [x], lambda g: [g], x._storage)
    result._layout = layout
    return result


def gradient_for_users(gradient: Tensor, layout: Layout | None) -> Tensor:
    """Turn a gradient from the graph into a global tensor, which is spread like its own or else whole."""
    if layout is None:
        return gradient
    shown = layout.whole() if layout.spread == SUM else layout
    return with_layout(_moved(gradient, layout.spread.dual, shown.spread), shown)


def gradient_for_graph(gradient: Tensor, layout: Layout | None) -> Tensor:
    """Undo `gradient_for_users`, for a gradient of any spread."""
    if layout is None and gradient._layout is None:
        return gradient
    return with_layout(converted(gradient, WHOLE if layout is None else layout.spread.dual), None)

"""Sharing the optimizer's state out among the ranks."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from ..._tensor import Tensor
from ...core.layouts import WHOLE, Layout, is_whole_world, respread
from ...core.placements import split
from ...transport.world import WORLD


def _is_shardable(x: Tensor, least_size: int) -> bool:
    is_whole = x._layout is not None and x._layout.spread == WHOLE and is_whole_world(x._layout.place)
    return (
        is_whole and x.grad is not None and x._rows is None and x.numel() >= least_size and x.shape[:1] >= (WORLD.size,)
    )


@contextlib.contextmanager
def sharded(parameters: Sequence[Tensor], least_size: int | None) -> Iterator[None]:
    """Split broadcast parameters for an optimizer's step, which makes its state split too. Then gather them again."""
    chosen = [] if least_size is None or WORLD.size == 1 else [x for x in parameters if _is_shardable(x, least_size)]
    tensors: list[Any] = [x for parameter in chosen for x in (parameter, parameter.grad)]
    before = [(x, x._array, x._layout) for x in tensors]
    for x, array, layout in before:
        x._layout = Layout.of(layout.place, (split(0),), array.shape)
        x._array = array[x._layout.spread.own]
    try:
        yield
        for x, array, _ in before[::2]:
            array[...] = respread(x._array, x._layout.spread, WHOLE)
    finally:
        for x, array, layout in before:
            x._array, x._layout = array, layout

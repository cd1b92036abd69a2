"""ZeRO, the zero-redundancy optimizer: each rank keeps only its part of the optimizer's state."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from ..._tensor import Tensor
from ...core.layouts import WHOLE, Layout, is_whole_world, respread
from ...core.placements import split
from ...transport.group import Group


def _is_shardable(x: Tensor, least_size: int, ranks: int) -> bool:
    is_whole = x._layout is not None and x._layout.spread == WHOLE and is_whole_world(x._layout.place)
    is_large = x.numel() >= least_size and x.ndim > 0 and x.shape[0] >= ranks
    return is_whole and is_large and x.grad is not None and x._rows is None


@contextlib.contextmanager
def sharded(parameters: Sequence[Tensor], least_size: int | None, group: Group) -> Iterator[None]:
    """Split broadcast parameters for an optimizer's step, which makes its state split too. Then gather them again."""
    chosen = []
    if least_size is not None and group.size > 1:
        chosen = [x for x in parameters if _is_shardable(x, least_size, group.size)]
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

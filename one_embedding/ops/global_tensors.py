"""Moving between local and global tensors. All ranks make these calls."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from ..core import dtypes, placements
from ..core.boxing import converted, with_layout
from ..core.layouts import SUM, WHOLE, Layout, Spread, is_whole_world, respread
from ..core.locality import locally
from ..core.placements import Placement, Sbp, checked_sbp
from ..core.recording import record, record_joint
from ..kernels.arrays import namespace
from ..transport.world import WORLD
from .boundary import ShapeError

if TYPE_CHECKING:
    from .._tensor import Tensor


def _expect(input: Tensor, is_global: bool, caller: str) -> None:
    if input.is_global != is_global:
        raise RuntimeError(f"{caller}: expected a {'global' if is_global else 'local'} tensor. Use to_global().")


def _whole_shape(layout: Layout, shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    """Work out the shape from all ranks' parts, and check that they are parts of it."""
    members = {rank: cast(Any, layout.coordinates(rank)) for rank in layout.place.ranks.flat}
    shape = list(shapes[next(iter(members))])
    if all(len(shapes[rank]) == len(shape) for rank in members):
        for dim in {one._dim for one in layout.sbp if one._dim is not None}:
            others = [one for one in layout.sbp if one._dim != dim]
            shape[dim] = sum(shapes[rank][dim] for rank, place in members.items() if layout.is_first(place, *others))
    for rank, place in members.items():
        wanted = [part.stop - part.start for part in layout.box(tuple(shape), place)]
        if (cut := layout.spread.dim) is not None and len(shapes[rank]) == len(shape):
            wanted[cut] = shapes[rank][cut]  # these parts may be uneven
        if tuple(wanted) != shapes[rank]:
            raise ShapeError(f"to_global: the ranks' shapes {shapes} are not the parts of a tensor under {layout.sbp}.")
    return tuple(shape)


def _assembled(x: Tensor, layout: Layout, shape: tuple[int, ...], dtype: dtypes.dtype) -> Tensor:
    """Give every rank the whole tensor. Along a broadcast axis of the placement, the first rank's values count."""
    place, summand = layout.coordinates(WORLD.rank), namespace(x._array).zeros(shape, dtype._numpy)
    if place is not None and layout.is_first(place, placements.broadcast):
        summand[(*layout.box(shape, place), ...)] = x._array

    def rule(g: Tensor) -> Tensor:
        whole = converted(with_layout(g, layout.under(SUM)), WHOLE)
        return x.new_zeros(x.shape) if place is None else whole[(*layout.box(shape, place), ...)]

    return record("to_global", respread(summand, SUM, WHOLE), (x, rule))


def local_to_global(
    input: Tensor, placement: Placement = None, sbp: Sbp = None, check_meta: bool = True, copy: bool = False
) -> Tensor:
    """Make a global tensor from each rank's part. Shapes are always compared, so `check_meta` is only a hint."""
    _expect(input, False, "local_to_global")
    place: Any = placement
    parts = WORLD.all_gather_object("to_global", (tuple(input.shape), input.dtype))
    shapes, first = [shape for shape, _ in parts], place.ranks.flat[0] if isinstance(place, placements.placement) else 0
    layout = Layout.of(place, checked_sbp(place, sbp, len(shapes[first])), shapes[first])
    if len(kinds := {parts[rank][1] for rank in place.ranks.flat}) > 1:
        raise TypeError(f"to_global: the ranks have different dtypes, {sorted(map(str, kinds))}.")
    shape, x = _whole_shape(layout, shapes), input.to(place.type, copy=copy)
    if (dim := layout.spread.dim) is not None:
        layout = layout._replace(spread=Spread(False, dim, tuple(own[dim] for own in shapes)))
    return with_layout(
        _assembled(x, layout, shape, kinds.pop()) if layout.spread == WHOLE and WORLD.size > 1 else x, layout
    )


def global_to_global(
    input: Tensor,
    placement: Placement = None,
    sbp: Sbp = None,
    grad_sbp: Sbp = None,
    check_meta: bool = False,
    copy: bool = False,
) -> Tensor:
    """Give a global tensor another placement or sbp. `grad_sbp` is only a hint."""
    _expect(input, True, "global_to_global")
    place, own = placement or input.placement, cast(Layout, input._layout)
    layout = Layout.of(place, checked_sbp(place, sbp or input.sbp, input.ndim), input.shape)
    if grad_sbp:
        checked_sbp(place, grad_sbp, input.ndim)
    if layout.sbp == own.sbp and is_whole_world(place) and is_whole_world(own.place):
        layout = own  # uneven parts stay as they are
    with locally():
        return with_layout(converted(input, layout.spread).to(place.type, copy=copy), layout)


def to_global(input: Tensor, placement: Placement = None, sbp: Sbp = None, **kwargs: Any) -> Tensor:
    """`local_to_global` or `global_to_global`, whichever fits."""
    return (global_to_global if input.is_global else local_to_global)(input, placement, sbp, **kwargs)


def _own_part(x: Tensor, layout: Layout) -> Tensor:
    """Cut this rank's part from a tensor that it holds whole. Of equal parts, the first has the gradient."""
    place, shape, xp = layout.coordinates(WORLD.rank), x._array.shape, namespace(x._array)
    box = (*layout.box(shape, place), ...) if place is not None else None
    if place is None:
        array = xp.zeros((0,) * max(len(shape), 1), x._array.dtype)
    else:
        array = x._array[box] if layout.is_first(place, placements.partial_sum) else xp.zeros_like(x._array[box])

    def backward(g: Tensor) -> list[Tensor]:
        summand = g.new_zeros(shape)
        if place is not None and layout.is_first(place, placements.broadcast, placements.partial_sum):
            summand[box] = g
        return [summand]

    return record_joint("to_local", array, [x], backward, x._storage)


def to_local(input: Tensor, *, copy: bool = False) -> Tensor:
    """Return this rank's part of a global tensor, or a local tensor itself. Outside the placement it is empty."""
    if (layout := input._layout) is not None:
        input = _own_part(input, layout) if layout.spread == WHOLE else with_layout(input, None)
    return input.to(copy=copy)


def to_consistent(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The older name of `to_global`."""
    return to_global(input, *args, **kwargs)

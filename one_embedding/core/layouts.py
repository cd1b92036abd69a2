"""What each rank holds of a global tensor, and moving arrays from one way of holding it to another.

Only a placement on all ranks in order really spreads a tensor. Under any other, every rank keeps all of it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..kernels.arrays import Array, namespace
from ..transport.world import WORLD
from . import placements
from .placements import placement


def even_sizes(size: int, parts: int) -> tuple[int, ...]:
    return tuple(size // parts + (part < size % parts) for part in range(parts))


class Spread(NamedTuple):
    """Every rank has the whole tensor, or a summand of it, or a part of its own size along a dimension."""

    is_sum: bool = False
    dim: int | None = None
    sizes: tuple[int, ...] = ()

    @property
    def dual(self) -> Spread:
        """How the gradient is spread, if each rank differentiates just its own work."""
        return self if self.dim is not None else Spread(not self.is_sum)

    @property
    def own(self) -> tuple[slice, ...]:
        """The index of this rank's part."""
        start = sum(self.sizes[: WORLD.rank])
        return () if self.dim is None else (*[slice(None)] * self.dim, slice(start, start + self.own_size))

    @property
    def own_size(self) -> int:
        """The size of this rank's part along `dim`."""
        return self.sizes[WORLD.rank]

    def whole_shape(self, part: tuple[int, ...]) -> tuple[int, ...]:
        return part if self.dim is None else (*part[: self.dim], sum(self.sizes), *part[self.dim + 1 :])


WHOLE, SUM = Spread(), Spread(is_sum=True)


def is_same_spread(first: Spread, second: Spread) -> bool:
    """Say whether each rank holds the same values under both, as a single rank does under any two."""
    return first == second or WORLD.size == 1


def _whole(array: Array, source: Spread) -> Array:
    xp = namespace(array)
    if source.dim is not None:
        joined = WORLD.all_gather("gathering a global tensor", xp.moveaxis(array, source.dim, 0))
        return xp.moveaxis(joined, 0, source.dim)
    if source.is_sum:
        WORLD.all_reduce("summing a global tensor", array := array.copy(order="C"))
    return array


def respread(array: Array, source: Spread, target: Spread) -> Array:
    """Return, in new memory, what this rank holds under another spread."""
    if target.is_sum:
        summand = namespace(array).zeros(source.whole_shape(array.shape), array.dtype)
        if source.dim is not None or WORLD.rank == 0:
            summand[(*source.own, ...)] = array
        return summand
    whole = _whole(array, source)
    return whole if target == WHOLE else whole[target.own].copy(order="C")


class Layout(NamedTuple):
    place: placement  # only its ranks count: the device is the array's
    sbp: tuple[placements.sbp, ...]
    spread: Spread

    @classmethod
    def of(cls, place: placement, sbps: tuple[placements.sbp, ...], shape: tuple[int, ...]) -> Layout:
        """Return the layout of a tensor of this whole shape, with even parts."""
        dim = sbps[0]._dim
        if not is_whole_world(place) or sbps[0] == placements.broadcast:
            return cls(place, sbps, WHOLE)
        return cls(place, sbps, SUM if dim is None else Spread(False, dim, even_sizes(shape[dim], WORLD.size)))

    def whole(self) -> Layout:
        return Layout(self.place, (placements.broadcast,) * len(self.sbp), WHOLE)

    def under(self, spread: Spread) -> Layout:
        if spread == WHOLE:
            return self.whole()
        return Layout(self.place, (placements.partial_sum if spread.is_sum else placements.split(spread.dim),), spread)

    def coordinates(self, rank: int) -> tuple[int, ...] | None:
        return next(map(tuple, np.argwhere(self.place.ranks == rank).tolist()), None)

    def box(self, shape: tuple[int, ...], coordinates: tuple[int, ...]) -> tuple[slice, ...]:
        """Return the index of the even part that the sbp gives a rank."""
        ranges = [range(size) for size in shape]
        for one, count, position in zip(self.sbp, self.place.ranks.shape, coordinates, strict=True):
            if one._dim is not None:
                sizes = even_sizes(len(ranges[one._dim]), count)
                ranges[one._dim] = ranges[one._dim][sum(sizes[:position]) : sum(sizes[: position + 1])]
        return tuple(slice(part.start, part.stop) for part in ranges)

    def is_first(self, coordinates: tuple[int, ...], *kinds: placements.sbp) -> bool:
        """Say whether a rank comes first along the axes of the placement that have these sbp."""
        return not any(position for one, position in zip(self.sbp, coordinates, strict=True) if one in kinds)


def is_whole_world(place: placement) -> bool:
    return bool(place.ranks.tolist() == list(range(WORLD.size)))

"""Global tensors: on which ranks one lies, and how it is spread over them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..transport.world import WORLD
from . import devices

in_use = False  # set by the first placement. Until then, operators need not look for global arguments


class sbp:
    """How a global tensor is spread over one axis of its ranks: `split(dim)`, `broadcast` or `partial_sum`."""

    def __init__(self, kind: str, dim: int | None = None) -> None:
        self._kind, self._dim = kind, dim

    def __call__(self) -> sbp:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, sbp) and (self._kind, self._dim) == (other._kind, other._dim)

    def __hash__(self) -> int:
        return hash((self._kind, self._dim))

    def __repr__(self) -> str:
        return f"oneflow.sbp.{self._kind}" + ("" if self._dim is None else f"(dim={self._dim})")


Sbp: TypeAlias = sbp | Sequence[sbp] | None
broadcast = sbp("broadcast")
partial_sum = sbp("partial_sum")


def split(dim: int | None = None, **kwargs: int) -> sbp:
    """Give each rank a part along `dim`, which may also be called `axis`."""
    given = [value for value in (dim, kwargs.pop("axis", None)) if value is not None]
    if kwargs or len(given) != 1:
        raise TypeError("sbp.split takes one dimension, as dim or as axis.")
    if operator.index(given[0]) < 0:
        raise ValueError(f"sbp.split: the dimension must not be negative, but got {given[0]}.")
    return sbp("split", given[0])


def check_rank(caller: str, rank: int) -> None:
    if not 0 <= operator.index(rank) < WORLD.size:
        raise ValueError(f"{caller}: there is no rank {rank}. The world has {WORLD.size} rank(s).")


class placement:
    """A device type and the ranks that hold a global tensor: `placement("cpu", [0])`."""

    def __init__(self, type: str, ranks: Any) -> None:
        global in_use
        in_use = True
        if type not in ("cpu", "cuda"):
            raise RuntimeError(f"placement: the type must be 'cpu' or 'cuda', but got {type!r}.")
        self.type, self.ranks = devices.device(type).type, np.array(ranks)
        if not self.ranks.ndim or not self.ranks.size or len(np.unique(self.ranks)) < self.ranks.size:
            raise ValueError(f"placement: ranks must be a list of distinct ranks, but got {ranks!r}.")
        for rank in self.ranks.flat:
            check_rank("placement", rank)

    def __reduce__(self) -> tuple[Any, ...]:
        return placement, (self.type, self.ranks.tolist())

    @staticmethod
    def all(device_type: str) -> placement:
        """Return the placement on every rank."""
        return placement(device_type, list(range(WORLD.size)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, placement) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f'oneflow.placement(type="{self.type}", ranks={self.ranks.tolist()})'


Placement: TypeAlias = placement | None


def checked_sbp(place: Placement, spread: Sbp, ndim: int) -> tuple[sbp, ...]:
    """Return one `sbp` for each axis of the ranks, for a tensor of `ndim` dimensions."""
    listed: tuple[Any, ...] = tuple(spread) if isinstance(spread, Sequence) else (spread,)
    if not isinstance(place, placement) or not all(isinstance(one, sbp) for one in listed):
        raise ValueError(f"A global tensor needs a placement and an sbp, but got {place!r} and {spread!r}.")
    if len(listed) != place.ranks.ndim:
        raise ValueError(f"{place} needs {place.ranks.ndim} sbp, but got {len(listed)}.")
    if any(one._dim is not None and one._dim >= ndim for one in listed):
        raise ValueError(f"{spread} splits a dimension that a tensor of {ndim} dimensions lacks.")
    return listed

"""Writing values at positions that a tensor lists. Each operator returns a changed copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..core import dtypes
from ..core.base import TensorBase, wrap
from ..kernels.arrays import Array
from .boundary import IndexOutOfRange, ShapeError, op
from .common import Value, cast_to, check_alike, checked, integers_only, one_of, xp_of
from .gathering import checked_places, checked_slices, pick, place_at, places_along, positions_in, true_places
from .indexing import index_put, replaced
from .joining import cat
from .shape import broadcast_tensors
from .where import where

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = ["index_add", "index_copy", "scatter", "scatter_add", "scatter_nd"]  # fmt: skip


def _written(input: Tensor, places: Array, values: Any, accumulate: bool = False) -> Tensor:
    if isinstance(values, TensorBase):
        check_alike(input, checked(values))
        values = checked(values).reshape(places.shape if values.ndim else ()).expand(places.shape)
    else:
        values = input.new_full(places.shape, values)
    if accumulate:
        return input + place_at(values, places, input.shape)
    return replaced(input.reshape(-1), (Ellipsis,), (places,), values).reshape(input.shape)


def _multiplied(input: Tensor, places: Array, values: Tensor) -> Tensor:
    """Multiply in the factors that meet at a place by a scan over their sorted run."""
    xp, order = xp_of(input), xp_of(input).argsort(places.reshape(-1), kind="stable")
    places, products, reach = places.reshape(-1)[order], pick(values, order), 1
    while reach < len(places):
        earlier = where(wrap(places[reach:] == places[:-reach]), products[:-reach], 1)
        products, reach = cat([products[:reach], products[reach:] * earlier]), 2 * reach
    ends = xp.flatnonzero(places != xp.concatenate([places[1:], xp.full(len(places[:1]), -1)]))
    return input * _written(input.new_ones(input.shape), places[ends], pick(products, ends))


@op
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, reduce: str | None = None, value: Any = None
) -> Tensor:
    """Write each value of `src`, or one number, where `index` says along `dim`. `reduce` is "add" or "multiply"."""
    places, src = checked_places(input, dim, index), value if src is None else src
    if not isinstance(src, TensorBase):
        src = input.new_full(index.shape, src)
    elif src.ndim == index.ndim:
        src = checked(src)[tuple(slice(size) for size in index.shape)]
    if (src.shape or (1,)) != (index.shape or (1,)):
        raise ShapeError(f"src {tuple(src.shape)} does not cover the index {tuple(index.shape)}.")
    if one_of("reduce", reduce, None, "add", "multiply") == "multiply":
        return _multiplied(input, places, src)
    return _written(input, places, src, reduce == "add")


@op
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Add each value of `src` at the position along `dim` that `index` gives it."""
    return scatter(input, dim, index, cast_to(src, input.dtype), reduce="add")


@op
def scatter_nd(index: Tensor, update: Tensor, shape: Sequence[int]) -> Tensor:
    """Add `update` into zeros of this shape, at the coordinates in the last dimension of `index`."""
    result, depth = update.new_zeros(shape), index.shape[-1]
    if depth > result.ndim or update.shape != index.shape[:-1] + result.shape[depth:]:
        raise ShapeError(f"index {tuple(index.shape)} and update {tuple(update.shape)} do not fit {tuple(shape)}.")
    return index_put(result, integers_only("the index", index).unbind(-1), update, accumulate=True)


def _slices(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Array:
    places = places_along(*checked_slices(input, dim, index))
    if places.shape != (source.shape or (1,)):
        raise IndexOutOfRange(f"the source has the shape {tuple(source.shape)}, but the index picks {places.shape}.")
    return places


@op
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """Add the slices of `alpha * source` at the listed positions along a dimension."""
    return _written(input, _slices(input, dim, index, source), source if alpha == 1 else source * alpha, True)


@op
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Write the slices of `source` at the listed positions along a dimension."""
    return _written(input, _slices(input, dim, index, source), source)


@op
def index_fill(input: Tensor, dim: int, index: Tensor, value: Value) -> Tensor:
    """Write one value at the listed positions along a dimension."""
    x, axis, positions = checked_slices(input, dim, index, from_end=True)
    chosen = _written(x.new_zeros(x.shape[axis], dtype=dtypes.bool), positions, True)
    return x.masked_fill(chosen.reshape(-1, *[1] * (x.ndim - 1 - axis)), value).reshape(input.shape)


@op
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Write the first values of `source`, in order, where `mask` holds."""
    input, mask = broadcast_tensors(input, mask)
    places = true_places(mask)
    if len(places) > source.numel():
        raise ShapeError(f"the mask picks {len(places)} places, but the source has {source.numel()} values.")
    return _written(input, places, source.reshape(-1)[: len(places)])


@op
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Write `source` at places in the flattened input, or with `accumulate` add it there."""
    if index.numel() != source.numel():
        raise IndexOutOfRange(f"got {index.numel()} places for {source.numel()} values.")
    return _written(input, positions_in(index, input.numel(), from_end=True), source, accumulate)

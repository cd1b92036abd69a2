"""Reading and writing by index."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import devices
from ..core.base import TensorBase
from ..core.recording import needs_grad, record, record_view
from ..kernels.arrays import Array, namespace, to_host
from ..kernels.determinism import are_deterministic_algorithms_enabled
from .boundary import ShapeError, op
from .common import check_alike, xp_of

if TYPE_CHECKING:
    from .._tensor import Tensor


Index = tuple[Any, ...]
_ALL = slice(None)
_MOST_DIMENSIONS = 32


def _index_array(item: Any) -> Array:
    array = item._array if isinstance(item, TensorBase) else np.asarray(item, None if np.size(item) else np.int64)
    if array.dtype.kind not in "biu":
        raise IndexError(f"An index must hold integers or booleans, but got {array.dtype}.")
    return array.astype(bool) if isinstance(item, TensorBase) and array.dtype == np.uint8 else array


def _has_an_item_for_each_dimension(index: Any) -> bool:
    """As in OneFlow and PyTorch, a short list that holds more than numbers counts as a tuple."""
    if isinstance(index, list) and len(index) < _MOST_DIMENSIONS:
        kinds = list | tuple | slice | np.ndarray | TensorBase | None
        return any(item is Ellipsis or isinstance(item, kinds) for item in index)
    return isinstance(index, tuple)


def parse_index(x: Tensor, index: Any) -> tuple[Index, Index | None]:
    """Split an index into the part that makes a view, and the arrays that then pick from it, if there are any.

    Integers apply first, as in OneFlow. NumPy would count them among the arrays, and move dimensions about.
    """
    basic: list[Any] = []
    picks: list[Any] = []
    has_arrays = False
    for item in index if _has_an_item_for_each_dimension(index) else (index,):
        if isinstance(item, slice) and item.step is not None and item.step <= 0:
            raise ShapeError(f"A slice's step must be positive, but got {item.step}.")
        if item is None or item is Ellipsis or isinstance(item, slice):
            basic.append(item)
            picks.append(Ellipsis if item is Ellipsis else _ALL)
        elif type(item) is int:
            basic.append(item)
        elif isinstance(item, TensorBase) and item.device.type != "cpu" and not x.is_cuda:
            raise RuntimeError(f"A tensor on the CPU cannot take an index on {item.device}. Use .cpu() on the index.")
        elif (array := _index_array(item)).ndim == 0 and array.dtype != bool:
            basic.append(operator.index(to_host(array)))
        else:
            basic += [_ALL] * (array.ndim if array.dtype == bool else 1)
            picks.append(devices.move(array, x.device).copy())  # backward reads it after the caller may have changed it
            has_arrays = True
    if not any(item is Ellipsis for item in basic):
        basic.append(Ellipsis)  # keeps a 0-d result a view
    if has_arrays and x.is_cuda:
        _check_bounds(x._array[tuple(basic)], tuple(picks))
    return tuple(basic), tuple(picks) if has_arrays else None


def _on_host(picks: Index) -> Index:
    return tuple(pick if pick is Ellipsis or isinstance(pick, slice) else to_host(pick) for pick in picks)


def _check_bounds(view: Array, picks: Index) -> None:
    """CuPy wraps an index that is out of range, so NumPy tries it on an array that takes no memory."""
    np.broadcast_to(np.empty((), "V0"), view.shape)[_on_host(picks)]


def add_at(array: Array, picks: Index, values: Array) -> None:
    """`array[picks] += values`, in which a place that is picked twice gets both."""
    xp = namespace(array)
    if xp is np or (array.dtype.kind == "f" and not are_deterministic_algorithms_enabled()):
        xp.add.at(array, picks, values)
    else:  # a GPU adds with atomics, in any order, and has none for some types
        on_host = to_host(array)
        np.add.at(on_host, _on_host(picks), to_host(values))
        array[...] = xp.asarray(on_host)


def _spread(values: Tensor, shape: tuple[int, ...], basic: Index, picks: Index | None) -> Tensor:
    """Add `values` into zeros at an index: the gradient of reading there."""
    array = xp_of(values).zeros(shape, values._array.dtype)
    if picks is None:
        array[basic] = values._array
    else:
        add_at(array[basic], picks, values._array)
    return record("spread", array, (values, lambda g: read(g, basic, picks)))


def read(x: Tensor, basic: Index, picks: Index | None) -> Tensor:
    shape = x.shape

    def rule(g: Tensor) -> Tensor:
        return _spread(g, shape, basic, picks)

    if picks is None:
        return record_view("slice", x, x._array[basic], lambda other: read(other, basic, None), rule)
    return record("index", xp_of(x).asarray(x._array[basic][picks], order="C"), (x, rule))


@op
def getitem(x: Tensor, index: Any) -> Tensor:
    """Index with integers, slices, None, `...`, and integer or boolean tensors. The last two copy."""
    return read(x, *parse_index(x, index))


@op
def assign(array: Array, basic: Index, picks: Index | None, value: Array) -> None:
    array[basic][Ellipsis if picks is None else picks] = value


def replaced(x: Tensor, basic: Index, picks: Index | None, value: Any) -> Tensor:
    """Return a copy of `x` with `value` written at an index."""
    array = x._array.copy()
    assign(array, basic, picks, value._array if isinstance(value, TensorBase) else value)
    value_ndim = value.ndim if needs_grad(value) else 0

    def for_value(g: Tensor) -> Tensor:
        part = read(g, basic, picks)
        return part.reshape((1,) * (value_ndim - part.ndim) + tuple(part.shape))

    return record("setitem", array, (x, lambda g: replaced(g, basic, picks, 0)), (value, for_value))


@op
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """Write `values` at `input[indices]`, or with `accumulate` add them there."""
    check_alike(input, values)
    basic, picks = parse_index(input, tuple(slice(None) if index is None else index for index in indices))
    if not accumulate:
        return replaced(input, basic, picks, values)
    return input + _spread(values.expand(read(input, basic, picks).shape), input.shape, basic, picks)

"""Thin layers over the stack. A `name` files the first result for `get_interface_blob_value`."""

import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ..._tensor import Tensor
from ...core import dtypes, placements
from ...ops.boundary import ShapeError
from ...ops.common import check_ndim, checked, constant
from ...ops.creation import tensor
from ...ops.joining import cat
from .. import typing

Slices: TypeAlias = Sequence[Sequence[int | None]]
_named: dict[str, Tensor] = {}


def _filed(name: str | None, value: Tensor) -> Tensor:
    if name is not None:
        _named[name] = value.detach()
    return value


def get_interface_blob_value(op_name: str) -> np.ndarray:
    """Return a copy of the tensor that has this name."""
    if op_name not in _named:
        raise KeyError(f"No tensor is named {op_name!r}. Give it as name=, or to set_interface_blob_value.")
    return _named[op_name].numpy().copy()


def set_interface_blob_value(op_name: str, ndarray: np.ndarray | Tensor) -> None:
    """Write to the tensor that has this name. Under a new name, file the value: a tensor stays shared."""
    value = ndarray if isinstance(ndarray, Tensor) else tensor(ndarray)
    if op_name in _named:
        eager_assign_121(_named[op_name], value)
    else:
        _filed(op_name, value)


def enable_typing_check(val: bool = True) -> None:
    """Say whether a `global_function` must annotate all that it takes and returns."""
    typing.checks_annotations = bool(val)


def unique_with_counts(
    x: Tensor, out_idx: dtypes.dtype = dtypes.int32, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return a vector's distinct values as they first appear, each input's place, their counts and their number."""
    check_ndim(x, 1)
    _, firsts, inverse, counts = np.unique(x.numpy(), return_index=True, return_inverse=True, return_counts=True)
    order = np.argsort(firsts)
    values, places = x.detach()[firsts[order]], constant(np.argsort(order)[inverse], x, out_idx)
    return _filed(name, values), places, constant(counts[order], x, out_idx), constant([len(order)], x, out_idx)


def indexed_slices_reduce_sum(
    indices: Tensor, values: Tensor, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Add up the rows of equal indices. Return the distinct indices, their sums and their number."""
    if values.shape[: indices.ndim] != indices.shape:
        raise ShapeError(
            f"indexed_slices_reduce_sum: values {tuple(values.shape)} do not fit indices {tuple(indices.shape)}."
        )
    distinct, places, _, count = unique_with_counts(indices.reshape(-1), dtypes.int64, name)
    rows = values.reshape(len(places), *values.shape[indices.ndim :])
    return distinct, rows.new_zeros(len(distinct), *rows.shape[1:]).index_add(0, places, rows), count


def square_sum(x: Tensor, name: str | None = None) -> Tensor:
    """Return the sum of squares, in the shape `(1,)`."""
    return _filed(name, checked(x).square().sum().reshape(1))


def logical_slice(x: Tensor, slice_tup_list: Slices, name: str | None = None) -> Tensor:
    """Copy out one `(start, stop, step)` for each dimension."""
    return _filed(name, checked(x)[tuple(slice(*bounds) for bounds in slice_tup_list)].clone())


def logical_slice_assign(x: Tensor, value: Tensor, slice_tup_list: Slices, name: str | None = None) -> Tensor:
    """Write that slice in place, outside the graph, and return `x`."""
    checked(x).detach()[tuple(slice(*bounds) for bounds in slice_tup_list)] = checked(value).detach()
    return _filed(name, x)


def dynamic_binary_split(x: Tensor, base_shift: int = 2, out_num: int = 2, name: str | None = None) -> list[Tensor]:
    """Cut the first dimension into pieces that double in size from `2**base_shift`. The last takes the rest."""
    if base_shift < 0 or out_num < 1:
        raise ValueError(f"dynamic_binary_split: got base_shift={base_shift} and out_num={out_num}.")
    first, *rest = checked(x).tensor_split([(2**piece - 1) << base_shift for piece in range(1, out_num)])
    return [_filed(name, first), *rest]


def dynamic_binary_concat(
    input_blob_list: Sequence[Tensor], source_blob: Tensor, source_sbp: str = "S:0", name: str | None = None
) -> Tensor:
    """Join such pieces back into the source's shape. A global result is spread by "S:dim", "B" or "P"."""
    if not re.fullmatch(r"S:\d+|B|P", source_sbp):
        raise ValueError(f"dynamic_binary_concat: source_sbp must be 'S:dim', 'B' or 'P', but got {source_sbp!r}.")
    if (joined := cat(input_blob_list)).shape != source_blob.shape:
        raise ShapeError(
            f"dynamic_binary_concat: the pieces make {tuple(joined.shape)}, not {tuple(source_blob.shape)}."
        )
    spread = {"B": placements.broadcast, "P": placements.partial_sum}.get(source_sbp) or placements.split(
        int(source_sbp[2:])
    )
    return _filed(name, joined.to_global(source_blob.placement, spread) if source_blob.is_global else joined)


def eager_assign_121(ref: Tensor, value: Tensor) -> None:
    """Copy `value` into `ref`, outside the graph."""
    if checked(ref).shape != checked(value).shape:
        raise ShapeError(f"Cannot assign a value of shape {tuple(value.shape)} to {tuple(ref.shape)}.")
    ref.detach().copy_(value.detach())


def ssp_variable_proxy(var: Tensor, buffer_size: int = 1, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Return the variable, and a copy to compute with. That may be `buffer_size` steps old, but is current."""
    if buffer_size < 1:
        raise ValueError(f"ssp_variable_proxy: buffer_size must be positive, but got {buffer_size}.")
    return _filed(name, var), checked(var).clone()

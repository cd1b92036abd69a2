"""Batches of sequences whose lengths differ."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..._tensor import Tensor
from ...core import dtypes
from ...core.base import wrap
from ...ops.boundary import ShapeError
from ...ops.common import checked, constant, listed
from ...ops.joining import stack
from ...ops.layers.padding import pad

__all__ = ["PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence", "pad_sequence"]


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """Sequences step by step, the longest first, with each step's number of sequences and the order that they had."""

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Any = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if checked(batch_sizes).is_cuda:
            raise ValueError("PackedSequence: batch_sizes must be on the CPU.")
        if unsorted_indices is None and sorted_indices is not None:
            unsorted_indices = sorted_indices.argsort().long()
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> "PackedSequence":
        """Return it with its data on another device or in another dtype."""
        data = self.data.to(*args, **kwargs)
        return PackedSequence(
            data, self.batch_sizes, *(None if order is None else order.to(data.device) for order in self[2:])
        )


def reordered(x: Tensor, order: Tensor | None, dim: int) -> Tensor:
    return x if order is None else x.index_select(dim, order.to(x.device))


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack `(time, batch, ...)`, given the lengths. Those must fall, unless `enforce_sorted` is off."""
    x, sizes = input.transpose(0, 1) if batch_first else checked(input), np.array(listed(lengths), np.int64)
    if x.ndim < 2 or len(sizes) != x.shape[1] or not len(sizes) or sizes.min() < 1 or sizes.max() > len(x):
        raise ShapeError(f"pack_padded_sequence: the lengths {sizes} do not fit the shape {tuple(input.shape)}.")
    if enforce_sorted and (np.diff(sizes) > 0).any():
        raise ShapeError(f"pack_padded_sequence: the lengths {sizes} do not fall. Pass enforce_sorted=False.")
    order = np.argsort(-sizes, kind="stable")
    steps, ranks = np.nonzero(np.arange(sizes.max())[:, None] < sizes[order])
    data = x.flatten(0, 1).index_select(0, constant(steps * len(sizes) + order[ranks], x, dtypes.int64))
    return PackedSequence(data, wrap(np.bincount(steps)), None if enforce_sorted else constant(order, x, dtypes.int64))


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """Undo `pack_padded_sequence`, and return the lengths too."""
    data, sizes = sequence.data, sequence.batch_sizes.numpy()
    if total_length is not None and total_length < len(sizes):
        raise ValueError(f"pad_packed_sequence: total_length={total_length} is below the longest length, {len(sizes)}.")
    present, shape = np.arange(sizes[0]) < sizes[:, None], (total_length or len(sizes), int(sizes[0]))
    padded = data.new_full((math.prod(shape), *data.shape[1:]), padding_value)
    padded = padded.index_copy(0, constant(np.flatnonzero(present), data, dtypes.int64), data).unflatten(0, shape)
    padded = reordered(padded, sequence.unsorted_indices, 1)
    return padded.transpose(0, 1).contiguous() if batch_first else padded, reordered(
        wrap(present.sum(0)), sequence.unsorted_indices, 0
    )


def pad_sequence(sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0) -> Tensor:
    """Stack sequences into `(time, batch, ...)`, padded to the longest."""
    parts = list(sequences)
    longest = max(map(len, parts), default=0)
    return stack(
        [pad(x, [0, 0] * (x.ndim - 1) + [0, longest - len(x)], value=padding_value) for x in parts],
        int(not batch_first),
    )


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences."""
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), enforce_sorted=enforce_sorted)

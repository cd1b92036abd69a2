"""What a retrieval model is built for, and what it gets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._tensor import Tensor
from ...data.ragged import Ragged
from ...kernels.arrays import Array
from ...ops.creation import from_numpy


@dataclass(frozen=True)
class SequenceShape:
    dim: int
    length: int  # of the longest sequence
    dropout: float
    blocks: int | None = None
    heads: int | None = None
    hidden: tuple[int, ...] | None = None


class Layout(NamedTuple):
    """Where sequences lie that are laid end to end, with no padding. The pairs are those of `ops.layers.pairs`."""

    pair_offsets: Array
    distances: Array  # from each pair's later item back to its earlier one

    @classmethod
    def of(cls, sequences: Ragged, like: Tensor) -> "Layout":
        positions = sequences.positions
        pairs = Ragged.of_lengths(positions + 1, np.empty(positions.sum() + len(positions), np.bool_))
        return cls(*(from_numpy(one).to(like.device)._array for one in (pairs.offsets, pairs.positions)))

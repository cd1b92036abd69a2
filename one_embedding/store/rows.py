"""What a row consists of, and batches of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..kernels.arrays import Array, namespace

BATCH_BYTES = 8 << 20  # of rows, wherever a whole table streams by
MAX_ROW_FLOATS = 1 << 20
UNNAMED = "unnamed"  # a state field from a format that does not say which optimizer wrote it


@dataclass(frozen=True)
class RowLayout:
    """A row is `dim` float32 weights, then `dim` more floats for each field of optimizer state."""

    dim: int
    state: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return self.dim * (1 + len(self.state))

    @property
    def batch_rows(self) -> int:
        return max(1, BATCH_BYTES // (4 * self.width + 24))

    def state_suits(self, fields: tuple[str, ...]) -> bool:
        """Say whether an optimizer with these fields can go on from this state, starting missing fields afresh."""
        if UNNAMED in self.state:
            return len(fields) == len(self.state)
        return fields[: len(self.state)] == self.state


class Rows(NamedTuple):
    keys: Array  # (n,) int64
    values: Array  # (n, width) float32
    usage: Array  # (n, 2) uint32: the step of the last update, and the number of updates

    @classmethod
    def unused(cls, keys: Array, values: Array) -> "Rows":
        """Rows that no step has updated."""
        return cls(keys.astype(np.int64, copy=False), values, np.zeros((len(keys), 2), np.uint32))

    @classmethod
    def join(cls, batches: Sequence["Rows"]) -> "Rows":
        return cls(*map(namespace(batches[0].keys).concatenate, zip(*batches, strict=True)))

    def take(self, which: Array | slice) -> "Rows":
        return Rows(self.keys[which], self.values[which], self.usage[which])

    def moved(self, move: Callable[[Array], Array]) -> "Rows":
        return Rows(*map(move, self))

    def cut_to(self, width: int) -> "Rows":
        return self._replace(values=self.values[:, :width])


def count_of(keys: Array) -> Array:
    """The `count` argument of a kernel, for keys without padding."""
    return namespace(keys).full(1, len(keys), np.int64)

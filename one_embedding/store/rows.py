"""What a row consists of, and batches of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..kernels.arrays import Array, namespace

BATCH_BYTES = 8 << 20  # of rows, wherever a whole table streams by
MAX_ROW_FLOATS = 1 << 20
ROW_SUM = "row_sum"
UNNAMED = "unnamed"  # a state field from a format that does not say which optimizer wrote it


@dataclass(frozen=True)
class RowLayout:
    """A row is `dim` weights, then `dim` floats for each field of optimizer state, or one for `ROW_SUM`.

    Stores see it as `width` float32 words. Weights of 16 bits lie two to a word.
    """

    dim: int
    state: tuple[str, ...] = ()
    dtype: str = "float32"

    @property
    def weight_words(self) -> int:
        return self.dim if self.dtype == "float32" else (self.dim + 1) // 2

    @property
    def field_widths(self) -> list[int]:
        return [1 if name == ROW_SUM else self.dim for name in self.state]

    @property
    def width(self) -> int:
        return self.weight_words + sum(self.field_widths)

    @property
    def batch_rows(self) -> int:
        return max(1, BATCH_BYTES // (4 * self.width + 24))

    def state_suits(self, fields: tuple[str, ...]) -> bool:
        """Say whether an optimizer with these fields can go on from this state, starting missing fields afresh."""
        if UNNAMED in self.state:
            return len(fields) == len(self.state) and ROW_SUM not in fields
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

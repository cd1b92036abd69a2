"""Lists of different lengths, laid end to end."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Ragged:
    offsets: np.ndarray  # where each list begins, from 0, and then where the last one ends
    values: np.ndarray

    @classmethod
    def of_lengths(cls, lengths: Any, values: np.ndarray) -> "Ragged":
        return cls(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), values)

    @classmethod
    def of_one(cls, values: np.ndarray) -> "Ragged":
        return cls(np.array([0, len(values)]), values)

    @classmethod
    def of_spans(cls, values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> "Ragged":
        offsets = np.concatenate([[0], lengths.cumsum()])
        return cls(offsets, values[np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])])

    @classmethod
    def of_arrow(cls, lists: Any) -> "Ragged":
        """Take a whole array of lists, with no copy."""
        return cls(lists.offsets.to_numpy(), lists.values.to_numpy())

    def to_arrow(self) -> Any:
        return pa.LargeListArray.from_arrays(self.offsets, self.values)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def owners(self) -> np.ndarray:
        """The number of each value's list."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def positions(self) -> np.ndarray:
        """Each value's place in its own list."""
        return np.arange(len(self.values)) - np.repeat(self.offsets[:-1], self.lengths)

    def with_values(self, values: np.ndarray) -> "Ragged":
        return Ragged(self.offsets, values)

    def take(self, lists: np.ndarray) -> "Ragged":
        """The number -1 gives an empty list."""
        starts = self.offsets[lists]
        return Ragged.of_spans(self.values, starts, np.where(lists < 0, 0, self.offsets[lists + 1] - starts))

    def where(self, is_kept: np.ndarray) -> "Ragged":
        return Ragged(np.concatenate([[0], is_kept.cumsum()])[self.offsets], self.values[is_kept])

    def are_last(self, counts: Any) -> np.ndarray:
        """Mark the last values of each list: so many of all, or a number for each."""
        return np.arange(len(self.values)) >= np.repeat(self.offsets[1:] - counts, self.lengths)

    def last(self, counts: Any) -> "Ragged":
        return self.where(self.are_last(counts))

    def without_last(self, counts: Any) -> "Ragged":
        return self.where(~self.are_last(counts))

    def followed_by(self, other: "Ragged") -> "Ragged":
        """Join each list with the other's of the same number."""
        joined = Ragged(self.offsets + other.offsets, np.empty(len(self.values) + len(other.values), self.values.dtype))
        is_others = joined.are_last(other.lengths)
        joined.values[~is_others], joined.values[is_others] = self.values, other.values
        return joined

    def are_in(self, other: "Ragged") -> np.ndarray:
        """Mark the values that the other's list of the same number has too."""
        distinct, numbers = np.unique(np.concatenate([self.values, other.values]), return_inverse=True)
        pairs = np.concatenate([self.owners, other.owners]) * len(distinct) + numbers
        return np.isin(pairs[: len(self.values)], pairs[len(self.values) :])

    def distinct(self) -> "Ragged":
        """Return each list's values once, in rising order."""
        owners, is_new = self.owners, np.ones(len(self.values), np.bool_)
        values = self.values[np.lexsort([self.values, owners])]
        is_new[1:] = (values[1:] != values[:-1]) | (owners[1:] != owners[:-1])
        return self.with_values(values).where(is_new)


def places_in(ordered: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return each key's place among keys that rise as unsigned numbers, or -1."""
    if not len(ordered):
        return np.full(len(keys), -1)
    places = np.minimum(ordered.view(np.uint64).searchsorted(keys.view(np.uint64)), len(ordered) - 1)
    return np.where(ordered[places] == keys, places, -1)


def first_of_each(keys: np.ndarray) -> np.ndarray:
    """Return where each distinct key first occurs, in the order that `places_in` needs."""
    return np.unique(keys.view(np.uint64), return_index=True)[1]

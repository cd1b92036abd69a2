"""The vectors that have the highest products with each of some queries."""

from typing import NamedTuple, Protocol

import numpy as np

from ...data.ragged import Ragged
from ...kernels import backend

_QUERIES_AT_ONCE, _SCORES_AT_ONCE = 256, 1 << 19  # so that the scores are still in the cache when they are compared


class Found(NamedTuple):
    """A row for each query, from the best down. Where too few were left, it ends in -1 and minus infinity."""

    places: np.ndarray
    scores: np.ndarray

    @classmethod
    def nothing(cls, queries: int, k: int) -> "Found":
        return cls(np.full((queries, k), -1), np.full((queries, k), -np.inf, np.float32))

    def best(self, k: int) -> "Found":
        """Sort each row. Of equal scores, the earlier place comes first."""
        order = np.lexsort([self.places, -self.scores])[:, :k]
        return Found(*(np.take_along_axis(array, order, 1) for array in self))

    def put(self, rows: np.ndarray, other: "Found") -> None:
        self.places[rows], self.scores[rows] = other

    def lists(self) -> tuple[Ragged, np.ndarray]:
        """Return the places that were found, and their scores."""
        is_found = self.places >= 0
        return Ragged.of_lengths(is_found.sum(1), self.places[is_found]), self.scores[is_found]


class Search(Protocol):
    def top(self, queries: np.ndarray, k: int, excluded: Ragged) -> Found:
        """`excluded` has a list of places for each query."""


class ExactSearch:
    def __init__(self, vectors: np.ndarray) -> None:
        self._vectors = vectors

    def top(self, queries: np.ndarray, k: int, excluded: Ragged) -> Found:
        found = Found.nothing(len(queries), k)
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            rows = slice(start, start + _QUERIES_AT_ONCE)
            own_excluded = excluded.take(np.arange(*rows.indices(len(queries))))
            self._fill(queries[rows], own_excluded, Found(found.places[rows], found.scores[rows]))
        return found.best(k)

    def _fill(self, queries: np.ndarray, excluded: Ragged, found: Found) -> None:
        order = excluded.values.argsort()
        owners, places, step = excluded.owners[order], excluded.values[order], _SCORES_AT_ONCE // len(queries)
        for first in range(0, len(self._vectors), step):
            scores = queries @ self._vectors[first : first + step].T
            here = slice(*places.searchsorted([first, first + scores.shape[1]]))
            scores[owners[here], places[here] - first] = -np.inf
            backend("cpu").keep_best(scores, first, found.scores, found.places)

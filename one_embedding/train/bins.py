"""Embeddings of numbers, by quantile."""

import numpy as np

from .. import nn
from .._tensor import Tensor
from ..data.examples import Examples
from ..data.schema import Schema
from ..ops.creation import empty
from ..ops.gathering import take


def _gaps_to_cut(counts: np.ndarray, bins: int) -> np.ndarray:
    """A value that fills a bin, as 0 often does, counts as only one, so that the other values share the rest."""
    if len(counts) <= bins:
        return np.arange(len(counts) - 1)
    shares = counts.astype(np.float64)
    for _ in range(4 * bins):
        shares = np.minimum(shares, shares.sum() / bins)
    middles = (shares.cumsum() - shares / 2) / shares.sum()
    return np.flatnonzero(np.diff(np.floor(middles * bins)))


def bin_edges(schema: Schema, sample: Examples, bins: int) -> dict[str, list[float]]:
    """Return the edges for each column of single numbers. They lie between values, so that no rounding can matter."""
    edges = {}
    for name, place in schema.dense_places.items():
        if bins and name not in schema.vectors:
            seen = sample.dense[~sample.missing[:, place.start], place.start].astype(np.float64)
            levels, counts = np.unique(seen, return_counts=True)
            gaps = _gaps_to_cut(counts, bins)
            edges[name] = ((levels[gaps] + levels[gaps + 1]) / 2).tolist()
    return edges


class Bins(nn.Module):
    """There are few, so their rows are dense weights, and not in the table. A missing number has a row too."""

    def __init__(self, schema: Schema, width: int, deviation: float) -> None:
        super().__init__()
        self._columns = [
            (place.start, np.array(schema.bin_edges[name], np.float32))
            for name, place in schema.dense_places.items()
            if name in schema.bin_edges
        ]
        self.names = [
            (name, row)
            for name in schema.dense
            if name in schema.bin_edges
            for row in range(len(schema.bin_edges[name]) + 2)
        ]
        self.rows = nn.Parameter(empty(len(self.names), width))
        nn.init.normal_(self.rows, std=deviation)

    def numbers(self, batch: Examples) -> np.ndarray:
        """Return each row's bins, as places in `rows`."""
        numbers, first = np.empty((len(batch), len(self._columns)), np.int64), 0
        for number, (place, edges) in enumerate(self._columns):
            numbers[:, number] = first + np.where(
                batch.missing[:, place], 0, 1 + edges.searchsorted(batch.dense[:, place])
            )
            first += len(edges) + 2
        return numbers

    def forward(self, numbers: Tensor) -> Tensor:
        return take(self.rows, 0, numbers._array)  # they are in range, and a check would wait for a GPU

"""Approximate search, through Faiss.

The vectors are clustered, and each is coded in four bits for every two values. A query scans the codes of its nearest
clusters, and the best of those are scored exactly. So a score is always right, and only an item can be missed.
"""

import math

import faiss
import numpy as np

from ...data.ragged import Ragged
from .top_k import ExactSearch, Found

_RECALL, _AT = 0.97, 10  # of the exact answers to some queries, which decides how many clusters are scanned
_RESCORED_SHARE, _FEWEST_RESCORED = 4, 100  # for each item that is asked for
_TRAINING_POINTS, _TRAINING_ROUNDS = 40, 8  # for each cluster
_VALUES_AT_ONCE = 1 << 24


def _even(vectors: np.ndarray) -> np.ndarray:
    return np.pad(vectors, [(0, 0), (0, 1)]) if vectors.shape[1] % 2 else vectors


def _build(vectors: np.ndarray) -> faiss.IndexIVF:
    clusters, dim = round(math.sqrt(len(vectors))), vectors.shape[1] + vectors.shape[1] % 2
    index = faiss.index_factory(dim, f"IVF{clusters},PQ{dim // 2}x4fsr", faiss.METRIC_INNER_PRODUCT)
    index.cp.niter, index.cp.spherical, index.cp.min_points_per_centroid = _TRAINING_ROUNDS, True, 1
    index.train(_even(vectors[: clusters * _TRAINING_POINTS]))  # they are in the order of their hashes
    step = _VALUES_AT_ONCE // dim
    for start in range(0, len(vectors), step):
        index.add(_even(vectors[start : start + step]))
    return index


class ApproximateSearch:
    def __init__(self, vectors: np.ndarray, usual_queries: np.ndarray) -> None:
        self._vectors, self._exact = vectors, ExactSearch(vectors)
        faiss.omp_set_num_threads(1)  # OpenMP's threads do not survive a fork
        self._index, self._rescored = _build(vectors), _FEWEST_RESCORED
        self._calibrate(usual_queries)

    def _calibrate(self, queries: np.ndarray) -> None:
        """Scan more clusters, or rescore more items, whichever helps more, until enough are found."""
        nothing, index = Ragged.of_lengths(np.zeros(len(queries)), np.empty(0, np.int64)), self._index
        least = self._exact.top(queries, _AT, nothing).scores[:, -1:] - 1e-6

        def recall(clusters: int, rescored: int) -> float:
            index.nprobe, self._rescored = clusters, rescored
            return float((self._top(queries, _AT, nothing).scores >= least).mean())

        effort = 4, _FEWEST_RESCORED
        while recall(*effort) < _RECALL and effort[1] < len(self._vectors) / 100:
            wider = min(effort[0] * 3 // 2, index.nlist), effort[1]
            deeper = effort[0], effort[1] * 3 // 2
            effort = wider if wider != effort and recall(*wider) >= recall(*deeper) else deeper

    def top(self, queries: np.ndarray, k: int, excluded: Ragged) -> Found:
        found = self._top(queries, k, excluded)
        if len(short := np.flatnonzero(found.places[:, -1] < 0)):  # their clusters hold too few
            found.put(short, self._exact.top(queries[short], k, excluded.take(short)))
        return found

    def _top(self, queries: np.ndarray, k: int, excluded: Ragged) -> Found:
        found = Found.nothing(len(queries), k)
        # Queries with about as many exclusions go together, so that none has a bearing on another's answer.
        counts = max(self._rescored, _RESCORED_SHARE * k) + 2 ** np.log2(excluded.lengths * 2 + 32).astype(np.int64)
        for count in np.unique(counts).tolist():
            alike, step = np.flatnonzero(counts == count), max(_VALUES_AT_ONCE // (count * queries.shape[1]), 1)
            for rows in np.split(alike, range(step, len(alike), step)):
                found.put(rows, self._rescore(queries[rows], count, excluded.take(rows)).best(k))
        return found

    def _rescore(self, queries: np.ndarray, count: int, excluded: Ragged) -> Found:
        faiss.omp_set_num_threads(1)  # for this thread
        places = self._index.search(_even(queries), count)[1]
        if len(excluded.values):
            lists = Ragged(np.arange(len(places) + 1) * count, places.reshape(-1))
            places[lists.are_in(excluded).reshape(places.shape)] = -1
        scores = (self._vectors[places] @ queries[:, :, None])[:, :, 0]
        return Found(places, np.where(places < 0, -np.inf, scores))

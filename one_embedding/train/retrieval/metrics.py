"""Recall, NDCG and coverage at k, for a model and for the most popular items."""

import numpy as np

from ...data.ragged import Ragged
from .catalogue import Catalogue
from .retriever import Retriever
from .top_k import Found


class _Figures:
    def __init__(self, catalogue: Catalogue, k: int) -> None:
        self._catalogue, self._k = catalogue, k
        self._recall = self._ndcg = 0.0
        self._is_shown = np.zeros(len(catalogue), np.bool_)

    def add(self, found: Found, wanted: Ragged) -> None:
        places = found.lists()[0]
        hits = places.with_values(places.positions).where(
            places.with_values(self._catalogue.keys[places.values]).are_in(wanted)
        )
        gains = 1 / np.log2(np.arange(max(found.places.shape[1], wanted.lengths.max())) + 2)
        best_gains = gains.cumsum()[np.minimum(wanted.lengths, self._k) - 1]
        self._recall += float((hits.lengths / wanted.lengths).sum())
        self._ndcg += float((gains[hits.values] / best_gains[hits.owners]).sum())
        self._is_shown[places.values] = True

    def result(self, users: int) -> dict[str, float]:
        coverage = int(self._is_shown.sum()) / max(len(self._is_shown), 1)
        return {"recall": self._recall / users, "ndcg": self._ndcg / users, "coverage": coverage}


class TopKMetrics:
    """Each user counts once. A wanted item that cannot be recommended is a miss."""

    def __init__(self, retriever: Retriever, k: int, include_seen: bool = False) -> None:
        self._retriever, self._k, self._include_seen, self.users = retriever, k, include_seen, 0
        self._model, self._popular = _Figures(retriever.catalogue, k), _Figures(retriever.catalogue, k)

    def add(self, users: np.ndarray, histories: Ragged, wanted: Ragged) -> None:
        excluded, wanted = histories.last(0) if self._include_seen else histories, wanted.distinct()
        self._model.add(self._retriever.recommend(users, histories, self._k, excluded)[0], wanted)
        self._popular.add(self._retriever.popular(self._k, excluded), wanted)
        self.users += len(users)

    def result(self) -> dict[str, float]:
        popular = {f"popular_{name}": value for name, value in self._popular.result(self.users).items()}
        return self._model.result(self.users) | popular

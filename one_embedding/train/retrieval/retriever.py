"""From users and their histories to the best items of a catalogue."""

import numpy as np

from ...core.grad_mode import no_grad
from ...data.events.sequences import with_start
from ...data.ragged import Ragged
from ...embedding.lookups import RowLookup
from ...ops.creation import from_numpy
from ..scorer import check_finite
from .catalogue import Catalogue
from .model import RetrievalModel
from .top_k import ExactSearch, Found, Search

_MOST_USERS, _PAIRS_AT_ONCE = 1024, 1 << 23
_BEFORE_THE_FIRST = -1


class Retriever:
    """Users and items are keys. An item that the catalogue lacks has no bearing on anything."""

    def __init__(self, model: RetrievalModel, rows: RowLookup, catalogue: Catalogue, history_length: int) -> None:
        self._model, self._rows, self.catalogue, self._length = model, rows, catalogue, history_length
        self.search: Search = ExactSearch(catalogue.vectors)
        self.users_at_once = min(max(_PAIRS_AT_ONCE // history_length**2, 1), _MOST_USERS)

    def _places(self, items: Ragged) -> Ragged:
        places = self.catalogue.places_of(items.values)
        return items.with_values(places).where(places >= 0)

    @no_grad()
    def queries(self, users: np.ndarray, histories: Ragged) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of those users of whom anything is known, and their queries."""
        inputs, described = self._places(histories), self._model.descriptions.get("users")
        known = np.flatnonzero(inputs.lengths if described is None else (inputs.lengths > 0) | described.has(users))
        if not len(known) or not len(self.catalogue):
            return known[:0], self.catalogue.vectors[:0]
        inputs = inputs.take(known)
        inputs = (inputs if described is None else with_start(inputs, _BEFORE_THE_FIRST)).last(self._length)
        vectors = self.catalogue.vectors[inputs.values]
        vectors[inputs.values == _BEFORE_THE_FIRST] = 0
        on_device = from_numpy(vectors).to(self._model.device)
        queries = self._model.queries(users[known], inputs, on_device, inputs.offsets[1:] - 1, self._rows).numpy()
        check_finite(queries)
        return known, queries

    def recommend(self, users: np.ndarray, histories: Ragged, k: int, excluded: Ragged) -> tuple[Found, np.ndarray]:
        """Return what was found, and which users got the popular items since nothing is known of them."""
        k, is_unknown = self._within_catalogue(k), np.ones(len(users), np.bool_)
        found, (known, queries) = Found.nothing(len(users), k), self.queries(users, histories)
        found.put(known, self.search.top(queries, k, self._places(excluded.take(known))))
        is_unknown[known] = False
        if len(unknown := np.flatnonzero(is_unknown)):
            found.put(unknown, self.popular(k, excluded.take(unknown)))
        return found, is_unknown

    def popular(self, k: int, excluded: Ragged) -> Found:
        """An item's score is its share of the events."""
        k, (order, shares, ranks) = self._within_catalogue(k), self.catalogue.popularity
        excluded = self._places(excluded)
        enough = ExactSearch(shares[: k + excluded.lengths.max(initial=0), None])
        found = enough.top(np.ones((len(excluded), 1), np.float32), k, excluded.with_values(ranks[excluded.values]))
        found.places[found.places >= 0] = order[found.places[found.places >= 0]]
        return found

    def similar(self, places: np.ndarray, k: int) -> Found:
        themselves = Ragged(np.arange(len(places) + 1), places)
        return self.search.top(self.catalogue.vectors[places], self._within_catalogue(k), themselves)

    def _within_catalogue(self, k: int) -> int:
        return max(min(k, len(self.catalogue)), 1)

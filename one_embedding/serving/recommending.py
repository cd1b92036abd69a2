"""One version of a retrieval model, ready to answer."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ..data.chunks import DataError
from ..data.ragged import Ragged
from ..train.retrieval.recommender import Recommender, check_k
from ..train.retrieval.top_k import Found
from ..train.stored_model import StoredModel
from .loaded import leaving_the_generator_alone
from .requests import keys_of

Source = Literal["model", "popular"]


class Recommendations(list[tuple[Any, float]]):
    """Items with their scores, the best first. `source` is "popular" if nothing was known of the user."""

    source: Source = "model"


@dataclass(frozen=True)
class Wish:
    """The arguments of `Model.recommend`."""

    user: Any = None
    history: Iterable[Any] | None = ()
    k: int = 10
    exclude: Iterable[Any] | None = ()
    include_seen: bool = False

    def __post_init__(self) -> None:
        check_k(self.k)
        if not isinstance(self.include_seen, bool | np.bool_):
            raise ValueError(f"include_seen must be true or false, but got {self.include_seen!r}.")


class Retrieved(NamedTuple):
    places: np.ndarray  # in the catalogue
    scores: np.ndarray
    source: Source
    user: np.ndarray  # its one key
    history: np.ndarray  # the keys of all its items


class LoadedRecommender:
    fields = ()  # as `LoadedModel` has them

    def __init__(self, stored: StoredModel, exact: bool) -> None:
        self.schema, self.version = stored.run.schema, stored.version
        with leaving_the_generator_alone():
            self._recommender = Recommender(stored, exact)
        self.catalogue, self.descriptions = self._recommender.catalogue, self._recommender.kept.descriptions

    def _keys(self, name: str, column: str, values: Any) -> np.ndarray:
        if values is None or (isinstance(values, list | tuple) and not values):
            return np.empty(0, np.int64)
        if isinstance(values, str | bytes | dict) or not isinstance(values, Iterable):
            raise DataError(f"{name} must be a list of items, not {type(values).__name__}.")
        values = list(values) if isinstance(values, set | frozenset) else values
        if isinstance(values, list | tuple) and any(isinstance(value, list | tuple | dict) for value in values):
            raise DataError(f"{name} has a list or a dict in the place of an id.")
        return keys_of(column, values, self.schema)

    def retrieve(self, wish: Wish) -> Retrieved:
        item, user = self.schema.bags[0], self._keys("user", self.schema.sparse[0], [wish.user])
        given, stored = self._keys("history", item, wish.history), self._recommender.kept.histories.of(user).values
        history = np.concatenate([stored[~np.isin(stored, given)], given]) if len(given) else stored
        excluded = np.concatenate(
            [self._keys("exclude", item, wish.exclude), history[:0] if wish.include_seen else history]
        )
        found, got_popular = self._recommender.recommend(user, Ragged.of_one(history), wish.k, Ragged.of_one(excluded))
        return Retrieved(*_of_one(found), "popular" if got_popular[0] else "model", user, history)

    def listed(self, places: np.ndarray, scores: np.ndarray, source: Source = "model") -> Recommendations:
        items = Recommendations(zip(self.catalogue.ids.take(places).to_pylist(), scores.tolist(), strict=True))
        items.source = source
        return items

    def recommend(self, wish: Wish) -> Recommendations:
        found = self.retrieve(wish)
        return self.listed(found.places, found.scores, found.source)

    def similar(self, item: Any, k: int = 10) -> Recommendations:
        check_k(k)
        places = self.catalogue.places_of(self._keys("item", self.schema.bags[0], [item]))
        if places[0] < 0:
            raise DataError(f"The item {item!r} is not in the model's catalogue.")
        return self.listed(*_of_one(self._recommender.similar(places, k)))


def _of_one(found: Found) -> tuple[np.ndarray, np.ndarray]:
    is_found = found.places[0] >= 0
    return found.places[0, is_found], found.scores[0, is_found]

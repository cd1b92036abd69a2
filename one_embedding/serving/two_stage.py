"""Both stages together: a click model ranks the items that a retrieval model has found."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ..data.chunks import DataError, folded
from ..data.frames import as_array
from .limits import MAX_LIST_LENGTH
from .loaded import Answer, LoadedModel
from .recommending import LoadedRecommender, Recommendations, Retrieved, Wish


def check_can_rank(retriever: LoadedRecommender, ranker: LoadedModel) -> None:
    item = retriever.schema.bags[0]
    if folded(item) not in map(folded, ranker.schema.sparse):
        raise ValueError(f"The --ranker has no id column {item!r}, so it cannot tell the items apart. Name them alike.")


def _columns(retriever: LoadedRecommender, ranker: LoadedModel, wish: Wish, found: Retrieved) -> dict[str, Any]:
    """Return all that the retrieval model knows of each candidate, and of the user, by the columns' folded names."""
    catalogue, descriptions = retriever.catalogue, retriever.descriptions
    user, item = retriever.schema.sparse[0], retriever.schema.bags[0]
    of_user = descriptions["users"].written(found.user) if "users" in descriptions else {}
    of_user[user] = as_array(user, [wish.user])
    for name, of_what in ranker.schema.histories.items():
        if folded(of_what) == folded(item):
            places = catalogue.places_of(found.history[-MAX_LIST_LENGTH:])
            ids = catalogue.ids.take(places[places >= 0])
            of_user[name] = pa.ListArray.from_arrays([0, len(ids)], ids)
    columns = {name: one.take(np.zeros(len(found.places), np.int64)) for name, one in of_user.items()}
    if "items" in descriptions:
        columns |= descriptions["items"].written(catalogue.keys[found.places])
    columns[item] = catalogue.ids.take(found.places)
    return {folded(name): column for name, column in columns.items()}


def recommend_and_rank(
    retriever: LoadedRecommender, ranker: LoadedModel, wish: Wish, context: Any, candidates: int
) -> tuple[Recommendations, Answer | None]:
    """`context` has the ranker's other columns, each with one value. A score is the prediction of its first label."""
    if not isinstance(context, Mapping):
        raise DataError("context must be an object, with one value for each of the ranker's other columns.")
    found = retriever.retrieve(dataclasses.replace(wish, k=max(wish.k, candidates)))
    if not len(found.places):
        return retriever.listed(found.places, found.scores, found.source), None
    columns = _columns(retriever, ranker, wish, found)
    for name, value in context.items():
        if folded(name) == folded(retriever.schema.bags[0]):
            raise DataError(f"context cannot have {name!r}, since those are the items that are ranked.")
        columns[folded(name)] = as_array(name, [value]) if isinstance(value, list) else value
    given = [name for name in ranker.schema.inputs if {folded(name), folded(name).partition(".")[0]} & columns.keys()]
    if lacking := [name for name in ranker.schema.inputs if name not in given]:
        raise DataError(f"The ranker also needs {', '.join(lacking)}. Send them in `context`.")
    answer = ranker.answer(columns, is_limited=True)
    scores = answer.predictions.reshape(len(found.places), -1)[:, 0]
    best = np.argsort(-scores, kind="stable")[: wish.k]
    return retriever.listed(found.places[best], scores[best], found.source), answer

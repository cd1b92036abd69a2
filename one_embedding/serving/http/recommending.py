"""The bodies of `/recommend` and `/similar`, and their replies."""

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

from ...data.chunks import DataError
from .. import limits
from ..loaded import Answer, LoadedModel
from ..recommending import LoadedRecommender, Recommendations, Wish
from ..two_stage import recommend_and_rank

_WISH = [field.name for field in dataclasses.fields(Wish)]


class Outcome(NamedTuple):
    reply: dict[str, Any]
    ranked: Answer | None = None


def _checked(body: Any, names: Collection[str]) -> dict[str, Any]:
    if not isinstance(body, dict):
        raise DataError(f"The body must be an object, which may have {', '.join(names)}.")
    if unknown := [name for name in body if name not in names]:
        raise DataError(f"The body has {unknown[0]!r}, but may have only {', '.join(names)}.")
    limits.check_nesting(body)
    for name, value in body.items():
        if isinstance(value, list):
            limits.check_list_length(name, len(value))
    return {name: value for name, value in body.items() if value is not None}


def _reply(model: LoadedRecommender, items: Recommendations) -> dict[str, Any]:
    return {"items": [item for item, _ in items], "scores": [score for _, score in items], "version": model.version}


def recommend(model: LoadedRecommender, ranker: LoadedModel | None, candidates: int, body: Any) -> Outcome:
    if ranker is None:
        items = model.recommend(Wish(**_checked(body, _WISH)))
        return Outcome({**_reply(model, items), "source": items.source})
    body = _checked(body, [*_WISH, "context"])
    context = body.pop("context", {})
    items, answer = recommend_and_rank(model, ranker, Wish(**body), context, candidates)
    return Outcome({**_reply(model, items), "source": items.source, "ranker_version": ranker.version}, answer)


def similar(model: LoadedRecommender, body: Any) -> dict[str, Any]:
    if "item" not in (body := _checked(body, ["item", "k"])):
        raise DataError("The body must have an item.")
    return _reply(model, model.similar(**body))

"""The commands `recommend` and `similar`, and `eval` for a model that recommends."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..._io.progress import Progress
from ...data.chunks import Chunk, DataError
from ...data.events.files import DistinctIds, EventFiles, Events, Ids
from ...data.events.histories import Histories, group_by_user
from ...data.output import PREDICTION_FORMATS, check_not_an_input, write_tables
from ...data.ragged import places_in
from ...data.sources import Data, find_inputs, listed, open_sources
from ...data.values import keys
from ..figures import with_warnings
from ..run import Run
from ..stored_model import StoredModel
from .metrics import TopKMetrics
from .plan import RetrievalPlan
from .recommender import Recommender, check_k

_DEFAULT_K = 10


@dataclass(frozen=True)
class Asking:
    """What `recommend` and `eval` are both given."""

    events: Data = ()
    k: int | None = None
    include_seen: bool = False
    exact: bool = False
    reading: Mapping[str, Any] = field(default_factory=dict)  # only the options that were given

    def __post_init__(self) -> None:
        check_k(self.count)

    @property
    def count(self) -> int:
        return _DEFAULT_K if self.k is None else self.k

    def open(self, data: Data, run: Run, needs_time: bool) -> EventFiles:
        schema = run.schema.with_reading(self.reading)
        return EventFiles(open_sources(find_inputs(data), schema.form), schema, run.roles.time, needs_time)


def _histories(asking: Asking, run: Run, progress: Progress) -> tuple[Histories, Ids, list[str]]:
    """Return those in --events, their users in the order in which they come, and warnings."""
    run.check_recommends()
    if not asking.events:
        raise ValueError("Name the files that hold the users' histories, with --events.")
    files, users = asking.open(asking.events, run, needs_time=True), DistinctIds()

    def events() -> Iterator[Events]:
        for batch in files.read():
            users.add(batch.users)
            progress.advance(len(batch.times))
            yield batch

    progress.start("reading events", files.rows)
    return group_by_user(events()), users.result(), files.warnings()


def recommend(folder: Path, asking: Asking, out: Path, progress: Progress) -> dict[str, Any]:
    check_not_an_input(out, find_inputs(asking.events) if asking.events else [])
    stored = StoredModel.open(folder, progress)
    histories, users, warnings = _histories(asking, stored.run, progress)
    recommender, counts = Recommender(stored, asking.exact), {"users": len(users.keys), "rows": 0, "popular_users": 0}

    def tables() -> Iterator[Any]:
        for start in range(0, len(users.keys), recommender.users_at_once):
            batch = users.keys[start : start + recommender.users_at_once]
            items = histories.of(batch)
            excluded = items.last(0) if asking.include_seen else items
            found, got_popular = recommender.recommend(batch, items, asking.count, excluded)
            places, scores = found.lists()
            counts["rows"] += len(scores)
            counts["popular_users"] += int(got_popular.sum())
            columns = {"user": users.written.take(start + places.owners), "rank": places.positions + 1}
            yield pa.table({**columns, "item": recommender.catalogue.ids.take(places.values), "score": scores})
            progress.advance(len(batch))

    progress.start("recommending", len(users.keys))
    warnings += write_tables(out, PREDICTION_FORMATS, tables())
    if counts["popular_users"]:
        warnings.append(
            f"{counts['popular_users']:,} user(s) have no item that the model knows, and got the popular ones."
        )
    return with_warnings({**counts, "out": str(out)}, warnings, progress)


def _measure(
    recommender: Recommender, asking: Asking, histories: Histories, users: np.ndarray, test: EventFiles,
    progress: Progress,
) -> dict[str, Any]:  # fmt: skip
    """Score those of the `users` who are in the test."""
    wanted, metrics = group_by_user(test.read()), TopKMetrics(recommender, asking.count, asking.include_seen)
    users = users[places_in(wanted.users, users) >= 0]
    if not len(users):
        raise DataError(f"No user in {listed(test.sources)} has earlier events, to predict them from.")
    progress.start("evaluating", len(users))
    repeats = 0
    for start in range(0, len(users), recommender.users_at_once):
        batch = users[start : start + recommender.users_at_once]
        items, next_items = histories.of(batch), wanted.of(batch)
        metrics.add(batch, items, next_items)
        repeats += int(next_items.are_in(items).sum())
        progress.advance(len(batch))
    results = {**metrics.result(), "k": asking.count, "rows": test.rows, "users": len(users)}
    warnings = test.warnings()
    if left_out := len(wanted.users) - len(users):
        warnings.append(f"{left_out:,} user(s) have no earlier events, and are left out.")
    if repeats > test.rows / 10 and not asking.include_seen:
        warnings.append(
            f"{repeats / test.rows:.0%} of these items are in their users' histories, and so count as misses. If users "
            "return to items, pass --include-seen."
        )
    return with_warnings({**results, "users_without_history": left_out}, warnings, progress)


def evaluate(folder: Path, data: Data, asking: Asking, progress: Progress) -> dict[str, Any]:
    stored = StoredModel.open(folder, progress)
    test = asking.open(data, stored.run, needs_time=False)
    histories, users, warnings = _histories(asking, stored.run, progress)
    progress.warn(warnings)
    if len(test.sources) > 1:  # a second file after --events counts as one of these
        progress.note(f"The events to predict are those of {listed(test.sources)}.")
    return _measure(Recommender(stored, asking.exact), asking, histories, users.keys, test, progress)


def evaluate_plan(folder: Path, plan: RetrievalPlan, progress: Progress) -> dict[str, Any]:
    """Score `train --eval`, with the events of training and of validation as the histories."""
    assert plan.test is not None
    recommender = Recommender(StoredModel.open(folder, progress), exact=False)
    return _measure(recommender, Asking(), plan.histories, plan.histories.users, plan.test, progress)


def similar(folder: Path, items: Sequence[str], k: int, progress: Progress) -> dict[str, Any]:
    recommender = Recommender(StoredModel.open(folder, progress), exact=True)  # quicker than making an index
    schema, catalogue = recommender.run.schema, recommender.catalogue
    chunk = Chunk(pa.table({schema.bags[0]: items}), lambda row: f"Item {row + 1}")
    places = catalogue.places_of(keys(chunk, schema.bags[0], schema.bags[0], schema.rules))
    chunk.refuse(schema.bags[0], places < 0, f"which is not in the catalogue of {folder}")
    answers = {}
    for item, own_places, scores in zip(items, *recommender.similar(places, k), strict=True):
        is_found = own_places >= 0
        answers[item] = {
            "items": catalogue.ids.take(own_places[is_found]).to_pylist(),
            "scores": scores[is_found].tolist(),
        }
    return {"similar": answers}

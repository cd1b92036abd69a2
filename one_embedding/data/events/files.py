"""Reading files of events."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...embedding.keys import missing_key
from ...store.index import KeyIndex
from .. import values
from ..chunks import Chunk, DataError, Source, folded
from ..columns import plain
from ..kept import in_common_types
from ..schema import Schema
from ..sources import find_column, first_warnings, listed


class Ids(NamedTuple):
    keys: np.ndarray
    written: Any  # an Arrow array, of integers or of text


class Events(NamedTuple):
    users: Ids
    items: Ids
    times: np.ndarray  # float64. Zeros, where the rows' order is all there is


def event_schema(source: Source, user: str, item: str) -> Schema:
    """A retrieval model's rows have a user, and a bag of items that it learns to predict."""
    user, item = find_column(source, user), find_column(source, item)
    if user == item:
        raise DataError(f"The column {user!r} was given two roles. Name it once.")
    columns = [name for name in source.names if name not in source.partitions]
    return Schema(
        {item: None}, [], [user], [item], [], [], file_columns=columns, rules=source.form.rules,
        reading=source.form.reading,
    )  # fmt: skip


def read_ids(chunk: Chunk, spelled: str, name: str, rules: int) -> Ids:
    keys, column = values.keys(chunk, spelled, name, rules), plain(chunk.columns[spelled])
    chunk.refuse(spelled, keys == missing_key(name), "but every row needs one. Remove the rows that have none")
    try:
        return Ids(keys, column if pa.types.is_integer(column.type) else column.cast(pa.large_string()))
    except pa.ArrowInvalid:
        raise DataError(f"{chunk.place(0)} or a later one: {spelled} holds bytes that are not text.") from None


def _read_times(chunk: Chunk, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return numbers that order the rows, and which of them were dates."""
    dates, others = values.dates_and_numbers(chunk, name, "a number, or ISO text as in 2024-03-04 18:30")
    order = np.where(dates.valid, dates.seconds + dates.nanoseconds / 1e9, others)
    chunk.refuse(name, np.isnan(order), "but every event needs a time")
    return order, dates.valid


class EventFiles:
    def __init__(self, sources: Sequence[Source], schema: Schema, time: str | None, needs_time: bool = True) -> None:
        """Without `needs_time`, files that lack the column are in the order of their rows."""
        counted = [(source, count) for source in sources if (count := source.count_rows())]
        if not counted:
            raise DataError(f"{listed(sources)} has no rows.")
        self.sources, self.rows = [source for source, _ in counted], sum(count for _, count in counted)
        if time and not needs_time and not all(folded(time) in map(folded, one.names) for one in self.sources):
            time = None
        self._names, self._rules = [*schema.sparse, *schema.bags, *filter(None, [time])], schema.rules
        self._spellings = [[find_column(source, name) for name in self._names] for source in self.sources]

    def warnings(self) -> list[str]:
        return first_warnings(self.sources)

    def read(self) -> Iterator[Events]:
        has_dates = None
        for source, spelled in zip(self.sources, self._spellings, strict=True):
            for piece in source.pieces(spelled):
                chunk, order = piece.parse(), np.zeros(piece.rows)
                if len(spelled) > 2 and piece.rows:
                    order, is_date = _read_times(chunk, spelled[2])
                    has_dates = is_date[0] if has_dates is None else has_dates
                    problem = f"but earlier rows have {'dates' if has_dates else 'numbers'}. Write all times alike"
                    chunk.refuse(spelled[2], is_date != has_dates, problem)
                users, items = (read_ids(chunk, spelled[role], self._names[role], self._rules) for role in (0, 1))
                yield Events(users, items, order)


class DistinctIds:
    """Gathers each id once, as it is first written, in the order in which they come."""

    def __init__(self) -> None:
        self._seen, self._parts = KeyIndex(), list[Any]()

    def add(self, ids: Ids) -> None:
        firsts = np.sort(np.unique(ids.keys, return_index=True)[1])
        firsts = firsts[self._seen.find(ids.keys[firsts]) < 0]
        if len(firsts):
            self._seen.assign(ids.keys[firsts], np.zeros(len(firsts), np.int64))
            self._parts.append(pa.table({"key": ids.keys[firsts], "id": ids.written.take(firsts)}))

    def result(self) -> Ids:
        """Integers stay integers, unless some file has text."""
        table = in_common_types(self._parts)
        return Ids(table["key"].to_numpy(), plain(table["id"]))

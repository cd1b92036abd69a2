"""The columns that `--users` and `--items` add by id."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ...embedding.keys import missing_key
from .. import values
from ..chunks import Chunk, DataError, Source, folded
from ..columns import plain
from ..examples import Examples, convert, find_columns
from ..inference import infer_schema
from ..kept import in_common_types
from ..ragged import Ragged, first_of_each, places_in
from ..roles import Roles
from ..sample import Sample
from ..schema import Schema
from ..sources import find_column, has_column, listed
from .files import Ids, read_ids

COLUMNS = {
    "key": pa.int64(),
    "values": pa.large_list(pa.int64()),
    "scales": pa.large_list(pa.float32()),
    "numbers": pa.large_list(pa.float32()),
}
_WRITTEN = "written."  # before the name of each column that is kept as its file has it, for a ranker to read


def infer_description(sources: Sequence[Source], id_name: str, roles: Roles) -> tuple[Schema, list[str]]:
    """Return a schema whose one label is the id, and warnings. `roles` may also name columns of other files."""
    source, reading = sources[0], sources[0].form.reading
    given = {"dense": roles.dense, "sparse": roles.sparse, "multi": roles.multi, "ignore": roles.ignore}
    named = {role: [name for name in names if has_column(source, name)] for role, names in given.items()}
    taken = {folded(name) for names in (*named.values(), [id_name]) for name in names}
    others = [name for name in source.names if folded(name) not in taken]
    if others and not source.declared_types:
        sample = Sample(sources, others, reading.list_separator)
        for name in filter(sample.has_separator, others):
            named["dense" if sample.holds_float_lists(name) else "multi"].append(name)
    own = Roles([find_column(source, id_name)], dense_transform=roles.dense_transform, **named)  # type: ignore[arg-type]
    schema, _, warnings = infer_schema(
        sources, own, reading, lambda chunk, _: [np.zeros(len(chunk.columns))], needs_ids=False
    )
    return dataclasses.replace(schema, labels={id_name: None}), warnings


def _converted(examples: Examples, schema: Schema) -> dict[str, Any]:
    """All of a row's ids become one weighted bag, in which a missing one has no part."""
    rows, is_there = len(examples), examples.ids != np.array([missing_key(name) for name in schema.ids], np.int64)
    ids = Ragged.of_lengths(is_there.sum(1), examples.ids[is_there])
    bags = Ragged.of_lengths(examples.bags.lengths.sum(1), examples.bags.keys)
    scales = ids.with_values(np.ones(len(ids.values), np.float32)).followed_by(bags.with_values(examples.bags.scales))
    numbers = Ragged(np.arange(rows + 1) * examples.dense.shape[1], examples.dense.reshape(-1))
    return {"values": ids.followed_by(bags).to_arrow(), "scales": scales.to_arrow(), "numbers": numbers.to_arrow()}


def _written(chunk: Chunk, schema: Schema, name: str, spelled: str) -> Any:
    is_number = name in schema.dense and name not in schema.vectors  # as text, it may have a decimal comma
    return values.numbers(chunk, spelled) if is_number else plain(chunk.columns[spelled])


def _tables(sources: Sequence[Source], schema: Schema) -> Iterator[Any]:
    [id_name] = schema.labels
    for source in sources:
        spelling = find_columns(source, schema, training=True)
        for piece in source.pieces(list(spelling.values())):
            chunk = piece.parse()
            ids = read_ids(chunk, spelling[id_name], id_name, schema.rules)
            columns = {_WRITTEN + name: _written(chunk, schema, name, spelling[name]) for name in schema.inputs}
            converted = _converted(convert(chunk, schema, spelling, read_targets=None), schema)
            yield pa.table({"key": ids.keys, "id": ids.written, **converted, **columns})


@dataclass(frozen=True)
class Descriptions:
    table: Any  # in order of key

    @classmethod
    def read(cls, sources: Sequence[Source], schema: Schema) -> "Descriptions":
        if not (tables := [table for table in _tables(sources, schema) if len(table)]):
            raise DataError(f"{listed(sources)} has no rows.")
        table = in_common_types(tables)
        firsts = first_of_each(table["key"].to_numpy())
        if len(firsts) < len(table):
            repeated = table["id"][int(np.setdiff1d(np.arange(len(table)), firsts)[0])].as_py()
            raise DataError(f"{listed(sources)} has several rows for {repeated!r}. Keep one for each id.")
        return cls(table.take(firsts).combine_chunks())

    def over(self, older: "Descriptions") -> "Descriptions":
        """Add the older rows of the ids that have none here."""
        table = in_common_types([self.table, older.table])
        return Descriptions(table.take(first_of_each(table["key"].to_numpy())).combine_chunks())

    def only(self, keys: np.ndarray) -> "Descriptions":
        return Descriptions(self.table.filter(np.isin(self.keys, keys)).combine_chunks())

    @cached_property
    def keys(self) -> np.ndarray:
        return plain(self.table["key"]).to_numpy()

    @property
    def ids(self) -> Ids:
        return Ids(self.keys, plain(self.table["id"]))

    @cached_property
    def _lists(self) -> list[Ragged]:
        return [Ragged.of_arrow(plain(self.table[name])) for name in ("values", "scales", "numbers")]

    def has(self, keys: np.ndarray) -> np.ndarray:
        return places_in(self.keys, keys) >= 0

    def of(self, keys: np.ndarray, width: int) -> tuple[Ragged, np.ndarray, np.ndarray]:
        """Return each id's values, their scales, and its `width` numbers. An unknown id has no values, and zeros."""
        places, numbers = places_in(self.keys, keys), np.zeros((len(keys), width), np.float32)
        bags, scales, own_numbers = (lists.take(places) for lists in self._lists)
        numbers[places >= 0] = own_numbers.values.reshape(np.count_nonzero(places >= 0), width)
        return bags, scales.values, numbers

    def written(self, keys: np.ndarray) -> dict[str, Any]:
        """Return these ids' columns as their file had them. An unknown id has nulls."""
        places = places_in(self.keys, keys)
        names = [name for name in self.table.column_names if name.startswith(_WRITTEN)]
        rows = self.table.select(names).take(pa.array(places, mask=places < 0))
        return {name.removeprefix(_WRITTEN): plain(rows[name]) for name in names}

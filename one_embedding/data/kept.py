"""Raw columns that are kept, as `--keep` does, each in one type that holds its values in all files."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from .chunks import DataError, Source
from .columns import plain
from .sources import find_column, find_struct


def _common_type(name: str, types: list[Any]) -> Any:
    types = [kind for kind in dict.fromkeys(types) if not pa.types.is_null(kind)] or [pa.null()]
    if len(types) == 1:
        return types[0]
    could_round = any(map(pa.types.is_floating, types)) and not all(map(pa.types.is_floating, types))
    if not could_round and pa.uint64() not in types:
        with contextlib.suppress(pa.ArrowException):
            schemas = [pa.schema({name: kind}) for kind in types]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    if any(map(pa.types.is_nested, types)):
        raise DataError(f"Cannot keep {name!r}: it holds both {types[0]} and {types[1]}. Write the files alike.")
    return pa.large_string()


def in_common_types(tables: Sequence[Any]) -> Any:
    """Join tables that have the same columns."""
    names = tables[0].column_names
    schema = pa.schema({name: _common_type(name, [table[name].type for table in tables]) for name in names})
    return pa.concat_tables(table.select(names).cast(schema) for table in tables)


class KeptColumns:
    def __init__(self, sources: Sequence[Source], names: Sequence[str], can_look_ahead: bool) -> None:
        """If the sources cannot be read twice, their first rows decide the types."""
        self._names, self._schema = list(dict.fromkeys(names)), None
        spellings = [list(self.spelling_in(source).values()) for source in sources]
        if names and can_look_ahead:
            types = [
                piece.parse().columns.select(own).schema.types
                for source, own in zip(sources, spellings, strict=True)
                for piece in itertools.islice(source.pieces(own), None if source.is_schemaless else 1)
            ]
            by_column = zip(self._names, zip(*types, strict=True), strict=True)
            self._schema = pa.schema({name: _common_type(name, list(own)) for name, own in by_column})

    def spelling_in(self, source: Source) -> dict[str, str]:
        return {name: find_struct(source, name) or find_column(source, name) for name in self._names}

    def in_common_types(self, table: Any) -> Any:
        if self._schema is None:
            self._schema = pa.schema(
                {own.name: own.type if own.type != pa.null() else pa.string() for own in table.schema}
            )
        columns = {}
        for field, column in zip(self._schema, table.columns, strict=True):
            try:
                columns[field.name] = column if column.type == field.type else plain(column).cast(field.type)
            except pa.ArrowException as error:
                raise DataError(f"--keep cannot copy {field.name!r} as {field.type}: {error}.") from error
        return pa.table(columns)

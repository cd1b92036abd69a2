"""The first rows of the training data, from which the columns' roles are decided."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import lists, times, values
from .chunks import Chunk, DataError, Source
from .columns import is_list, is_text, matches, plain
from .sources import find_column, listed

SAMPLE_ROWS = 65536
_SAMPLE_BYTES = 256 << 20
_LIST_ROWS = 4096  # lists can be long, so fewer of them are looked at
_WITH_COMMA = r"^\s*[-+]?[\d.]*\d(,\d+)*\s*$"
_PADDING = "(\\s|\u00a0|\u202f|[$%']|€|£|¥)"
_DECORATED_FRACTION = rf"^[-+]?{_PADDING}*[-+]?\d*(({_PADDING}|,)\d{{3}})*[.,]\d+{_PADDING}*$"


class Sample:
    """The same first rows, however the format cuts them into files and chunks."""

    def __init__(self, sources: Sequence[Source], columns: list[str], list_separator: str) -> None:
        self.chunks: list[Chunk] = []
        self.list_separator, rows, size = list_separator, 0, 0
        for source in sources:
            spellings = [find_column(source, name) for name in columns]
            for piece in source.pieces(spellings):
                chunk = piece.parse()
                table = chunk.columns.select(spellings).rename_columns(columns)[: SAMPLE_ROWS - rows]
                self.chunks.append(dataclasses.replace(chunk, columns=table))
                rows, size = rows + len(table), size + table.nbytes
                if rows == SAMPLE_ROWS or size > _SAMPLE_BYTES:
                    return
        if not self.chunks:
            raise DataError(f"{listed(sources)} has no rows.")

    def first_chunks(self, rows: int = _LIST_ROWS) -> list[Chunk]:
        starts = np.cumsum([0, *(len(chunk.columns) for chunk in self.chunks)])
        pairs = zip(self.chunks, starts, strict=False)
        return [dataclasses.replace(one, columns=one.columns[: rows - start]) for one, start in pairs if start < rows]

    def types(self, name: str) -> list[Any]:
        """Return the chunks' columns, for their types. Those that have no type of their own are left out."""
        return [chunk.columns[name] for chunk in self.chunks if chunk.columns[name].type != pa.null()]

    def texts(self, name: str) -> Any:
        """Return the values that the files hold as text, apart from empty ones."""
        parts = [plain(column).cast(pa.large_binary()) for column in self.types(name) if is_text(column)]
        texts = pa.chunked_array(parts, pa.large_binary())
        return texts.filter(pc.greater(pc.binary_length(texts), 0))

    def numbers(self, name: str) -> np.ndarray:
        return np.concatenate([values.numbers(chunk, name) for chunk in self.chunks])

    def numbers_if_any(self, name: str) -> np.ndarray | None:
        """Return the finite values of a column that holds only numbers."""
        try:
            values.parse_numbers(self.chunks[0].columns[name][:64], self.chunks[0].decimal_comma)  # a quick way out
            numbers = np.concatenate([values.parse_numbers(c.columns[name], c.decimal_comma) for c in self.chunks])
        except (ValueError, NotImplementedError):
            return None
        return numbers[np.isfinite(numbers)]

    def has_fractions(self, name: str) -> bool:
        if (numbers := self.numbers_if_any(name)) is None:
            self._refuse_spoilt_numbers(name)
        return numbers is not None and bool((numbers % 1 != 0).any())

    def _refuse_spoilt_numbers(self, name: str) -> None:
        """Numbers with commas or units, or with a few stray words among them, would silently become ids."""
        texts = self.texts(name)
        if not matches(texts, "[.,]").any():
            return
        texts = texts.filter(~matches(texts, values.MISSING_NUMBER))
        if matches(texts, _WITH_COMMA).all() and len(with_commas := texts.filter(matches(texts, ","))):
            if self.chunks[0].decimal_comma:
                self.numbers(name)
            raise DataError(
                f"The column {name!r} holds {with_commas[0].as_py().decode()!r}, and that comma may mean several "
                "things. For 1,5 pass --decimal-comma, and remove commas between thousands. Name the column with "
                "--sparse if it holds ids, or with --multi and --list-separator if it holds lists."
            )
        if matches(texts, _DECORATED_FRACTION).sum() > len(texts) / 2:
            for chunk in self.chunks:
                values.numbers(chunk, name, "a plain number, like most of its column. If it holds ids, pass --sparse")

    def holds_lists(self, name: str) -> bool:
        """Say whether its type is a list, or its text is always in brackets."""
        if any(map(is_list, self.types(name))):
            return True
        texts = self.texts(name)
        if not pc.any(pc.starts_with(texts, "["), min_count=0).as_py():
            return False
        return bool((matches(texts, lists.BRACKETED) | matches(texts, lists.NO_ENTRIES)).all())

    def has_separator(self, name: str) -> bool:
        return pc.any(pc.match_substring(self.texts(name), self.list_separator), min_count=0).as_py()

    def entries(self, name: str) -> list[lists.Entries]:
        """Return the first lists, or all of them if those are empty."""
        first = [lists.entries(chunk, name, self.list_separator) for chunk in self.first_chunks()]
        if any(len(entries.rows) for entries in first):
            return first
        return [lists.entries(chunk, name, self.list_separator) for chunk in self.chunks]

    def list_lengths(self, name: str) -> np.ndarray:
        """Return the lengths of the lists that are not empty."""
        lengths = np.concatenate([entries.lengths for entries in self.entries(name)])
        return lengths[lengths > 0]

    def holds_float_lists(self, name: str) -> bool:
        columns = [plain(entries.chunk.columns[name]) for entries in self.entries(name)]
        if any(pa.types.is_floating(column.type) or pa.types.is_decimal(column.type) for column in columns):
            return True
        try:
            for column in columns:
                values.parse_numbers(column)
        except (ValueError, NotImplementedError):
            return False
        return any(is_text(column) and matches(column, r"\.").any() for column in columns)

    def vectors(self, name: str, length: int) -> np.ndarray:
        parts = [values.vectors(chunk, name, length, self.list_separator) for chunk in self.first_chunks()]
        return np.concatenate(parts)

    def instants(self, name: str) -> times.Instants:
        """Return those that are not missing."""
        parts = zip(*(values.instants(chunk, name) for chunk in self.chunks), strict=True)
        whole = times.Instants(*map(np.concatenate, parts))
        return times.Instants(*(part[whole.valid] for part in whole))

    def time_zone(self, name: str) -> str | None:
        named = (getattr(column.type, "tz", None) for column in self.types(name))
        return next(filter(None, named), None) or times.zone_of(self.instants(name).offsets)

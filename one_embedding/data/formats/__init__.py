"""The registry of data formats. Each is a `Source` class that can also tell its own files."""

from typing import Protocol

from ..chunks import Form, Source
from .delimited import DelimitedSource
from .foreign import refuse_foreign_file, refuse_foreign_text
from .json_lines import JsonLinesSource
from .lines import File, first_block
from .parquet import ParquetSource
from .sparse_text import SparseTextSource


class TextFormat(Protocol):
    endings: frozenset[str]

    def recognises(self, first_line: str) -> bool: ...

    def __call__(self, path: File, form: Form) -> Source: ...


TEXT_FORMATS: list[TextFormat] = [JsonLinesSource, SparseTextSource]  # any other text is delimited


def open_format(path: File, form: Form) -> Source:
    """Go by a file's first bytes, then by its name, and then, unless a separator was named, by its first line."""
    if ParquetSource.recognises(path):
        return ParquetSource(path, form)
    refuse_foreign_file(path)
    endings = [ending.lower() for ending in path.suffixes]
    kinds = [kind for kind in TEXT_FORMATS if not kind.endings.isdisjoint(endings)]
    if not kinds and form.reading.separator is None:
        first_line = next(first_block(path, form.reading.encoding).lines())
        refuse_foreign_text(path, first_line)
        kinds = [kind for kind in TEXT_FORMATS if kind.recognises(first_line)]
    return kinds[0](path, form) if kinds else DelimitedSource(path, form)

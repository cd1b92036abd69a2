"""The registry of data formats. Each is a `Source` class that can also tell its own files."""

from pathlib import Path
from typing import Protocol

from ..chunks import Form, Source
from .delimited import DelimitedSource
from .parquet import ParquetSource
from .sparse_text import SparseTextSource


class Format(Protocol):
    def recognises(self, path: Path) -> bool: ...

    def __call__(self, path: Path, form: Form) -> Source: ...


FORMATS: list[Format] = [ParquetSource, SparseTextSource, DelimitedSource]  # the first that recognises a file reads it

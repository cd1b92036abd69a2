"""Several files, read as one run of rows."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from .chunks import Piece
from .examples import Examples, TargetReader, convert, find_columns
from .schema import Schema
from .sources import find_column, open_source
from .watching import WatchedSource

T = TypeVar("T")
_PARSERS = 2


class Dataset:
    def __init__(
        self, sources: Sequence[WatchedSource], schema: Schema, read_targets: TargetReader | None,
        training: bool = False, keep: Sequence[str] = (),
    ) -> None:  # fmt: skip
        """Without `read_targets`, the files need no labels. `keep` names raw columns to pass along."""
        self.sources, self._schema, self._read_targets = sources, schema, read_targets
        self._spellings = [find_columns(source, schema, training, read_targets is not None) for source in sources]
        self._kept = [{name: find_column(source, name) for name in keep} for source in sources]
        self._counts = [source.count_rows() for source in sources]
        self.rows = sum(self._counts)
        if not self.rows:
            raise ValueError(f"{', '.join(str(source.path) for source in sources)} has no rows.")

    @classmethod
    def open(
        cls, files: Sequence[Path], schema: Schema, read_targets: TargetReader | None, training: bool = False,
        keep: Sequence[str] = (),
    ) -> "Dataset":  # fmt: skip
        """Open files whose columns are known from a run."""
        return cls([open_source(path, schema.form) for path in files], schema, read_targets, training, keep)

    def lacking(self, column: str) -> list[Path]:
        """Return the files that do not have an optional column."""
        return [source.path for source, own in zip(self.sources, self._spellings, strict=True) if column not in own]

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[Examples]:
        """Yield these rows in order. Text before them is not parsed."""
        kept_types = None
        for examples in _in_parallel(self._jobs(start, self.rows if stop is None else stop)):
            if examples.kept is not None:
                kept_types = kept_types or examples.kept.schema
                examples = dataclasses.replace(examples, kept=examples.kept.cast(kept_types))
            yield examples

    def _jobs(self, start: int, stop: int) -> Iterator[Callable[[], Examples]]:
        at = 0
        for source, spelling, kept, count in zip(self.sources, self._spellings, self._kept, self._counts, strict=True):
            end = at + count
            numeric = {spelling[name] for name in self._schema.dense if name != self._schema.group} - {*kept.values()}
            columns = list(dict.fromkeys([*spelling.values(), *kept.values()]))
            for piece in source.pieces(columns, numeric) if start < end and at < stop else ():
                if at + piece.rows > start:
                    yield partial(self._convert, piece, spelling, kept, slice(max(start - at, 0), stop - at))
                at += piece.rows
                if at >= stop:
                    return
            at = end

    def _convert(self, piece: Piece, spelling: dict[str, str], kept: dict[str, str], rows: slice) -> Examples:
        chunk = piece.parse()
        examples = convert(chunk, self._schema, spelling, self._read_targets)
        if kept:
            copied = pa.table({name: chunk.columns[own] for name, own in kept.items()})
            examples = dataclasses.replace(examples, kept=copied)
        return examples[rows] if rows.start or rows.stop < piece.rows else examples


def _in_parallel(jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
    with ThreadPoolExecutor(_PARSERS, thread_name_prefix="one-embedding-parser") as pool:
        running: deque[Future[T]] = deque()
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > _PARSERS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

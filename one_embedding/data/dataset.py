"""Several files, read as one run of rows."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ..transport.group import ALONE, Group
from .batches import in_parallel
from .chunks import DataError, Piece, Source
from .division import Division, Parsed, exchanged
from .examples import Examples, TargetReader, convert, find_columns, numeric_columns
from .kept import KeptColumns
from .schema import Schema
from .sources import Input, first_warnings, listed, open_sources
from .spool import Spool


class Dataset:
    def __init__(
        self, sources: Sequence[Source], schema: Schema, read_targets: TargetReader | None, training: bool = False,
        keep: Sequence[str] = (),
    ) -> None:  # fmt: skip
        """Without `read_targets`, the files need no labels. `keep` names raw columns to pass along."""
        self._schema, self._read_targets = schema, read_targets
        counts = in_parallel(source.count_rows for source in sources)
        counted = [(source, count) for source, count in zip(sources, counts, strict=True) if count != 0]
        if not counted:
            raise DataError(f"{listed(sources)} has no rows.")
        self.sources, self._counts = [source for source, _ in counted], [count for _, count in counted]
        self._spellings = [find_columns(source, schema, training, read_targets is not None) for source in self.sources]
        self._kept = KeptColumns(self.sources, keep, can_look_ahead=None not in self._counts)
        self.rows = sum(count or 0 for count in self._counts)  # standard input is not counted

    @classmethod
    def open(
        cls, inputs: Sequence[Input], schema: Schema, read_targets: TargetReader | None, training: bool = False
    ) -> "Dataset":
        """Open files whose columns are known from a run."""
        return cls(open_sources(inputs, schema.form), schema, read_targets, training)

    def row_counts(self) -> list[tuple[str, int]]:
        """Return each file's path and rows."""
        return [(str(source.path), count or 0) for source, count in zip(self.sources, self._counts, strict=True)]

    def lacking(self, column: str) -> list[object]:
        """Return the files that do not have an optional column."""
        return [source.path for source, own in zip(self.sources, self._spellings, strict=True) if column not in own]

    def warnings(self) -> list[str]:
        return first_warnings(self.sources)

    def read(
        self, start: int = 0, stop: int = sys.maxsize, group: Group = ALONE, spool: Spool | None = None
    ) -> Iterator[Examples]:
        """Yield these rows in order. Those before them are not parsed. A group's ranks must read in step."""
        stop = stop if None in self._counts else min(stop, self.rows)
        parts = in_parallel(self._jobs(start, stop, Division(start, stop, group)))
        if spool is not None:
            parts = spool.through(parts, self.sources)
        for examples in exchanged(parts, start, stop, group):
            if examples.kept is not None:
                examples = dataclasses.replace(examples, kept=self._kept.in_common_types(examples.kept))
            yield examples

    def _jobs(self, start: int, stop: int, division: Division) -> Iterator[Callable[[], Parsed]]:
        at, schema = 0, self._schema
        for source, spelling, count in zip(self.sources, self._spellings, self._counts, strict=True):
            if at >= stop:
                return
            if count is not None and not division.may_need(at, count):
                at += count
                continue
            kept = self._kept.spelling_in(source)
            numeric = numeric_columns(schema, spelling)
            columns = list(dict.fromkeys([*spelling.values(), *kept.values()]))

            def is_wanted(first: int, rows: int, rows_before: int = at) -> bool:
                return division.may_need(rows_before + first, rows)

            for piece in source.pieces(columns, numeric - {*kept.values()}, is_wanted):
                if division.takes(at, piece.rows):
                    yield partial(self._convert, piece, spelling, kept, at, slice(max(start - at, 0), stop - at))
                at += piece.rows
                if at >= stop:
                    return

    def _convert(self, piece: Piece, spelling: dict[str, str], kept: dict[str, str], at: int, rows: slice) -> Parsed:
        chunk = piece.parse()
        examples = convert(chunk, self._schema, spelling, self._read_targets)
        if kept:
            copied = chunk.columns.select(list(kept.values())).rename_columns(list(kept))
            examples = dataclasses.replace(examples, kept=copied)
        return Parsed(at + rows.start, examples[rows] if rows.start or rows.stop < piece.rows else examples)


@dataclasses.dataclass(frozen=True)
class Span:
    """A dataset's rows from `start` to before `stop`."""

    dataset: Dataset
    start: int
    stop: int
    group: Group = ALONE
    spool: Spool | None = None

    def __len__(self) -> int:
        return self.stop - self.start

    def read(self, skip: int = 0) -> Iterator[Examples]:
        return self.dataset.read(self.start + skip, self.stop, self.group, None if skip else self.spool)

"""What all streams share: turning an open file into portions of examples."""

import dataclasses
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from ..bad_rows import BadRow, Tolerance, sifted
from ..chunks import DataError, Form, Piece, Source
from ..examples import Examples, TargetReader, convert, find_columns, numeric_columns
from ..schema import Schema
from ..sources import Input, has_column
from ..suspects import new_columns, warn_of_unused


class Mark(NamedTuple):
    """How far one file has been read, and what it then was."""

    size: int
    time: int
    digest: str
    rows: int  # the bad ones too
    is_whole: bool


Position = dict[str, Mark]  # by path within the folder


@dataclass(frozen=True)
class Portion:
    """Rows that are trained, or not, together with what reading them did to the position."""

    examples: Sequence[Examples] = ()
    moves: Mapping[str, Mark | None] = field(default_factory=dict)  # None forgets a file that has gone
    bad_rows: Sequence[BadRow] = ()
    warnings: Sequence[str] = ()


class Converter:
    def __init__(
        self, schema: Schema, read_targets: TargetReader, ignored: Collection[str], most_bad: float | None
    ) -> None:
        """With no `most_bad`, the share of bad rows that may be set aside, the first one raises."""
        self._schema, self._read_targets = schema, read_targets
        self._known = [*schema.file_columns, *schema.inputs, *schema.labels, *ignored]
        self._tolerance = None if most_bad is None else Tolerance(most_bad)

    @property
    def form(self) -> Form:
        return dataclasses.replace(self._schema.form, skips_bad_rows=self._tolerance is not None)

    def portions(self, source: Source, skip: int = 0) -> Iterator[tuple[Portion, int]]:
        """Yield each portion after so many rows, with the number of the source's rows up to its end."""
        schema, at = self._schema, 0
        if source.is_schemaless:  # a few records need not have every key
            source.names = [*source.names, *(name for name in schema.inputs if not has_column(source, name))]
        spelling, warnings = find_columns(source, schema, training=True), []
        if new := new_columns(source, self._known):
            warnings.append(warn_of_unused(source, new))
            self._known += new
        numeric = numeric_columns(schema, spelling)
        for piece in source.pieces(
            list(dict.fromkeys(spelling.values())), numeric, lambda first, rows: first + rows > skip
        ):
            first, at = max(skip - at, 0), at + piece.rows
            if first < piece.rows:
                portion, error = self._convert(piece.part(first, piece.rows) if first else piece, spelling)
                done = at - piece.rows + first + len(portion.bad_rows) + sum(map(len, portion.examples))
                yield dataclasses.replace(portion, warnings=warnings), done
                warnings = []
                if error is not None:
                    raise error

    def _convert(self, piece: Piece, spelling: dict[str, str]) -> tuple[Portion, DataError | None]:
        """Return the rows up to any that must stop the stream, and that one's error."""
        examples, bad_rows, tolerance = list[Examples](), list[BadRow](), self._tolerance
        if tolerance is not None:
            tolerance.count_rows(piece.rows)
        try:
            for outcome in sifted(piece, lambda chunk: convert(chunk, self._schema, spelling, self._read_targets)):
                if not isinstance(outcome, BadRow):
                    examples.append(outcome)
                elif tolerance is None:
                    raise DataError(outcome.reason)
                else:
                    tolerance.count_bad(outcome)
                    bad_rows.append(outcome)
        except DataError as error:
            return Portion(examples, bad_rows=bad_rows), error
        return Portion(examples, bad_rows=bad_rows), None


class Stream(Protocol):
    name: str

    def first_inputs(self, position: Position) -> Iterator[list[Input]]:
        """Wait for data, and yield its beginning without using that up. Each further answer has waited for more."""

    def portions(self, converter: Converter, position: Position, stopping: threading.Event) -> Iterator[Portion]:
        """Yield what follows a position, until the stream ends or `stopping` is set."""

"""A stream's first rows, as inputs from which a run can be planned."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence

from .. import values
from ..bad_rows import good_chunks
from ..chunks import CRITEO_DENSE, LABEL_NAMES, Chunk, EmptyFileError, Form, Piece, Source, Wanted, folded
from ..columns import is_text, matches, plain, select
from ..examples import TargetReader
from ..roles import Roles
from ..sample import SAMPLE_ROWS
from ..sources import Input
from .pipe import Paused

_NUMBER, _FRACTION = r"^\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*$", r"^\s*[-+]?\d*[.,]\d+([eE][-+]?\d+)?\s*$"


class _Rows(Source):
    """Some of a source's rows, in memory."""

    def __init__(self, source: Source, chunks: list[Chunk]) -> None:
        self.path, self.names, self.structs, self._chunks = source.path, source.names, source.structs, chunks
        self.form, self.partitions = source.form, source.partitions
        self.declared_types, self.is_schemaless = source.declared_types, source.is_schemaless

    def count_rows(self) -> int:
        return sum(len(chunk.columns) for chunk in self._chunks)

    def pieces(
        self, columns: Sequence[str], numeric: Collection[str] = (), is_wanted: Wanted | None = None
    ) -> Iterator[Piece]:
        for chunk in self._chunks:
            yield Piece(
                len(chunk.columns),
                functools.partial(dataclasses.replace, chunk, columns=select(chunk.columns, columns)),
            )


class Beginning:
    """With `read_targets`, rows are left out whose values would spoil the choice of roles, or fail it."""

    def __init__(self, whole: Input, roles: Roles, read_targets: TargetReader | None) -> None:
        self._whole, self._roles, self._read_targets = whole, roles, read_targets
        self.name, self.path = whole.name, whole.path

    def digest(self) -> str:
        return ""

    def has_changed(self) -> bool:
        return False

    def open(self, form: Form) -> Source:
        chunks: list[Chunk] = []
        with contextlib.suppress(Paused):
            source = self._whole.open(dataclasses.replace(form, skips_bad_rows=self._read_targets is not None))
            for piece in source.pieces(source.names):
                chunks += (
                    [piece.parse()] if self._read_targets is None else self._good_chunks(piece, self._read_targets)
                )
                if sum(len(chunk.columns) for chunk in chunks) >= SAMPLE_ROWS:
                    break
        if not chunks:
            raise EmptyFileError(f"{self.path} has no rows.")
        return _Rows(source, chunks)

    def _holds_numbers(self, name: str, chunks: list[Chunk]) -> bool:
        """Say whether a column of text would be dense, but for a few words."""
        roles, columns = self._roles, [plain(chunk.columns[name]) for chunk in chunks if is_text(chunk.columns[name])]
        if folded(name) in map(folded, [*roles.sparse, *roles.multi, *roles.ignore]):
            return False
        numbers, fractions, missing = (
            sum(int(matches(column, pattern).sum()) for column in columns)
            for pattern in (_NUMBER, _FRACTION, values.MISSING_NUMBER)
        )
        present = sum(len(column) - column.null_count for column in columns) - missing
        is_dense = fractions > present / 2 or folded(name) in map(folded, [*roles.dense, *CRITEO_DENSE])
        return is_dense and numbers > present / 2

    def _good_chunks(self, piece: Piece, read_targets: TargetReader) -> list[Chunk]:
        roles, parsed = self._roles, good_chunks(piece)
        spelled = {folded(name): name for chunk in parsed[:1] for name in chunk.columns.column_names}
        positives = roles.positives or dict.fromkeys(LABEL_NAMES)
        labels = [
            values.Label(spelled[folded(name)], own) for name, own in positives.items() if folded(name) in spelled
        ]
        readers = [(values.numbers, name) for name in spelled.values() if self._holds_numbers(name, parsed)]
        others = (values.weights, roles.weight), (values.instants, roles.time)
        readers += [(read, spelled[folded(name)]) for read, name in others if name and folded(name) in spelled]  # type: ignore[misc]

        def check(chunk: Chunk) -> None:
            if labels:
                read_targets(chunk, labels)
            for read, name in readers:
                read(chunk, name)

        return good_chunks(piece, check)

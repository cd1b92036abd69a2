"""Setting bad rows aside, so that the rest can be trained on."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from .._io.files import make_folder
from .chunks import Chunk, DataError, Piece

T = TypeVar("T")
_FEWEST_ROWS, _MOST_ROWS = 1000, 200_000  # over which a share is judged


class BadRow(NamedTuple):
    reason: str  # begins with its place
    row: Any  # its text, or its values


def _raw(piece: Piece) -> Any:
    if piece.text is not None:
        return piece.text.decode(errors="backslashreplace").rstrip("\r\n")
    return piece.parse().columns.to_pylist()[0]


def sifted(piece: Piece, convert: Callable[[Chunk], T]) -> Iterator[T | BadRow]:
    """Convert the good stretches. Halving finds the bad rows whatever is wrong with them, at no cost to clean data."""
    try:
        converted = convert(piece.parse())
    except DataError as error:
        if piece.rows == 1:
            yield BadRow(str(error), _raw(piece))
            return
    else:
        yield converted
        return
    yield from sifted(piece.part(0, piece.rows // 2), convert)
    yield from sifted(piece.part(piece.rows // 2, piece.rows), convert)


def good_chunks(piece: Piece, check: Callable[[Chunk], object] = lambda chunk: None) -> list[Chunk]:
    """Return the stretches that parse and pass a check. If most rows do not, they are not the exception: raise."""

    def checked(chunk: Chunk) -> Chunk:
        check(chunk)
        return chunk

    chunks, tolerance = [], Tolerance(0.5)
    tolerance.count_rows(piece.rows)
    for outcome in sifted(piece, checked):
        if isinstance(outcome, BadRow):
            tolerance.count_bad(outcome)
        else:
            chunks.append(outcome)
    return chunks


class Tolerance:
    """Raises once too many of the latest rows are bad."""

    def __init__(self, share: float) -> None:
        self._share, self._rows, self._bad = share, 0.0, 0.0

    def count_rows(self, rows: int) -> None:
        if self._rows > _MOST_ROWS:
            self._rows, self._bad = self._rows / 2, self._bad / 2
        self._rows += rows

    def count_bad(self, row: BadRow) -> None:
        self._bad += 1
        if self._bad > self._share * max(self._rows, _FEWEST_ROWS):
            raise DataError(
                f"Over {self._share * 100:g}% of the latest rows are bad, which is too many. One of them: {row.reason}"
            )


def append_bad_rows(path: Path, rows: Sequence[BadRow]) -> None:
    make_folder(path.absolute().parent)
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(row._asdict(), default=str) + "\n" for row in rows)

"""What every file format gives the trainer."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

LABEL_NAMES = ("label", "click", "clicked")
CRITEO_DENSE = [f"I{number}" for number in range(1, 14)]
CRITEO_SPARSE = [f"C{number}" for number in range(1, 27)]
MAX_COLUMNS = 4096
UNNAMED = "(unnamed {})"  # a column with an empty name, such as the index that pandas writes


class DataError(ValueError):
    """An input file cannot be read as a click log."""


@dataclass(frozen=True)
class Form:
    """What is known of a text file before it is opened."""

    labels: Sequence[str] = ()  # besides the usual names
    columns: Sequence[str] = ()  # of a file with no header
    known: Sequence[str] = ()  # further names that mark a line as the header
    has_header: bool | None = None
    fields: int | None = None  # of libsvm and libffm
    optional: Sequence[str] | None = None  # the `columns` that a header may lack, besides labels. None: any of them


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a file."""

    columns: Any  # an Arrow table
    place: Callable[[int], str]  # names a row's file and line, for messages


class Piece(NamedTuple):
    """A chunk that is parsed only on demand, so that it can be counted, skipped or handed to a thread."""

    rows: int
    parse: Callable[[], Chunk]


class Named(Protocol):
    """Anything that has columns."""

    @property
    def path(self) -> Path | str:
        """Names it in messages."""

    @property
    def names(self) -> list[str]: ...


class Source(Protocol):
    """One open file, in any format."""

    path: Path
    names: list[str]
    form: Form  # opens other files of the same kind

    def count_rows(self) -> int: ...

    def pieces(self, columns: Sequence[str], numeric: Collection[str] = ()) -> Iterator[Piece]:
        """Stream the named columns, as spelled in `names`. The `numeric` ones may come as numbers instead of text."""


def check_names(path: Path, names: list[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise DataError(f"{path} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    seen = set()
    for name in names:
        if name.casefold() in seen:
            raise DataError(f"{path} has two columns named {name!r}. Rename or remove one.")
        seen.add(name.casefold())

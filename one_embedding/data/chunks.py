"""What every data format gives the trainer."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from .reading import Reading

LABEL_NAMES = ("label", "click", "clicked")
CRITEO_DENSE = [f"I{number}" for number in range(1, 14)]
CRITEO_SPARSE = [f"C{number}" for number in range(1, 27)]
MAX_COLUMNS = 4096
UNNAMED = "(unnamed {})"  # a column with an empty name, such as the index that pandas writes
RULES = 2  # the version of the value rules that new runs get
RECBOLE_TYPE = re.compile(r":((?:token|float)(?:_seq)?)$")  # as in the header user_id:token
Wanted = Callable[[int, int], bool]  # is given the first row and the length of a stretch that could be passed over


class DataError(ValueError):
    """An input cannot be read as a click log."""


class MissingColumns(DataError):
    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


class EmptyFileError(DataError):
    """A file has neither rows nor a header."""


@dataclass(frozen=True)
class Form:
    """What is known of a file before it is opened."""

    labels: Sequence[str] = ()  # besides the usual names
    columns: Sequence[str] = ()  # of a file with no header
    known: Sequence[str] = ()  # further names that mark a line as the header
    has_header: bool | None = None
    fields: int | None = None  # of libsvm and libffm
    optional: Sequence[str] | None = None  # the `columns` that a header may lack, besides labels. None: any of them
    reading: Reading = field(default_factory=Reading)
    rules: int = RULES
    skips_bad_rows: bool = False  # if so, they must not keep the file from being opened

    @property
    def needed(self) -> list[str]:
        """The `columns` that a file must have."""
        if self.optional is None:
            return []
        unnamed = map(UNNAMED.format, range(1, len(self.columns) + 1))
        spare = set(map(folded, [*self.optional, *unnamed, *(self.labels or LABEL_NAMES)]))
        return [name for name in self.columns if folded(name) not in spare]


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a file."""

    columns: Any  # an Arrow table
    place: Callable[[int], str]  # names a row's file and line, for messages
    decimal_comma: bool = False  # of the numbers that it holds as text

    def bad_value(self, name: str, row: int, problem: str) -> DataError:
        value = self.columns[name][int(row)].as_py()
        shown = "empty" if value in (None, "") else repr(value)[:60]
        return DataError(f"{self.place(int(row))}: {name} is {shown}, {problem}.")

    def refuse(self, name: str, is_bad: Any, problem: str) -> None:
        """Raise if any row is marked in this NumPy array."""
        if is_bad.any():
            raise self.bad_value(name, int(is_bad.argmax()), problem)


class Piece(NamedTuple):
    """A chunk that is parsed only on demand, so that it can be counted, skipped or handed to a thread."""

    rows: int
    parse: Callable[[], Chunk]
    cut: "Callable[[int, int], Piece] | None" = None  # `part`, where some rows may parse although all do not
    text: bytes | None = None  # of a text file's rows

    def part(self, start: int, stop: int) -> "Piece":
        if self.cut is not None:
            return self.cut(start, stop)

        def parse() -> Chunk:
            whole = self.parse()
            return Chunk(whole.columns[start:stop], lambda row: whole.place(start + row), whole.decimal_comma)

        return Piece(stop - start, parse)

    def then(self, change: Callable[[Chunk], Chunk]) -> "Piece":
        """Return a piece whose chunk is changed once it is parsed."""

        def cut(start: int, stop: int) -> Piece:
            return self.part(start, stop).then(change)

        return Piece(self.rows, lambda: change(self.parse()), cut, self.text)


def unread(rows: int) -> Piece:
    def parse() -> Chunk:
        raise LookupError("These rows were not wanted.")

    return Piece(rows, parse)


class Named(Protocol):
    """Anything that has columns."""

    @property
    def path(self) -> object:
        """Names it in messages."""

    @property
    def names(self) -> list[str]: ...


class Source:
    """One open file or frame. Each format has a subclass."""

    path: Any
    names: list[str]  # a struct's fields are among them, as `device.os`
    form: Form  # opens other files of the same kind
    structs: Collection[str] = ()  # can be read whole too
    declared_types: Mapping[str, str] = {}  # RecBole's
    partitions: Collection[str] = ()  # the `names` that come from folders such as day=3
    is_schemaless: bool = False  # its types may change from piece to piece, and any column may be asked for
    counted_digest: str | None = None  # of the file, if counting has read it through

    def count_rows(self) -> int | None:
        """Return None if it can be read only once."""
        raise NotImplementedError

    def pieces(
        self, columns: Sequence[str], numeric: Collection[str] = (), is_wanted: Wanted | None = None
    ) -> Iterator[Piece]:
        """Stream the named columns, as spelled in `names`. The `numeric` ones may come as numbers instead of text.

        A stretch that `is_wanted` declines will not be parsed, so it may come as one `unread` piece.
        """
        raise NotImplementedError

    def add_columns(self, names: Sequence[str], structs: Collection[str]) -> None:
        """For a schemaless source. What is null in one record may be a struct in another."""
        self.structs = {*self.structs, *structs}
        self.names = [name for name in dict.fromkeys([*self.names, *names]) if name not in self.structs]
        check_names(self.path, self.names)

    def check_unchanged(self) -> None:
        """Raise if reading it again would give other rows."""

    def warnings(self) -> list[str]:
        """Say what was left out, as far as it has been read."""
        return []


def folded(name: str) -> str:
    """Return what all spellings of a column's name have in common."""
    return RECBOLE_TYPE.sub("", unicodedata.normalize("NFC", name.strip()).casefold())


def id_column(name: str, columns: Sequence[str]) -> str:
    """Return a model's own spelling of one of its id columns."""
    spellings = {folded(own): own for own in columns}
    if folded(name) not in spellings:
        raise DataError(f"The model has no id column {name!r}. It has {', '.join(columns)}.")
    return spellings[folded(name)]


def natural_order(name: str) -> list[Any]:
    """A sort key under which numbers sort as numbers."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"(\d+)", name))]


def check_names(path: object, names: list[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise DataError(f"{path} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    seen = set()
    for name in names:
        if folded(name) in seen:
            raise DataError(f"{path} has two columns named {name!r}. Rename or remove one.")
        seen.add(folded(name))

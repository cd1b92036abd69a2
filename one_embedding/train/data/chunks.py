"""What every file format gives the trainer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

LABEL_NAMES = ("label", "click", "clicked")
CRITEO_DENSE = [f"I{number}" for number in range(1, 14)]
CRITEO_SPARSE = [f"C{number}" for number in range(1, 27)]
MAX_COLUMNS = 4096


class DataError(ValueError):
    """An input file cannot be read as a click log."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a file."""

    columns: Any  # an Arrow table
    place: Callable[[int], str]  # names a row's file and line, for messages
    file_bytes: float  # how much of the file these rows took


class Source(Protocol):
    path: Path
    names: list[str]

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        """Stream the named columns, as spelled in `names`."""


def check_names(path: Path, names: list[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise DataError(f"{path} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    seen = set()
    for name in names:
        if name.casefold() in seen:
            raise DataError(f"{path} has two columns named {name!r}. Rename or remove one.")
        seen.add(name.casefold())

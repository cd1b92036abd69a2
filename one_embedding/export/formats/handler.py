"""What a format's module provides, and what it is given."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ..._io.progress import Progress
from ..._io.staging import staged
from ...store.rows import Rows
from ...store.snapshots.snapshot import RowSource
from ..counting import counted
from ..request import ExportRequest
from ..served_model import ServedModel


@dataclass(frozen=True)
class ExportJob:
    """A request that has been checked, with its source opened."""

    request: ExportRequest
    format: str
    table: Path  # the table's own path, also when the request names a run
    snapshot_name: str
    source: RowSource  # in float32, whatever the table stores
    stored: RowSource  # the same, as it is stored
    dim: int  # how many of a row's values are weights
    model: ServedModel | None  # only for a format that `needs_model`
    base_model: ServedModel | None  # of the run that `since` names, if the model has totals
    progress: Progress
    check_destination: Callable[[], None]  # raises if `request.out` must not be replaced. Call it under the lock

    def rows(self) -> Iterator[Rows]:
        """Yield each row once, with its optimizer state, and show progress."""
        return counted(self.source.scan(), self.source.rows, "exporting", self.progress)

    def weights(self) -> Iterator[Rows]:
        """Like `rows`, without the optimizer state."""
        return (rows.cut_to(self.dim) for rows in self.rows())

    def draft(self) -> AbstractContextManager[Path]:
        """Give a path at which to make the file or folder. It becomes `request.out` if the block raises no error."""
        return staged(self.request.out, self.check_destination)


class FileRows(Protocol):
    """The keys and weights in a file that is being imported."""

    rows: int
    dim: int
    origin: str | bytes | None  # in a file that `export` wrote, `origin_of` its snapshot, as JSON

    def scan(self) -> Iterator[Rows]: ...


@dataclass(frozen=True)
class Handler:
    """A format's code."""

    # Write the export, whole or not at all. What it returns is added to the command's result.
    write: Callable[[ExportJob], dict[str, Any]]
    # Say whether an existing path holds this format, so that `--overwrite` may replace it. A folder format needs this.
    is_replaceable: Callable[[Path], bool] = Path.is_file
    # Open a file to import, given its path and any names that the user gave for its keys and its weights.
    open_rows: Callable[[Path, str | None, str | None], FileRows] | None = None

"""Noticing that a data file has changed since it was opened."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from .._io.files import digest_of
from .chunks import DataError, Piece, Source


def _stamp(path: Path) -> tuple[int, ...] | None:
    """A program can set a file's modification time back, but not its change time."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class WatchedSource:
    """A source that gives out nothing that was read after its file had changed."""

    def __init__(self, path: Path, open_file: Callable[[], Source]) -> None:
        self.path, self._stamp = path, _stamp(path)
        self._digest: str | None = None
        self._source = open_file()
        self.names, self.form = self._source.names, self._source.form

    def digest(self) -> str:
        """Read the file through. From then on, a `touch` or a `chmod` is told from a change of its contents."""
        digest = digest_of(self.path)
        self._check()
        self._digest = digest
        return digest

    def has_changed(self) -> bool:
        stamp = _stamp(self.path)
        if stamp == self._stamp:
            return False
        if stamp is None or self._digest is None or digest_of(self.path) != self._digest:
            return True
        self._stamp = stamp
        return False

    def _check(self) -> None:
        if self.has_changed():
            raise DataError(f"{self.path} has changed or gone while it was in use. Use a copy that stays as it is.")

    def count_rows(self) -> int:
        count = self._source.count_rows()
        self._check()
        return count

    def pieces(self, columns: Sequence[str], numeric: Collection[str] = ()) -> Iterator[Piece]:
        try:
            for piece in self._source.pieces(columns, numeric):
                self._check()
                yield piece
        except (OSError, ValueError):
            self._check()  # a change would be the cause
            raise
        self._check()

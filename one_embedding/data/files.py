"""A data file: the columns that its folders give it, and noticing that it has changed since it was found."""

import contextlib
import dataclasses
import functools
import urllib.parse
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from .._io.files import digest_of
from .._io.remote import RemotePath
from .chunks import Chunk, DataError, Form, Piece, Source, Wanted, folded
from .formats import open_format

_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL")  # the second is DuckDB's


def _stamp(path: Path | RemotePath) -> tuple[int, ...] | None:
    """A program can set a file's modification time back, but not its change time."""
    if isinstance(path, RemotePath):
        return path.stamp()
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns


def _partitions(path: Path | RemotePath) -> dict[str, str | None]:
    pairs = (map(urllib.parse.unquote, folder.split("=", 1)) for folder in path.parent.parts if "=" in folder[1:])
    return {name: None if value in _NULL_PARTITIONS else value for name, value in pairs}


class DataFile:
    def __init__(self, path: Path | RemotePath) -> None:
        self.path, self.name, self._stamp = path, path.name, _stamp(path)
        self._digest: str | None = None

    @property
    def size_and_time(self) -> tuple[int, ...] | None:
        """As it was found, or None if it had gone."""
        return self._stamp and self._stamp[:2]

    def digest(self, found: str | None = None) -> str:
        """Read the file through, unless a reader has `found` this. Then a `touch` is told from a change of contents."""
        if self._digest is None:
            digest = found or digest_of(self.path)
            self.check()
            self._digest = digest
        return self._digest

    def has_changed(self) -> bool:
        stamp = _stamp(self.path)
        if stamp == self._stamp:
            return False
        if stamp is None or self._digest is None or digest_of(self.path) != self._digest:
            return True
        self._stamp = stamp
        return False

    def check(self) -> None:
        if self.has_changed():
            raise DataError(f"{self.path} has changed or gone while it was in use. Use a copy that stays as it is.")

    def open(self, form: Form) -> Source:
        return _FileSource(self, form)


class _FileSource(Source):
    """Gives out nothing that was read after the file had changed."""

    def __init__(self, file: DataFile, form: Form) -> None:
        self.path, self._file, values = file.path, file, _partitions(file.path)
        optional = None if form.optional is None else [*form.optional, *values]
        self._source = source = open_format(file.path, dataclasses.replace(form, optional=optional))
        own = set(map(folded, source.names))
        self.partitions = self._values = {name: value for name, value in values.items() if folded(name) not in own}
        self.names, self.structs = [*source.names, *self.partitions], source.structs
        self.form = dataclasses.replace(source.form, optional=form.optional)
        self.declared_types, self.is_schemaless = source.declared_types, source.is_schemaless

    def count_rows(self) -> int | None:
        count = self._source.count_rows()
        self._file.check()
        if self._source.counted_digest is not None:
            self._file.digest(self._source.counted_digest)
        return count

    def pieces(
        self, columns: Sequence[str], numeric: Collection[str] = (), is_wanted: Wanted | None = None
    ) -> Iterator[Piece]:
        own = [name for name in columns if name not in self._values]
        with self._unchanged():
            for piece in self._source.pieces(own or self._source.names[:1], numeric, is_wanted):  # one gives the length
                self._file.check()
                checked = piece._replace(parse=self._unchanged()(piece.parse))  # it may read only now
                yield checked.then(functools.partial(self._with_partitions, columns=columns))

    @contextlib.contextmanager
    def _unchanged(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError):
            self._file.check()  # a change would be the cause
            raise
        self._file.check()

    def _with_partitions(self, chunk: Chunk, columns: Sequence[str]) -> Chunk:
        table = chunk.columns
        for name in self._values.keys() & set(columns):
            table = table.append_column(name, pa.repeat(pa.scalar(self._values[name], pa.string()), len(table)))
        return dataclasses.replace(chunk, columns=table)

    def check_unchanged(self) -> None:
        self._file.check()

    def warnings(self) -> list[str]:
        return self._source.warnings()

"""A folder as a stream: its files, and then each new one.

The position has a mark for each file that is still there, so a late file is read whatever its name and time.
"""

import contextlib
import dataclasses
import itertools
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import xxhash

from ..._io.remote import RemotePath, is_remote
from ..chunks import DataError, EmptyFileError
from ..files import DataFile
from ..sources import Input, files_at
from .stream import Converter, Mark, Portion, Position

_SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_REMOTE_LOOKS = 0.2, 1.0
_WAIT_FOR_EACH_SECOND_OF_LISTING = 4
_BEGINNING_FILES, _BEGINNING_BYTES = 256, 32 << 20
_READ_BYTES = 1 << 20


def _begins_as_it_did(file: DataFile, mark: Mark) -> bool:
    digest, left = xxhash.xxh3_64(), mark.size
    with file.path.open("rb") as content:
        while data := content.read(min(left, _READ_BYTES)):
            digest.update(data)
            left -= len(data)
    return digest.hexdigest() == mark.digest


def _where_to_go_on(file: DataFile, mark: Mark | None) -> tuple[int, list[str]]:
    """Return the rows to skip, and warnings."""
    if mark is None or file.digest() == mark.digest:
        return 0 if mark is None else mark.rows, []
    if _begins_as_it_did(file, mark):
        return mark.rows, [
            f"{file.path} has grown since it was read. Its further rows are trained on, but one may have been cut "
            "short. Write a file under a name that begins with . or _, and rename it once it is whole."
        ]
    if mark.is_whole:
        return 0, [f"{file.path} has been replaced since it was read, and counts as a new file."]
    return mark.rows, [f"{file.path} has changed since its first {mark.rows:,} rows were read. Going on after those."]


class FollowedFolder:
    def __init__(self, folder: Path) -> None:
        self._folder, self.name = folder, str(RemotePath(folder) if is_remote(folder) else folder)
        self._pause = _SECONDS_BETWEEN_REMOTE_LOOKS if is_remote(folder) else _SECONDS_BETWEEN_LOOKS
        self._check_is_there()

    def _check_is_there(self) -> None:
        if not is_remote(self._folder) and not self._folder.is_dir():
            raise DataError(f"--follow needs a folder, and {self._folder} is none.")

    def covered(self, position: Position) -> list[str]:
        """Return the paths of the files that have been read to their ends."""
        start = self.name if is_remote(self._folder) else self._folder.absolute()
        return [f"{start}/{name}" for name, mark in position.items() if mark.is_whole]

    def _listings(self, stopping: threading.Event) -> Iterator[tuple[dict[str, DataFile], list[str]]]:
        """Yield the files by name, and the names of those that were the same at the last look, again and again."""
        before: dict[str, DataFile] = {}
        while not stopping.is_set():
            began, depth = time.monotonic(), len(self._folder.parts)
            with contextlib.suppress(FileNotFoundError):  # a folder within it has gone meanwhile
                files = {"/".join(path.parts[depth:]): DataFile(path) for path in files_at(self._folder)}
                self._check_is_there()  # or all its files would seem to have been deleted
                took = time.monotonic() - began
                stamps = ((name, file.size_and_time) for name, file in files.items() if name in before)
                yield files, [name for name, stamp in stamps if stamp and stamp == before[name].size_and_time]
                before = files
                stopping.wait(max(self._pause, _WAIT_FOR_EACH_SECOND_OF_LISTING * took))

    @staticmethod
    def _is_unread(file: DataFile, mark: Mark | None) -> bool:
        return mark is None or not mark.is_whole or file.size_and_time != (mark.size, mark.time)

    def first_inputs(self, position: Position) -> Iterator[list[Input]]:
        for files, settled in self._listings(threading.Event()):
            unread = [files[name] for name in settled if self._is_unread(files[name], position.get(name))]
            sizes = itertools.accumulate(((file.size_and_time or [0])[0] for file in unread), initial=0)
            if first := [file for file, before in zip(unread, sizes, strict=False) if before < _BEGINNING_BYTES]:
                yield list(first[:_BEGINNING_FILES])

    def portions(self, converter: Converter, position: Position, stopping: threading.Event) -> Iterator[Portion]:
        read = dict(position)  # it is ahead of what has been trained
        for files, settled in self._listings(stopping):
            # A folder with nothing in it may be a mount point whose files will be back.
            if files and (gone := {name: read.pop(name) for name in list(read) if name not in files}):
                cut_short = [f"{name} went before all its rows were read." for name in gone if not gone[name].is_whole]
                yield Portion(moves=dict.fromkeys(gone), warnings=cut_short)
            for name in settled:
                if self._is_unread(files[name], read.get(name)):
                    for portion, mark in self._read(files[name], read.get(name), converter):
                        read[name] = mark
                        yield dataclasses.replace(portion, moves={name: mark})
                        if stopping.is_set():
                            return

    def _read(self, file: DataFile, earlier: Mark | None, converter: Converter) -> Iterator[tuple[Portion, Mark]]:
        """A file that changes meanwhile is left for the next look."""
        assert file.size_and_time is not None
        size, modified = file.size_and_time
        try:
            rows, warnings = _where_to_go_on(file, earlier)
            mark = Mark(size, modified, file.digest(), rows, is_whole=False)
            if warnings:
                yield Portion(warnings=warnings), mark
            with contextlib.suppress(EmptyFileError):
                for portion, rows in converter.portions(file.open(converter.form), mark.rows):
                    yield portion, (mark := mark._replace(rows=rows))
            file.check()
            yield Portion(), mark._replace(is_whole=True)
        except (OSError, ValueError):
            if not file.has_changed():
                raise

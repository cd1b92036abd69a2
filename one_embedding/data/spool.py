"""Parsed rows in a temporary file, so that later passes over them parse nothing."""

import contextlib
import os
import pickle
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from .._io.files import write_at
from .chunks import Source
from .division import Parsed

_SHARE_OF_DISK = 0.25  # of the free space, most of which the run needs for its checkpoints


class Spool:
    """It is only a saving: where the disk has too little room, rows are parsed again."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._has_room = folder, True
        self._file: IO[bytes] | None = None  # once it holds a whole pass
        self._sizes: list[int] = []

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def through(self, parts: Iterator[Parsed], sources: Sequence[Source]) -> Iterator[Parsed]:
        """Yield these parts of the sources, or those that an earlier call was given."""
        if self._file is not None:
            return self._replayed(self._file, sources)
        return self._recorded(parts) if self._has_room else parts

    def _replayed(self, file: IO[bytes], sources: Sequence[Source]) -> Iterator[Parsed]:
        for source in sources:  # a run whose data has changed could not be resumed
            source.check_unchanged()
        offset = 0
        for size in self._sizes:
            yield pickle.loads(os.pread(file.fileno(), size, offset))
            offset += size

    def _recorded(self, parts: Iterator[Parsed]) -> Iterator[Parsed]:
        sizes, offset, room = [], 0, 0.0
        with contextlib.ExitStack() as unfinished:
            with contextlib.suppress(OSError):
                file = unfinished.enter_context(tempfile.TemporaryFile(dir=self._folder))
                room = _SHARE_OF_DISK * shutil.disk_usage(self._folder).free
            for part in parts:
                if self._has_room:
                    content = pickle.dumps(part, pickle.HIGHEST_PROTOCOL)
                    self._has_room = offset + len(content) <= room and _is_written(file, content, offset)
                    sizes.append(len(content))
                    offset += len(content)
                if not self._has_room:
                    unfinished.close()
                yield part
            if self._has_room and sizes and self._file is None:
                self._sizes, self._file = sizes, file
                unfinished.pop_all()


def _is_written(file: IO[bytes], content: bytes, offset: int) -> bool:
    try:
        write_at(file.fileno(), content, offset)
    except OSError:
        return False
    return True

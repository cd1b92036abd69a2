"""Standard input as a stream. Its rows are passed on as they come, and not once a block is full."""

import os
import select
import sys
import threading
import time
from collections.abc import Iterator

from ..chunks import EmptyFileError, Form, Source
from ..formats import open_format
from ..sources import Input
from ..standard_input import Reader, StandardInput
from .stream import Converter, Portion, Position

_BEGINNING_BYTES, _BEGINNING_SECONDS = 8 << 20, 2.0
_SECONDS_TO_GATHER = 0.2
_READ_BYTES = 1 << 16


class Paused(Exception):
    """There may be more to read, but not now."""


class Pipe(StandardInput):
    name = "standard input"

    def __init__(self) -> None:
        super().__init__()
        self._waiting, self._has_ended = bytearray(), False
        self._stopping: threading.Event | None = None  # None while only the beginning may be read

    def _gather(self, size: int, seconds: float) -> None:
        """Wait for a line, and then for up to so many seconds or bytes."""
        descriptor, deadline = sys.stdin.fileno(), None
        while not self._has_ended and len(self._waiting) < size:
            if (self._stopping is not None and self._stopping.is_set()) or (deadline and time.monotonic() > deadline):
                return
            if select.select([descriptor], [], [], _SECONDS_TO_GATHER / 4)[0]:
                data = os.read(descriptor, _READ_BYTES)
                self._waiting += data
                self._has_ended = not data
                if deadline is None and b"\n" in data:
                    deadline = time.monotonic() + seconds

    def _more(self, size: int) -> bytes:
        if not self._waiting and self._stopping is not None:
            self._gather(max(size, _READ_BYTES), _SECONDS_TO_GATHER)
        if not self._waiting and not self._has_ended:
            raise Paused
        data = bytes(self._waiting[: size if self._bytes_read else max(size, _READ_BYTES)])  # whole first lines
        del self._waiting[: len(data)]
        return data

    def open(self, mode: str) -> Reader:
        return Reader(self)  # a buffer would wait until it is full

    def first_inputs(self, position: Position) -> Iterator[list[Input]]:
        while True:
            self._gather(_BEGINNING_BYTES, _BEGINNING_SECONDS)
            yield [_Beginning(self)]
            if self._has_ended:
                return

    def portions(self, converter: Converter, position: Position, stopping: threading.Event) -> Iterator[Portion]:
        self._stopping = stopping
        try:
            for portion, _ in converter.portions(open_format(self, converter.form)):
                yield portion
        except (Paused, EmptyFileError):
            return


class _Beginning:
    name = path = "standard input"

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe

    def open(self, form: Form) -> Source:
        return open_format(self._pipe, form)

    def digest(self) -> str:
        return ""

    def has_changed(self) -> bool:
        return False

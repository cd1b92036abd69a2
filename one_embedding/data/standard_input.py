"""Standard input, in the place of a file's path."""

import io
import sys
from typing import Any

from .chunks import DataError

_REPLAYED_BYTES = 16 << 20


class StandardInput:
    """Its start can be read again and again, which telling its format and finding its header need."""

    suffix, suffixes = "", ()

    def __init__(self) -> None:
        self._start, self._bytes_read = bytearray(), 0

    def __str__(self) -> str:
        return "standard input"

    def open(self, mode: str) -> io.RawIOBase | io.BufferedReader:
        return io.BufferedReader(Reader(self))

    def _more(self, size: int) -> bytes:
        return sys.stdin.buffer.read(size)

    def read(self, at: int, size: int) -> bytes:
        if at < len(self._start):
            return bytes(self._start[at : at + size])
        if at < self._bytes_read:
            raise DataError(f"No row is in the first {_REPLAYED_BYTES >> 20} MiB of standard input.")
        data = self._more(size)
        if self._bytes_read < _REPLAYED_BYTES:
            self._start += data
        self._bytes_read += len(data)
        return data[:size]  # any more is among the start


class Reader(io.RawIOBase):
    def __init__(self, source: StandardInput) -> None:
        self._source, self._at = source, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._source.read(self._at, len(buffer))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

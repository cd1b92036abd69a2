"""Text files as blocks of whole records, each of which knows its line."""

import codecs
import contextlib
import functools
import io
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..._io.remote import RemotePath
from ...kernels import backend
from ...kernels.codes import Blankness
from ..chunks import Chunk, DataError, EmptyFileError, Piece
from ..standard_input import StandardInput

BLOCK_BYTES = MAX_RECORD_BYTES = 2 << 20  # equal, so that only a block's first record can be too long
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
File = Path | RemotePath | StandardInput
_NAME_THE_ENCODING = "Name its encoding with --encoding, such as utf-8, utf-16 or cp1252"


class Block(NamedTuple):
    path: File
    text: bytes
    ends: np.ndarray  # of each record, after its newline
    numbers: np.ndarray  # of each record's first line

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.numbers[row]}"

    def record(self, row: int) -> bytes:
        return self.text[self.ends[row - 1] if row else 0 : self.ends[row] - 1].removesuffix(b"\r")

    def lines(self) -> Iterator[str]:
        for row in range(len(self.ends)):
            with contextlib.suppress(UnicodeDecodeError):
                if b"\0" not in (record := self.record(row)):
                    yield record.decode()
                    continue
            raise DataError(
                f"{self.place(row)}: this is not UTF-8 text. {_NAME_THE_ENCODING}. If the file is compressed, "
                f"end its name in {', '.join(CODECS)}."
            )

    def records(self) -> Any:
        """Return an Arrow array of bytes. Each record has its line ending."""
        buffers = [None, pa.py_buffer(np.concatenate([[0], self.ends])), pa.py_buffer(self.text)]
        return pa.LargeBinaryArray.from_buffers(pa.large_binary(), len(self.ends), buffers)

    def column(self) -> Any:
        """Return the same as text."""
        if b"\0" not in self.text:
            with contextlib.suppress(pa.ArrowInvalid):
                return self.records().cast(pa.string())
        return pa.array(self.lines())  # which raises, and names the line

    def where(self, is_kept: np.ndarray) -> "Block":
        if is_kept.all():
            return self
        lengths = np.diff(self.ends, prepend=0)
        text = np.frombuffer(self.text, np.uint8)[np.repeat(is_kept, lengths)].tobytes()
        return Block(self.path, text, lengths[is_kept].cumsum(), self.numbers[is_kept])

    def part(self, start: int, stop: int) -> "Block":
        first = self.ends[start - 1] if start else 0
        return Block(
            self.path, self.text[first : self.ends[stop - 1]], self.ends[start:stop] - first, self.numbers[start:stop]
        )

    def piece(self, parse: Callable[["Block"], Chunk]) -> Piece:
        def cut(start: int, stop: int) -> Piece:
            return self.part(start, stop).piece(parse)

        return Piece(len(self.ends), functools.partial(parse, self), cut, self.text)

    def filled(self) -> "Block":
        return self.where(self.blankness() != Blankness.SPACES)

    def blankness(self, separator: str = "\0") -> np.ndarray:
        found = np.empty(len(self.ends), np.uint8)
        backend("cpu").find_blank_records(np.frombuffer(self.text, np.uint8), self.ends, ord(separator), found)
        return found


# Is given a block of lines, and whether it is the last. Returns its whole records, and the bytes that they took.
Cutter = Callable[[Block, bool], tuple[Block, int]]


class Place(NamedTuple):
    """Where a block lies in a file's text."""

    offset: int
    size: int
    line: int
    ends_in_returns: bool  # as on old Macs


class _Hashed(io.RawIOBase):
    def __init__(self, file: Any, hasher: Any) -> None:
        self._file, self._hasher = file, hasher

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self._hasher.update(data)
        return data


def is_plain(path: File, encoding: str) -> bool:
    """Say whether any stretch of the text can be read cheaply, as it is."""
    return isinstance(path, Path) and path.suffix.lower() not in CODECS and codecs.lookup(encoding).name == "utf-8"


def _decoded(path: File, encoding: str, hasher: Any) -> Generator[bytes, None, None]:
    with (
        path.open("rb") as file,
        pa.input_stream(file if hasher is None else _Hashed(file, hasher), CODECS.get(path.suffix.lower())) as stream,
    ):
        reads = iter(lambda: stream.read(BLOCK_BYTES), b"")
        if codecs.lookup(encoding).name == "utf-8":
            yield from reads
            return
        for text in codecs.iterdecode(reads, encoding):
            data = text.encode()
            yield from (data[start : start + BLOCK_BYTES] for start in range(0, len(data), BLOCK_BYTES))


def _line_ends(text: bytes) -> np.ndarray:
    return np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1


def cut_blocks(
    path: File, encoding: str, cut: Cutter | None = None, hasher: Any = None
) -> Generator[tuple[Block, Place], None, None]:
    """Yield all records, blank ones too. With no `cut`, a record is a line. A `hasher` is given the file's bytes."""
    line, rest = 1, None
    with contextlib.closing(_decoded(path, encoding, hasher)) as stream:
        while True:
            try:
                more = next(stream, b"")
            except OSError as error:
                raise DataError(f"{path} is damaged or cut short after line {line - 1}: {error}.") from error
            except UnicodeError as error:
                raise DataError(f"{path} is not {encoding} text: {error}. {_NAME_THE_ENCODING}.") from error
            text = more.removeprefix(codecs.BOM_UTF8) if rest is None else rest + more
            if rest is None:
                ends_in_returns, offset = b"\n" not in more, len(more) - len(text)
            text = text.replace(b"\r", b"\n") if ends_in_returns else text
            text += b"" if more or not text else b"\n"
            ends = _line_ends(text)
            if np.diff(ends, prepend=0, append=len(text) + 1).max() > MAX_RECORD_BYTES + 1:
                line += text.count(b"\n", 0, max(len(rest or b"") - 1, 0))
                raise DataError(f"{path}, line {line}: a line is limited to {MAX_RECORD_BYTES >> 20} MiB.")
            used = int(ends[-1]) if len(ends) else 0
            block = Block(path, text[:used], ends, np.arange(line, line + len(ends)))
            if cut is not None and used:
                block, used = cut(block, not more)
            if used:
                yield block, Place(offset, used, line, ends_in_returns)
            line, offset, rest = line + int(ends.searchsorted(used, "right")), offset + used, text[used:]
            if not more:
                return


def block_at(path: File, place: Place, cut: Cutter) -> Block:
    """Read one of `cut_blocks`' blocks again, from a plain file."""
    with path.open("rb") as file:
        file.seek(place.offset)
        text = file.read(place.size).ljust(place.size, b"\n")  # the last line may lack its ending
    text = text.replace(b"\r", b"\n") if place.ends_in_returns else text
    ends = _line_ends(text)
    return cut(Block(path, text, ends, np.arange(place.line, place.line + len(ends))), True)[0]


def blocks(path: File, encoding: str) -> Generator[Block, None, None]:
    """Yield the lines that are not blank."""
    for block, _ in cut_blocks(path, encoding):
        if len((kept := block.filled()).ends):
            yield kept


def first_of(path: File, stream: Generator[Block, None, None]) -> Block:
    with contextlib.closing(stream):
        block = next(stream, None)
    if block is None:
        raise EmptyFileError(f"{path} has no rows.")
    return block


def first_block(path: File, encoding: str) -> Block:
    return first_of(path, blocks(path, encoding))

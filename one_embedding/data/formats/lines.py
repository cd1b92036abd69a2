"""Text files as blocks of whole lines, each of which knows its number."""

import codecs
import contextlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..chunks import DataError

BLOCK_BYTES = MAX_LINE_BYTES = 2 << 20  # equal, so that only a block's first line can be too long
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_MAY_BEGIN_A_BLANK_LINE = np.frombuffer(b"\n\r ", np.uint8)


class Block(NamedTuple):
    path: Path
    text: bytes  # lines that are not blank, each with its newline
    numbers: np.ndarray

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.numbers[row]}"

    def lines(self) -> Iterator[str]:
        for row, line in enumerate(self.text.split(b"\n")[:-1]):
            with contextlib.suppress(UnicodeDecodeError):
                if b"\0" not in line:
                    yield line.decode().removesuffix("\r")
                    continue
            raise DataError(
                f"{self.place(row)}: this is not UTF-8 text. Save the file as UTF-8; if it is compressed, "
                f"end its name in {', '.join(CODECS)}."
            )

    def column(self) -> Any:
        """Return all lines as an Arrow array. They may end in a carriage return."""
        if b"\0" not in self.text:
            with contextlib.suppress(pa.ArrowInvalid):
                return pc.split_pattern(pa.array([self.text[:-1]]).cast(pa.string()), "\n").flatten()
        return pa.array(self.lines())  # which raises, and names the line

    def after_line(self, number: int) -> "Block":
        skipped = int(np.searchsorted(self.numbers, number, "right"))
        return Block(self.path, self.text.split(b"\n", skipped)[-1], self.numbers[skipped:]) if skipped else self


def _without_blanks(path: Path, text: bytes, first_line: int) -> tuple[Block, int]:
    data = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(data == ord("\n")) + 1
    starts, numbers = np.concatenate([[0], ends[:-1]]), np.arange(first_line, first_line + len(ends))
    suspects = np.flatnonzero(np.isin(data[starts], _MAY_BEGIN_A_BLANK_LINE))
    if blank := [line for line in suspects if not text[starts[line] : ends[line]].strip(b" \r\n")]:
        kept = np.isin(np.arange(len(ends)), blank, invert=True)
        text, numbers = data[np.repeat(kept, ends - starts)].tobytes(), numbers[kept]
    return Block(path, text, numbers), len(ends)


def blocks(path: Path) -> Generator[Block, None, None]:
    line, rest = 1, None
    with pa.OSFile(str(path)) as file, pa.input_stream(file, CODECS.get(path.suffix.lower())) as stream:
        while True:
            try:
                more = stream.read(BLOCK_BYTES)
            except OSError as error:
                raise DataError(f"{path} is damaged or cut short after line {line - 1}: {error}.") from error
            if rest is None:
                ends_in_returns = b"\n" not in more  # as on old Macs
            text = more.removeprefix(codecs.BOM_UTF8) if rest is None else rest + more
            text = text.replace(b"\r", b"\n") if ends_in_returns else text
            if len(text) > MAX_LINE_BYTES and text.find(b"\n", 0, MAX_LINE_BYTES + 1) < 0:
                raise DataError(f"{path}, line {line}: a line is limited to {MAX_LINE_BYTES >> 20} MiB.")
            text += b"" if more or not text else b"\n"
            end = text.rfind(b"\n") + 1
            rest = text[end:]
            if end:
                block, count = _without_blanks(path, text[:end], line)
                line += count
                if len(block.numbers):
                    yield block
            if not more:
                return


def first_block(path: Path) -> Block:
    with contextlib.closing(blocks(path)) as stream:
        block = next(stream, None)
    if block is None:
        raise DataError(f"{path} has no rows.")
    return block

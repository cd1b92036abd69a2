"""Tab-separated logs, with quoting off: Criteo's files as published, or any columns under a header."""

import codecs
import contextlib
import functools
import itertools
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from .chunks import CRITEO_DENSE, CRITEO_SPARSE, Chunk, DataError, check_names

_BLOCK_BYTES = MAX_LINE_BYTES = 2 << 20  # equal, so that only a block's first line can be too long
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_PARSING = pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False)


class _Block(NamedTuple):
    """Whole lines. Arrow parses one block at a time, so that a fault can be traced to its line."""

    text: bytes
    first_line: int
    file_bytes: int

    def lines(self) -> Iterator[tuple[int, bytes]]:
        return ((number, line) for number, line in enumerate(self.text.splitlines(), self.first_line) if line)


def _blocks(path: Path) -> Generator[_Block, None, None]:
    line, rest, position = 1, b"", 0
    with pa.OSFile(str(path)) as file, pa.input_stream(file, _CODECS.get(path.suffix.lower())) as stream:
        while True:
            try:
                more = stream.read(_BLOCK_BYTES)
            except OSError as error:
                raise DataError(f"{path} is damaged or cut short after line {line - 1}: {error}.") from error
            text = rest + (more if position else more.removeprefix(codecs.BOM_UTF8))
            if len(text) > MAX_LINE_BYTES and all(text.find(end, 0, MAX_LINE_BYTES + 1) < 0 for end in (b"\n", b"\r")):
                raise DataError(f"{path}, line {line}: a line is limited to {MAX_LINE_BYTES >> 20} MiB.")
            end = (text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1) if more else len(text)
            text, rest = text[:end], text[end:]
            yield _Block(text, line, file.tell() - position)
            line, position = line + (text.count(b"\n") or text.count(b"\r")), file.tell()
            if not more:
                return


class TsvSource:
    """The first line is a header if it holds one of `known_names`. Without one, the columns are Criteo's."""

    def __init__(self, path: Path, known_names: Sequence[str]) -> None:
        self.path = path
        with contextlib.closing(_blocks(path)) as blocks:
            first = next((line for block in blocks for line in block.lines()), None)
        if first is None:
            raise DataError(f"{path} has no rows.")
        fields = [field.strip() for field in self._decoded(*first).split("\t")]
        known = {name.casefold() for name in known_names}
        self._header_line = first[0] if any(field.casefold() in known for field in fields) else 0
        criteo = ["label", *CRITEO_DENSE, *CRITEO_SPARSE]
        if self._header_line:
            self.names = fields
        elif len(fields) in (len(criteo), len(criteo) - 1):
            self.names = criteo[-len(fields) :]
        else:
            raise DataError(
                f"{path}, line {first[0]}: found {len(fields)} tab-separated field(s). Expected Criteo's 40 (a label, "
                f"13 numbers and 26 ids), or a header that names the label. Separate the fields with tabs."
            )
        check_names(path, self.names)

    def _decoded(self, number: int, line: bytes) -> str:
        with contextlib.suppress(UnicodeDecodeError):
            if b"\0" not in line:
                return line.decode()
        raise DataError(
            f"{self.path}, line {number}: this is not UTF-8 text. Save the file as UTF-8; if it is compressed, "
            f"end its name in {', '.join(_CODECS)}."
        )

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        types = dict.fromkeys(columns, pa.string())
        conversion = pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(columns))
        reading = pyarrow.csv.ReadOptions(column_names=self.names, use_threads=False, block_size=4 * _BLOCK_BYTES)
        for block in _blocks(self.path):
            if block.first_line <= self._header_line:
                lines = block.text.splitlines(keepends=True)[self._header_line + 1 - block.first_line :]
                block = _Block(b"".join(lines), self._header_line + 1, block.file_bytes)
            if not block.text.strip(b"\r\n"):
                continue
            try:
                table = pyarrow.csv.read_csv(pa.BufferReader(block.text), reading, _PARSING, conversion)
            except pa.ArrowInvalid as error:
                self._check_lines(block)
                raise DataError(f"{self.path}, after line {block.first_line}: {error}") from error
            yield Chunk(table, functools.partial(self._place, block), block.file_bytes)

    def _check_lines(self, block: _Block) -> None:
        for number, line in block.lines():
            if (found := self._decoded(number, line).count("\t") + 1) != len(self.names):
                raise DataError(
                    f"{self.path}, line {number}: expected {len(self.names)} tab-separated fields, but found {found}."
                )

    def _place(self, block: _Block, row: int) -> str:
        return f"{self.path}, line {next(itertools.islice(block.lines(), row, None))[0]}"

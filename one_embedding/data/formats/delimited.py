"""CSV and TSV."""

import codecs
import contextlib
import csv
import dataclasses
import itertools
import re
import statistics
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ...kernels import backend
from ...kernels.codes import Blankness
from ..chunks import RECBOLE_TYPE, UNNAMED, Chunk, DataError, Form, MissingColumns, check_names, folded
from ..columns import matches
from .headers import NUMBER_OR_TRUTH, find_header, names_without_header
from .lines import MAX_RECORD_BYTES, Block, File, first_block, first_of
from .text import TextSource

_SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar"}
_HEAD_LINES = 20


def _guess_separator(path: File, lines: list[str], form: Form) -> str:
    """Choose the one that cuts the most lines alike, which commas or bars inside values do not."""

    def evenness(separator: str) -> tuple[int, int]:
        counts = [len(next(csv.reader([line[:100_000].replace("\r", "")], delimiter=separator))) for line in lines]
        return max(((counts.count(count), count) for count in counts if count > 1), default=(0, 0))

    inputs = [folded(name) for name in (*form.needed, *form.known)]
    if form.rules > 1 and inputs == [folded(lines[0].strip('"'))]:  # a single column
        return "," if ".csv" in path.suffixes else "\t"
    return max(_SEPARATORS, key=evenness)


class DelimitedSource(TextSource):
    """Blocks with quotes are first rewritten as strict CSV. Under rules of version 1, Arrow reads them as they are."""

    def __init__(self, path: File, form: Form) -> None:
        self.path, self.form, self._header_line = path, form, 0
        self._empty_rows: dict[int, int] = {}  # by their block's first line, since blocks are read again and again
        lines = list(itertools.islice(first_block(path, form.reading.encoding).lines(), _HEAD_LINES))
        self._separator = form.reading.separator or _guess_separator(path, lines, form)
        self._separator_name = _SEPARATORS.get(self._separator, repr(self._separator))
        self._delimiter = self._separator if len(self._separator.encode()) == 1 else "\t"  # what Arrow is given
        self._tabs = statistics.mode([line.count("\t") for line in lines if "\t" in line] or [0])  # in a row
        is_all_quoted = all(part[:1] == '"' for part in lines[0].split("\t") if part)
        self._has_quoting = form.rules > 1 or self._separator != "\t" or is_all_quoted
        self._read_header(first_of(path, (block for block, _ in self._blocks())))
        check_names(path, self.names)
        self.form = dataclasses.replace(form, columns=self.names, has_header=None)

    def _read_header(self, head: Block) -> None:
        rows = []
        try:
            for line in itertools.islice(head.lines(), _HEAD_LINES):
                rows.append(self._split(line))
        except csv.Error as error:  # a later bad line is reported when it is read
            if not rows:
                raise DataError(f"{head.place(0)}: this cannot be split into fields ({error}).") from error
        header = None if self.form.has_header is False else find_header(head, rows, self.form)
        self._first_row = rows[0 if header is None else min(header + 1, len(rows) - 1)]
        if header is None:
            self._header_line, self._header = 0, b""
            self.names = names_without_header(head, len(rows[0]), self._separator_name, self.form)
            return
        self._header_line, self._header = int(head.numbers[header]), head.record(header)
        self.names = [cell.strip() or UNNAMED.format(number) for number, cell in enumerate(rows[header], 1)]
        if all(types := [RECBOLE_TYPE.search(name) for name in self.names]):
            self.declared_types = {found.string[: found.start()]: found[1] for found in filter(None, types)}
            self.names = [RECBOLE_TYPE.sub("", name) for name in self.names]
        present = set(map(folded, self.names))
        if missing := [name for name in self.form.needed if folded(name) not in present]:
            raise MissingColumns(
                f"{self.path} has no column {', '.join(map(repr, missing))}. Add or rename them in its header, on line "
                f"{self._header_line}. If that line is a row, put a header above it.",
                missing,
            )

    def _split(self, record: str, strict: bool = False) -> list[str]:
        if not self._has_quoting or '"' not in record:
            return record.split(self._delimiter)
        return next(csv.reader([record], delimiter=self._delimiter, strict=strict))

    def _cut(self, lines: Block, is_last: bool) -> tuple[Block, int]:
        if self._separator == self._delimiter and (self.form.rules == 1 or b'"' not in lines.text):
            return lines, len(lines.text)
        data, separator = (np.frombuffer(text, np.uint8) for text in (lines.text, self._separator.encode()))
        out, ends, firsts = np.empty(3 * len(data) + 2, np.uint8), np.empty_like(lines.ends), np.empty_like(lines.ends)
        count, used, is_unclosed = backend("cpu").requote(
            data, separator, ord(self._delimiter), self._tabs, MAX_RECORD_BYTES, is_last, out, ends, firsts
        )
        if is_unclosed:
            raise DataError(
                f"{lines.place(int(lines.ends.searchsorted(used, 'right')))}: a quote is not closed, within the "
                f"{MAX_RECORD_BYTES >> 20} MiB that a record may have. Put the value in quotes, and double its own."
            )
        text = out[: ends[count - 1] if count else 0].tobytes()
        return Block(self.path, text, ends[:count], lines.numbers[firsts[:count]]), used

    def _rows_among(self, records: Block) -> Block:
        blankness, is_below = records.blankness(self._delimiter), records.numbers > self._header_line
        is_filled = blankness != Blankness.SPACES if self.form.rules == 1 else blankness == Blankness.NONE
        if self._header_line:
            could_be_row = (blankness == Blankness.SEPARATORS) | (len(self.names) == 1)
            if count := int((could_be_row & is_below & ~is_filled).sum()):
                self._empty_rows[int(records.numbers[0])] = count
        return records.where(is_filled & is_below)

    def warnings(self) -> list[str]:
        count = sum(self._empty_rows.values())
        return [f"{self.path} has {count:,} empty row(s), which are skipped."] if count else []

    def _read(self, block: Block, types: dict[str, Any]) -> Chunk:
        # An unclosed quote swallows the lines after it, so one more line is added and all must come back.
        has_quotes, decimal_comma = self._has_quoting and b'"' in block.text, self.form.reading.decimal_comma
        extra = b'""' + self._delimiter.encode() * (len(self.names) - 1) + b"\n" if has_quotes else b""
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block.text + extra),
            pyarrow.csv.ReadOptions(column_names=self.names, use_threads=False, block_size=len(block.text + extra) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter, quote_char=has_quotes and '"', newlines_in_values=has_quotes
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=["", r"\N"],
                decimal_point="," if decimal_comma else ".",
            ),
        )
        if len(table) != len(block.ends) + bool(extra):
            raise pa.ArrowInvalid("a quote or a carriage return changes where its lines end")
        return Chunk(table[: len(block.ends)], block.place, decimal_comma)

    def _parse(self, block: Block, columns: Sequence[str], numeric: Collection[str]) -> Chunk:
        self._refuse_second_header(block)
        self._refuse_rows_in_quotes(block)
        with contextlib.suppress(pa.ArrowInvalid):  # as text, a bad number can be traced to its line
            return self._read(block, {name: pa.float64() if name in numeric else pa.string() for name in columns})
        try:
            return self._read(block, dict.fromkeys(columns, pa.string()))
        except pa.ArrowInvalid as error:
            self._refuse_bad_records(block)
            raise DataError(f"{block.place(0)} or after: {error}.") from error

    def _refuse_second_header(self, block: Block) -> None:
        if len(self.names) > 1 and self._header and self._header in block.text:
            pattern = b"(?m)^(%s)?%s\r?$" % (codecs.BOM_UTF8, re.escape(self._header))
            if found := re.search(pattern, block.text):
                place = block.place(int(block.ends.searchsorted(found.start(), "right")))
                raise DataError(f"{place}: the header is repeated. Remove it, or give the parts as separate files.")

    def _refuse_rows_in_quotes(self, block: Block) -> None:
        """Two stray quotes make one valid value of the rows between them. Its first two lines then look like rows."""
        if b'"' not in block.text or block.text.count(b"\n") == len(block.ends):
            return
        delimiter = re.escape(self._delimiter)

        def pattern_like(cell: str) -> str:
            if NUMBER_OR_TRUTH.fullmatch(cell.strip().lower()):
                return rf'(?i:[-+. "\de]*|{NUMBER_OR_TRUTH.pattern}|\\N|NA)'
            start = "" if cell.startswith(" ") else rf"[^ {delimiter}\n]"  # prose has a space after a comma
            return rf'(?:"[^"\n]*"|{start}[^{delimiter}\n]*|)'

        row = delimiter.join(map(pattern_like, self._first_row))
        if (is_suspect := matches(block.records(), rf"^{row}\r?\n\s*{row}\r?\n")).any():
            raise DataError(
                f"{block.place(int(is_suspect.argmax()))}: a quote is not closed on this line, and encloses what looks "
                "like rows. Remove it. If they are one value, save the data as Parquet or JSON lines."
            )

    def _refuse_bad_records(self, block: Block) -> None:
        for row, record in enumerate(block.lines()):
            try:
                found = len(self._split(record, strict=True))
            except csv.Error as error:
                raise DataError(f"{block.place(row)}: a quote is not closed ({error}).") from error
            if found != len(self.names):
                raise DataError(
                    f"{block.place(row)}: expected {len(self.names)} {self._separator_name}-separated fields, but "
                    f"found {found}."
                )

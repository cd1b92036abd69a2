"""CSV and TSV. A row is one line. Tabs go without quoting, as in Criteo's files, unless the first line is quoted."""

import contextlib
import csv
import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from ..chunks import CRITEO_DENSE, CRITEO_SPARSE, LABEL_NAMES, UNNAMED, Chunk, DataError, Form, Piece, check_names
from .lines import BLOCK_BYTES, Block, blocks, first_block

_SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar"}
_HEAD_LINES = 20
_TITLE_FIELDS = 2  # a line above the header with more values than this may be data
_CRITEO = ["label", *CRITEO_DENSE, *CRITEO_SPARSE]
_NUMBER_OR_TRUTH = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|true|false")
_KINDS_OF_CHARACTER = (r"\d", r"[^\W\d_]", r"\s", r"[^\w\s]|_")

Cells = list[str]  # a line's fields, trimmed and in lower case


def _separator(lines: list[str]) -> str:
    """Choose the one that cuts the most lines alike, which commas or bars inside values do not."""

    def evenness(separator: str) -> tuple[int, int]:
        counts = [len(next(csv.reader([line[:100_000].replace("\r", "")], delimiter=separator))) for line in lines]
        return max(((counts.count(count), count) for count in counts if count > 1), default=(0, 0))

    return max(_SEPARATORS, key=evenness)


def _folded(names: Sequence[str]) -> Cells:
    return [name.strip().casefold() for name in names]


def _labels(form: Form) -> set[str]:
    return set(_folded(form.labels or LABEL_NAMES))


def _layouts(form: Form) -> dict[int, Cells]:
    """Return the columns of a row that has no header, by its width: with the labels, and without."""
    columns = _folded(form.columns)
    features = [name for name in columns if name not in _labels(form)]
    return {len(features): features, len(columns): columns}


def _kinds(cell: str) -> set[str]:
    return {kind for kind in _KINDS_OF_CHARACTER if re.search(kind, cell)}


def _could_be_data(line: Cells, header: Cells, below: list[Cells], form: Form) -> bool:
    """Tell a row from a title, for a line above the header, by comparing it with the rows below."""
    names = header if len(line) == len(header) else _layouts(form).get(len(line))
    if names is None or not any(line):
        return False
    for name, cell in zip(names, line, strict=True):
        if not cell or _NUMBER_OR_TRUTH.fullmatch(cell) or name not in header:
            continue
        seen = [_kinds(row[header.index(name)]) for row in below if len(row) == len(header)]
        if not any(seen):
            continue
        if len(line) != len(header):  # as most titles are, so it must look just like a row
            fits = _kinds(cell) in seen
        elif name in _labels(form) or len(line) == 1 or not all(line):  # a spreadsheet pads a title with empty cells
            fits = _kinds(cell) <= set().union(*seen)
        else:
            fits = True  # any text may be an id
        if not fits:
            return False
    return True


def _clear_header(rows: list[Cells], form: Form) -> int | None:
    """Find a line that is mostly known names, or that has some and cannot be a row."""
    labels = set(_folded([*form.labels, *LABEL_NAMES]))
    known = labels | set(_folded([*form.columns, *form.known, *_CRITEO]))
    row_widths = len(form.columns), len(form.columns) - max(len(form.labels), 1)
    for number, (row, following) in enumerate(itertools.pairwise([*rows, rows[-1]])):
        cells = [cell for cell in row if cell]
        matches, names_a_label = sum(cell in known for cell in cells), not labels.isdisjoint(cells)
        looks_right = 2 * matches > len(cells) if len(row) in row_widths else names_a_label or matches > 1
        if looks_right and (len(cells) > _TITLE_FIELDS or len(following) == len(row)):
            return number
        if len(cells) > _TITLE_FIELDS:
            return number if matches > 1 and names_a_label else None
    return None


def _partial_header(rows: list[Cells], form: Form) -> int | None:
    """Find a first line, titles apart, that names any of the expected columns. Its others may have been renamed."""
    columns = _folded(form.columns)
    names = {name for name in columns if not _NUMBER_OR_TRUTH.fullmatch(name)}
    for number, (row, following) in enumerate(itertools.pairwise([*rows, rows[-1]])):
        is_long = sum(map(bool, row)) > _TITLE_FIELDS
        if not names.isdisjoint(row) and (is_long or len(following) == len(row)):
            # A label's value in the label's place shows a row, in which another value happens to be a name.
            has_label = len(row) == len(columns) and any(
                name in _labels(form) and _NUMBER_OR_TRUTH.fullmatch(cell)
                for name, cell in zip(columns, row, strict=True)
            )
            if has_label or any(_could_be_data(above, row, rows[number + 1 :], form) for above in rows[:number]):
                return None
            return number
        if is_long:
            return None
    return None


def _check_columns(path: Path, line: int, names: list[str], form: Form) -> None:
    if form.optional is None:
        return
    unnamed = map(UNNAMED.format, range(1, len(form.columns) + 1))
    settled = {*_folded([*names, *form.optional, *unnamed]), *_labels(form)}
    missing = [name for name in form.columns if name.strip().casefold() not in settled]
    if missing:
        raise DataError(
            f"{path} has no column {', '.join(map(repr, missing))}. Add or rename them in its header, on line {line}. "
            "If that line is a row, put a header above it."
        )


class DelimitedSource:
    def __init__(self, path: Path, form: Form) -> None:
        self.path, head = path, first_block(path)
        lines = list(itertools.islice(head.lines(), _HEAD_LINES))
        self._separator = _separator(lines)
        self._quoted = self._separator != "\t" or all(part[:1] == '"' for part in lines[0].split("\t") if part)
        try:
            self._header_line, self.names = self._header(head, lines, form)
        except csv.Error as error:
            raise DataError(f"{head.place(0)} or soon after: this cannot be split into fields ({error}).") from error
        check_names(path, self.names)
        self.form = dataclasses.replace(form, columns=self.names, has_header=None)

    def _header(self, head: Block, lines: list[str], form: Form) -> tuple[int, list[str]]:
        """Return the header's line number, or 0, and the names of the columns."""
        header = None if form.has_header is False else self._find_header(head, lines, form)
        if header is None:
            return 0, self._names_without_header(head, len(self._split(lines[0])), form)
        cells, line = enumerate(self._split(lines[header]), 1), int(head.numbers[header])
        names = [cell.strip() or UNNAMED.format(number) for number, cell in cells]
        _check_columns(self.path, line, names, form)
        return line, names

    def _split(self, line: str, strict: bool = False) -> list[str]:
        if not self._quoted or '"' not in line:
            return line.split(self._separator)
        return next(csv.reader([line], delimiter=self._separator, strict=strict))

    def _find_header(self, head: Block, lines: list[str], form: Form) -> int | None:
        rows = [_folded(self._split(lines[0]))]
        with contextlib.suppress(csv.Error):  # a bad line is reported when it is read, with its own number
            for line in lines[1:]:
                rows.append(_folded(self._split(line)))
        header = _clear_header(rows, form)
        if header is None:
            return _partial_header(rows, form)
        for number, row in enumerate(rows[:header]):
            if _could_be_data(row, rows[header], rows[header + 1 :], form):
                raise DataError(
                    f"{head.place(number)}: this could be a row, but it is above the header on line "
                    f"{head.numbers[header]}. Move the header to the top, or remove this line if it is a title."
                )
        return header

    def _names_without_header(self, head: Block, count: int, form: Form) -> list[str]:
        if form.has_header is False and not form.columns and count != len(_CRITEO):
            return ["label" if number == 1 and not form.labels else f"col{number}" for number in range(1, count + 1)]
        columns, labels = list(form.columns or _CRITEO), _labels(form)
        for names in (columns, [name for name in columns if name.casefold() not in labels]):
            if len(names) == count:
                return names
        expected = (
            f"the {len(columns)} columns named" if form.columns else "Criteo's 40 (a label, 13 numbers and 26 ids)"
        )
        raise DataError(
            f"{head.place(0)}: found {count} {_SEPARATORS[self._separator]}-separated field(s), and no header that "
            f"names the label ({', '.join(form.labels or LABEL_NAMES)}). Expected {expected}. Name the label with "
            "--label, or the columns with --names."
        )

    def _blocks(self) -> Iterator[Block]:
        return (rest for block in blocks(self.path) if len((rest := block.after_line(self._header_line)).numbers))

    @staticmethod
    def recognises(path: Path) -> bool:
        """Any text may be this, so it is asked last."""
        return True

    def count_rows(self) -> int:
        return sum(len(block.numbers) for block in self._blocks())

    def pieces(self, columns: Sequence[str], numeric: Collection[str] = ()) -> Iterator[Piece]:
        for block in self._blocks():
            yield Piece(len(block.numbers), functools.partial(self._parse, block, columns, numeric))

    def _read(self, block: Block, types: dict[str, Any]) -> Any:
        # An unclosed quote swallows the lines after it, so one more line is added and all must come back.
        extra = self._separator.encode() * (len(self.names) - 1) + b"\n" if self._quoted and b'"' in block.text else b""
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block.text + extra),
            pyarrow.csv.ReadOptions(column_names=self.names, use_threads=False, block_size=4 * BLOCK_BYTES),
            pyarrow.csv.ParseOptions(delimiter=self._separator, quote_char=self._quoted and '"'),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[""]),
        )
        if len(table) != len(block.numbers) + bool(extra):
            raise pa.ArrowInvalid("a quote or a carriage return changes where its lines end")
        return table[: len(block.numbers)]

    def _parse(self, block: Block, columns: Sequence[str], numeric: Collection[str]) -> Chunk:
        with contextlib.suppress(pa.ArrowInvalid):  # as text, a bad number can be traced to its line
            return Chunk(
                self._read(block, {n: pa.float64() if n in numeric else pa.string() for n in columns}), block.place
            )
        try:
            return Chunk(self._read(block, dict.fromkeys(columns, pa.string())), block.place)
        except pa.ArrowInvalid as error:
            self._check_lines(block)
            raise DataError(f"{block.place(0)} or after: {error}.") from error

    def _check_lines(self, block: Block) -> None:
        for row, line in enumerate(block.lines()):
            try:
                found = len(self._split(line, strict=True))
            except csv.Error as error:
                raise DataError(
                    f"{block.place(row)}: a quote is not closed ({error}). A value cannot span lines."
                ) from error
            if found != len(self.names):
                kind = _SEPARATORS[self._separator]
                raise DataError(
                    f"{block.place(row)}: expected {len(self.names)} {kind}-separated fields, but found {found}."
                )

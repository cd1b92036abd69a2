"""Telling a header from titles above it, and from rows."""

import itertools
import re
from collections.abc import Sequence

from ..chunks import CRITEO_DENSE, CRITEO_SPARSE, LABEL_NAMES, DataError, Form, folded
from .lines import Block

NUMBER_OR_TRUTH = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|true|false")
_TITLE_FIELDS = 2  # a line above the header with more values than this may be data
_CRITEO = ["label", *CRITEO_DENSE, *CRITEO_SPARSE]
_KINDS_OF_CHARACTER = (r"\d", r"[^\W\d_]", r"\s", r"[^\w\s]|_")

Cells = list[str]  # a line's fields, folded as names are


def _folded(names: Sequence[str]) -> Cells:
    return [folded(name) for name in names]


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
        if not cell or NUMBER_OR_TRUTH.fullmatch(cell) or name not in header:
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
    names = {name for name in columns if not NUMBER_OR_TRUTH.fullmatch(name)}
    for number, (row, following) in enumerate(itertools.pairwise([*rows, rows[-1]])):
        is_long = sum(map(bool, row)) > _TITLE_FIELDS
        if not names.isdisjoint(row) and (is_long or len(following) == len(row)):
            # A label's value in the label's place shows a row, in which another value happens to be a name.
            has_label = len(row) == len(columns) and any(
                name in _labels(form) and NUMBER_OR_TRUTH.fullmatch(cell)
                for name, cell in zip(columns, row, strict=True)
            )
            if has_label or any(_could_be_data(above, row, rows[number + 1 :], form) for above in rows[:number]):
                return None
            return number
        if is_long:
            return None
    return None


def find_header(head: Block, fields: list[list[str]], form: Form) -> int | None:
    """Return the header's place among the first records, whose `fields` are given."""
    rows = list(map(_folded, fields))
    header = _clear_header(rows, form)
    if header is None:
        return _partial_header(rows, form) if form.columns else _unknown_header(rows[0])
    for number, row in enumerate(rows[:header]):
        if _could_be_data(row, rows[header], rows[header + 1 :], form):
            raise DataError(
                f"{head.place(number)}: this could be a row, but it is above the header on line "
                f"{head.numbers[header]}. Move the header to the top, or remove this line if it is a title."
            )
    return header


def _unknown_header(first: Cells) -> int | None:
    """With no columns named, the only row that could be read is Criteo's, and that has numbers."""
    is_criteos = len(first) in (len(_CRITEO), len(_CRITEO) - 1)
    return None if len(first) == 1 or is_criteos or any(map(NUMBER_OR_TRUTH.fullmatch, first)) else 0


def names_without_header(head: Block, count: int, separator_name: str, form: Form) -> list[str]:
    if form.has_header is False and not form.columns and count not in (1, len(_CRITEO)):
        return ["label" if number == 1 and not form.labels else f"col{number}" for number in range(1, count + 1)]
    columns, labels = list(form.columns or _CRITEO), _labels(form)
    for names in (columns, [name for name in columns if folded(name) not in labels]):
        if len(names) == count:
            return names
    if count == 1:
        tried = separator_name if form.reading.separator else "tab, comma, semicolon or bar"
        raise DataError(f"{head.place(0)}: no {tried} separates its values. Name what does with --separator.")
    expected = f"the {len(columns)} columns named" if form.columns else "Criteo's 40 (a label, 13 numbers and 26 ids)"
    raise DataError(
        f"{head.place(0)}: found {count} {separator_name}-separated field(s), and no header that names the label "
        f"({', '.join(form.labels or LABEL_NAMES)}). Expected {expected}. Name the label with --label, or the "
        "columns with --names."
    )

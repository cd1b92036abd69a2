"""The passes over text that Arrow has no call for: where values and records lie, and which need more work."""

import numpy as np

from ..arrays import Array
from ..codes import Blankness, Spelling
from .jit import helper, kernel

__all__ = ["classify_values", "find_blank_records", "requote"]

_TAB, _NEWLINE, _RETURN, _SPACE, _QUOTE, _BACKSLASH = b'\t\n\r "\\'
_PLUS, _MINUS, _POINT, _ZERO, _NINE, _UPPER_A, _UPPER_F, _LOWER_E = b"+-.09AFe"
_LOWER_CASE = 0x20
_TRUE, _FALSE, _NAN, _MIXED_NAN, _HIVE_NULL = (
    int.from_bytes(word, "big") for word in (b"true", b"false", b"nan", b"NaN", b"\\N")
)
_LONGEST_WORD = len("false")
_EXACT_DIGITS = 15  # a float64 holds every integer of this many
_MALFORMED, _NOT_CLOSED = -1, -2


@helper
def _is_blank(byte: int) -> bool:
    return byte == _SPACE or _TAB <= byte <= _RETURN


@helper
def _after_digits(data: Array, at: int, end: int) -> int:
    while at < end and _ZERO <= data[at] <= _NINE:
        at += 1
    return at


@helper
def _word(data: Array, start: int, end: int) -> tuple[int, int, int]:
    word = lowered = 0
    for at in range(start, end):
        word, lowered = word << 8 | data[at], lowered << 8 | data[at] | _LOWER_CASE
    if word in (_NAN, _MIXED_NAN, _HIVE_NULL):
        return start, start, Spelling.PLAIN.value
    if lowered in (_TRUE, _FALSE):
        return start, end, Spelling.TRUTH.value
    return start, end, Spelling.PLAIN.value


@helper
def _is_exponent(data: Array, at: int, end: int) -> bool:
    if at + 1 >= end or data[at] | _LOWER_CASE != _LOWER_E:
        return False
    digits = at + 1 + (data[at + 1] in (_PLUS, _MINUS))
    return 0 < end - digits <= 3 and _after_digits(data, digits, end) == end


@helper
def _punctuated(data: Array, start: int, end: int) -> tuple[int, int, int]:
    if end - start == 36 and data[start + 8] == data[start + 13] == _MINUS:
        for at in range(start, end):
            if _UPPER_A <= data[at] <= _UPPER_F:
                return start, end, Spelling.UUID.value
    first_digit = start + (data[start] == _MINUS)
    point = _after_digits(data, first_digit, end)
    if not first_digit < point < end:
        return start, end, Spelling.PLAIN.value
    if end - start >= 10 and point == start + 4 and data[point] == data[point + 3] == _MINUS:
        return start, end, Spelling.INSTANT.value
    last = _after_digits(data, point + 1, end) if data[point] == _POINT else point
    if last < end:
        return start, end, Spelling.FLOAT.value if _is_exponent(data, last, end) else Spelling.PLAIN.value
    while data[last - 1] == _ZERO:
        last -= 1
    if last > point + 1:
        return start, last, Spelling.PLAIN.value
    if point - first_digit > _EXACT_DIGITS:
        return start, end, Spelling.FLOAT.value
    is_zero = point == first_digit + 1 and data[first_digit] == _ZERO
    return first_digit if is_zero else start, point, Spelling.PLAIN.value


@helper
def classified(data: Array, start: int, end: int) -> tuple[int, int, int]:
    while start < end and _is_blank(data[start]):
        start += 1
    while start < end and _is_blank(data[end - 1]):
        end -= 1
    is_unicode = is_punctuated = False
    for at in range(start, end):
        is_unicode |= data[at] > 127
        is_punctuated |= data[at] < _ZERO
    if is_unicode:
        return start, end, Spelling.UNICODE.value
    if is_punctuated:
        return _punctuated(data, start, end)
    if end - start <= _LONGEST_WORD:
        return _word(data, start, end)
    return start, end, Spelling.PLAIN.value


@kernel
def classify_values(data: Array, bounds: Array, starts: Array, ends: Array, spellings: Array) -> None:
    # Most columns hold only letters and digits. One pass over all bytes shows that far quicker than one for each value.
    text, has_others = data[bounds[0] : bounds[len(starts)]], False
    for at in range(len(text)):
        has_others |= (text[at] < _ZERO) | (text[at] > 127)
    for i in range(len(starts)):
        starts[i], ends[i], spellings[i] = bounds[i], bounds[i + 1], Spelling.PLAIN.value
    for i in range(len(starts)):
        if has_others or 0 < ends[i] - starts[i] <= _LONGEST_WORD:
            starts[i], ends[i], spellings[i] = classified(data, np.int64(starts[i]), np.int64(ends[i]))


@kernel
def find_blank_records(data: Array, ends: Array, separator: int, blankness: Array) -> None:
    for record in range(len(ends)):
        at = ends[record - 1] if record else 0
        has_separator = has_quotes = False
        while at < ends[record]:
            if data[at] == separator:
                has_separator = True
            elif data[at] == _QUOTE and data[at + 1] == _QUOTE and data[at + 2] != _QUOTE:
                has_quotes = True
                at += 1
            elif data[at] not in (_SPACE, _RETURN, _NEWLINE):
                break
            at += 1
        if at < ends[record] or (has_quotes and not has_separator):
            blankness[record] = Blankness.NONE.value
        else:
            blankness[record] = Blankness.SEPARATORS.value if has_separator else Blankness.SPACES.value


@helper
def _is_separator(data: Array, at: int, separator: Array) -> bool:
    matched = 0
    while matched < len(separator) and data[at + matched] == separator[matched]:
        matched += 1
    return matched == len(separator)


@helper
def _ends_field(data: Array, at: int, separator: Array) -> bool:
    if data[at] == _NEWLINE or (data[at] == _RETURN and data[at + 1] == _NEWLINE):
        return True
    return _is_separator(data, at, separator)


@helper
def _after_spaces(data: Array, at: int, separator: Array) -> int:
    while data[at] == _SPACE and not _is_separator(data, at, separator):
        at += 1
    return at


@helper
def _line_end(data: Array, at: int) -> int:
    while data[at] != _NEWLINE:
        at += 1
    return at


@helper
def _count(data: Array, start: int, end: int, byte: int) -> int:
    count = 0
    for at in range(start, end):
        count += data[at] == byte
    return count


@helper
def _is_escape(data: Array, at: int, escape: int) -> bool:
    return data[at] == escape and data[at + 1] in (_QUOTE, escape)


@helper
def _closing_quote(data: Array, opening: int, limit: int, separator: Array, escape: int) -> int:
    at = opening + 1
    while at < limit:
        if _is_escape(data, at, escape):
            at += 1
        elif data[at] == _QUOTE:
            return at if _ends_field(data, _after_spaces(data, at + 1, separator), separator) else _MALFORMED
        at += 1
    return _NOT_CLOSED


@helper
def _closing_on_line(data: Array, opening: int, line_end: int, separator: Array) -> tuple[int, int]:
    """Return the closing quote, and the byte that escapes those before it."""
    if data[opening] != _QUOTE:
        return _MALFORMED, _QUOTE
    doubled = _closing_quote(data, opening, line_end, separator, _QUOTE)
    if doubled >= 0:
        return doubled, _QUOTE
    escaped = _closing_quote(data, opening, line_end, separator, _BACKSLASH)
    if escaped >= 0:
        return escaped, _BACKSLASH
    return doubled, _QUOTE


@helper
def _encloses_rows(data: Array, record: int, opening: int, closing: int, tabs: int) -> bool:
    """Values seldom hold tabs, so two lines with a row's number of them, between quotes that enclose some, are rows."""
    first_end = _line_end(data, opening)
    first, second = _count(data, record, first_end, _TAB), _count(data, first_end, _line_end(data, first_end + 1), _TAB)
    return first == second == tabs and _count(data, opening, closing, _TAB) > 0


@helper
def _write_quoted(data: Array, at: int, end: int, escape: int, out: Array, written: int) -> int:
    out[written] = _QUOTE
    written += 1
    while at < end:
        at += _is_escape(data, at, escape)
        out[written] = out[written + 1] = data[at]
        written += 2 if data[at] == _QUOTE else 1
        at += 1
    out[written] = _QUOTE
    return written + 1


@kernel
def requote(
    data: Array, separator: Array, new_separator: int, tabs: int, longest: int, is_last: bool, out: Array,
    ends: Array, lines: Array,
) -> tuple[int, int, bool]:  # fmt: skip
    allows_strays = new_separator == _TAB
    at = written = line = records = 0
    while at < len(data):
        record, lines[records], line_end = at, line, _line_end(data, at)
        while True:
            opening = _after_spaces(data, at, separator)
            closing, escape = _closing_on_line(data, opening, line_end, separator)
            if closing == _NOT_CLOSED:
                closing = _closing_quote(data, opening, min(len(data), record + longest), separator, _QUOTE)
                if closing == _NOT_CLOSED and len(data) < record + longest and not is_last:
                    return records, record, False
                if closing < 0 and not allows_strays:
                    return records, record, True
                if closing >= 0 and allows_strays and _encloses_rows(data, record, opening, closing, tabs):
                    closing = _MALFORMED
                if closing >= 0:
                    line, line_end = line + _count(data, opening, closing, _NEWLINE), _line_end(data, closing)
            if closing >= 0:
                written = _write_quoted(data, opening + 1, closing, escape, out, written)
                at = _after_spaces(data, closing + 1, separator)
            else:
                start = at
                while not _ends_field(data, at, separator):
                    at += 1
                if data[start] == _QUOTE:
                    written = _write_quoted(data, start, at, -1, out, written)
                else:
                    for place in range(start, at):
                        out[written] = data[place]
                        written += 1
            if not _is_separator(data, at, separator):
                break
            out[written] = new_separator
            at, written = at + len(separator), written + 1
        out[written] = _NEWLINE
        at, written, line = line_end + 1, written + 1, line + 1
        ends[records] = written
        records += 1
    return records, at, False

"""What a server refuses to work on."""

import itertools
from typing import Any

from ..data.chunks import MAX_COLUMNS, DataError

MAX_BODY_BYTES = 8 << 20
MAX_ROWS = 10_000
MAX_LIST_LENGTH = 4096
MAX_REPEATED_BYTES = 64 << 20  # of the values that stand for every row, once they are repeated
_MAX_DEPTH = 8
_MAX_CELLS = 1 << 22  # objects become tables, with a cell for each name that any of them has


class TooLarge(DataError):
    """A request is past a limit."""


def check_rows(name: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise TooLarge(f"{name} has {rows:,} rows, and a request may have {MAX_ROWS:,}. Send them in several.")


def check_list_length(name: str, length: int) -> None:
    if length > MAX_LIST_LENGTH:
        raise TooLarge(f"{name} has a list of {length:,} entries, and the limit is {MAX_LIST_LENGTH:,}.")


def check_nesting(data: Any) -> None:
    """Refuse JSON that would take far more memory as columns than it does as text."""
    level = [data]
    for _ in range(_MAX_DEPTH):
        objects = list(filter(dict.__instancecheck__, level))
        names = len(set().union(*objects))
        if names > MAX_COLUMNS or names * len(objects) > _MAX_CELLS:
            raise TooLarge(f"The request has {names:,} different names in {len(objects):,} objects, which is too many.")
        inner = itertools.chain(map(dict.values, objects), filter(list.__instancecheck__, level))
        if not (level := list(itertools.chain.from_iterable(inner))):
            return
    raise TooLarge(f"The request nests lists and objects over {_MAX_DEPTH} deep.")

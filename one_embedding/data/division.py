"""Dividing the parsing among ranks. All still get every row, so batches do not depend on their number."""

from collections.abc import Iterator
from typing import NamedTuple

from ..transport.group import Group, portable
from .batches import in_background
from .examples import Examples

_LONGEST_STRETCH = 1 << 20  # rows that one rank takes whole. The others can work only so far ahead of it
_STRETCHES_PER_RANK = 10  # at least, so that no rank gets over a tenth more than its share
_PARTS_AHEAD = 64


class Parsed(NamedTuple):
    first: int  # its first row's number in the dataset
    examples: Examples


class Division:
    """Deals stretches of rows, each to the rank that has the fewest. All ranks ask alike, and so agree."""

    def __init__(self, start: int, stop: int, group: Group) -> None:
        self._start, self._stop, self._rank, self._loads = start, stop, group.rank, [0] * group.size
        self._longest = min(_LONGEST_STRETCH, (stop - start) // (_STRETCHES_PER_RANK * group.size))
        self._dealt_until, self._is_own = start, False

    def may_need(self, first: int, rows: int) -> bool:
        """For a file or a row group. A long one is read by every rank, and dealt piece by piece."""
        if first + rows <= self._start:
            return False
        is_open = first + rows > self._dealt_until
        return True if is_open and rows > self._longest else self.takes(first, rows)

    def takes(self, first: int, rows: int) -> bool:
        """For a piece."""
        if first + rows <= self._start:
            return False
        if first + rows > self._dealt_until:
            owner = self._loads.index(min(self._loads))
            self._loads[owner] += min(first + rows, self._stop) - max(first, self._start)
            self._dealt_until, self._is_own = first + rows, owner == self._rank
        return self._is_own


def exchanged(own_parts: Iterator[Parsed], start: int, stop: int, group: Group) -> Iterator[Examples]:
    """Yield all ranks' parts in order. Each item is collective, and an error on one rank is raised on all."""
    if group.size == 1:
        yield from (part.examples for part in own_parts)
        return
    coming, at = in_background(own_parts, _PARTS_AHEAD), start
    waiting: Parsed | Exception | None = None
    while at < stop:
        try:
            waiting = waiting or next(coming, None)
        except Exception as error:
            waiting = portable(error)
        is_due = isinstance(waiting, Parsed) and waiting.first == at
        offers = group.all_gather_object("sharing rows", waiting if is_due or isinstance(waiting, Exception) else None)
        part = next((offer for offer in offers if isinstance(offer, Parsed)), None)
        if part is None:  # an error waits until the rows before it are used up
            raise next(offer for offer in offers if isinstance(offer, Exception))
        waiting, at = None if is_due else waiting, at + len(part.examples)
        yield part.examples

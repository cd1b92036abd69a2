"""Histories as the rows that a trainer reads. A row is a user, some items, and how many of the last are targets."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..examples import Bags, Examples
from ..ragged import Ragged
from .histories import Block

START = 0  # the key that stands before a user's first item, so that the user's columns alone can predict that item


class Sequences(NamedTuple):
    users: np.ndarray
    items: Ragged
    targets: np.ndarray

    @classmethod
    def of(cls, examples: Examples) -> "Sequences":
        items = Ragged(examples.bags.offsets, examples.bags.keys)
        return cls(np.ascontiguousarray(examples.ids[:, 0]), items, examples.labels[:, 0].astype(np.int64))

    def examples(self) -> Examples:
        nothing = np.empty((len(self.users), 0), np.float32)
        bags = Bags(self.items.lengths[:, None], self.items.values, np.ones(len(self.items.values), np.float32))
        labels = self.targets[:, None].astype(np.float32)
        return Examples(nothing, nothing > 0, self.users[:, None], labels, nothing, nothing.astype(np.int64), bags)


def with_start(items: Ragged, start: int = START) -> Ragged:
    return Ragged(np.arange(len(items) + 1), np.full(len(items), start)).followed_by(items)


def windows(block: Block, length: int, has_start: bool) -> Sequences:
    """Cut each history, from its end, into rows of at most `length` inputs. Every new item is a target once."""
    items = block.items.without_last(block.held)
    if has_start:
        items = with_start(items)
    targets = np.maximum(items.lengths - np.maximum(block.known + has_start, 1), 0)
    counts = -(-targets // length)
    cuts = Ragged.of_lengths(counts, np.empty(counts.sum()))
    users, skipped = cuts.owners, cuts.positions * length
    stops = items.offsets[users + 1] - skipped
    starts = np.maximum(stops - length - 1, items.offsets[users])
    rows = Ragged.of_spans(items.values, starts, stops - starts)
    return Sequences(block.users[users], rows, np.minimum(targets[users] - skipped, length))


def held_out(block: Block, most: int) -> Sequences:
    """Return a row for each user who has a history, and items held out after it."""
    users = np.flatnonzero((block.held > 0) & (block.items.lengths > block.held))[:most]
    return Sequences(block.users[users], block.items.take(users), block.held[users])


class SequenceRows:
    """Rows that are made again, a block of users at a time, whenever they are read."""

    def __init__(self, make: Callable[[], Iterator[Sequences]]) -> None:
        self._make = make
        sizes = [(len(block.users), int(block.targets.sum())) for block in make()]
        self._rows, self.targets = sum(rows for rows, _ in sizes), sum(targets for _, targets in sizes)

    def __len__(self) -> int:
        return self._rows

    def read(self, skip: int = 0) -> Iterator[Examples]:
        for block in self._make():
            if skip < len(block.users):
                yield block.examples()[skip:] if skip else block.examples()
            skip = max(skip - len(block.users), 0)

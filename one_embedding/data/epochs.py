"""Training batches, read from a position that a checkpoint can hold."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from .batches import rebatched, shuffled_batches, window_rows
from .examples import Examples


class Cursor(NamedTuple):
    """Names a batch. Rows are shuffled within windows, and each window is cut into batches."""

    epoch: int = 0
    window: int = 0
    batch: int = 0


class Batch(NamedTuple):
    cursor: Cursor
    examples: Examples
    dropped: Examples | None  # the rows from among these that negative sampling left out
    epochs_done: float  # after it

    @property
    def next_cursor(self) -> Cursor:
        return self.cursor._replace(batch=self.cursor.batch + 1)


class Window(NamedTuple):
    examples: Examples  # all of its rows, in the order of the files
    batches: list[Batch]  # those from the cursor on


class ExampleRows(Protocol):
    def __len__(self) -> int: ...

    def read(self, skip: int = 0) -> Iterator[Examples]: ...


class BatchSource(Protocol):
    """What the training loop reads. It need not know how long it is, or ever end."""

    def windows(self, cursor: Cursor) -> Iterator[Window]:
        """Yield the same batches from a cursor on, whenever it is asked."""


@dataclass(frozen=True)
class Epochs:
    """Passes over some rows. A window's shuffle is seeded by its position, so no generator is saved."""

    rows: ExampleRows
    epochs: int
    batch_size: int
    ids_per_row: float
    negative_rate: float
    seed: int

    def windows(self, cursor: Cursor) -> Iterator[Window]:
        size = window_rows(self.batch_size, self.ids_per_row)
        for epoch in range(cursor.epoch, self.epochs):
            first = cursor.window if epoch == cursor.epoch else 0
            for number, rows in enumerate(rebatched(self.rows.read(first * size), size, math.inf), first):
                batches = self._shuffled(rows, epoch, number, rows_before=number * size)
                yield Window(rows, [batch for batch in batches if batch.cursor >= cursor])

    def _shuffled(self, rows: Examples, epoch: int, window: int, rows_before: int) -> Iterator[Batch]:
        random = np.random.default_rng([self.seed, epoch, window])
        shuffled = shuffled_batches(rows, self.batch_size, self.negative_rate, random)
        for index, (kept, dropped) in enumerate(shuffled):
            rows_done = rows_before + len(rows) * (index + 1) / len(shuffled)
            yield Batch(Cursor(epoch, window, index), kept, dropped, epoch + rows_done / len(self.rows))

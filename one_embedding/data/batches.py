"""Streams of model inputs."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ..transport.world import WORLD
from .chunks import Piece
from .examples import Examples, convert, find_columns
from .schema import Schema
from .sources import find_column
from .watching import WatchedSource

T = TypeVar("T")
_SHUFFLE_ROWS = 65536
BATCH_IDS = 1 << 20  # that a model looks up at once. A single row may have more
WINDOW_IDS = 1 << 23  # that are shuffled together
_PARSERS = 2


class Log:
    """Files read as one run of rows."""

    def __init__(
        self, sources: Sequence[WatchedSource], schema: Schema, training: bool = False, labelled: bool = True,
        keep: Sequence[str] = (),
    ) -> None:  # fmt: skip
        self.sources, self._schema = sources, schema
        self._spellings = [find_columns(source, schema, training, labelled) for source in sources]
        self._kept = [{name: find_column(source, name) for name in keep} for source in sources]
        self._counts = [source.count_rows() for source in sources]
        self.rows = sum(self._counts)
        if not self.rows:
            raise ValueError(f"{', '.join(str(source.path) for source in sources)} has no rows.")

    def lacking(self, column: str) -> list[Path]:
        """Return the files that do not have an optional column."""
        return [source.path for source, own in zip(self.sources, self._spellings, strict=True) if column not in own]

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[Examples]:
        """Yield these rows in order. Text before them is not parsed."""
        kept_types = None
        for examples in _in_parallel(self._jobs(start, self.rows if stop is None else stop)):
            if examples.kept is not None:
                kept_types = kept_types or examples.kept.schema
                examples = dataclasses.replace(examples, kept=examples.kept.cast(kept_types))
            yield examples

    def _jobs(self, start: int, stop: int) -> Iterator[Callable[[], Examples]]:
        at = 0
        for source, spelling, kept, count in zip(self.sources, self._spellings, self._kept, self._counts, strict=True):
            end = at + count
            numeric = {spelling[name] for name in self._schema.dense if name != self._schema.group} - {*kept.values()}
            columns = list(dict.fromkeys([*spelling.values(), *kept.values()]))
            for piece in source.pieces(columns, numeric) if start < end and at < stop else ():
                if at + piece.rows > start:
                    yield partial(self._convert, piece, spelling, kept, slice(max(start - at, 0), stop - at))
                at += piece.rows
                if at >= stop:
                    return
            at = end

    def _convert(self, piece: Piece, spelling: dict[str, str], kept: dict[str, str], rows: slice) -> Examples:
        chunk = piece.parse()
        examples = convert(chunk, self._schema, spelling)
        if kept:
            copied = pa.table({name: chunk.columns[own] for name, own in kept.items()})
            examples = dataclasses.replace(examples, kept=copied)
        return examples[rows] if rows.start or rows.stop < piece.rows else examples


def _in_parallel(jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
    with ThreadPoolExecutor(_PARSERS, thread_name_prefix="one-embedding-parser") as pool:
        running: deque[Future[T]] = deque()
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > _PARSERS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def cut(examples: Examples, most_rows: int, most_ids: float = BATCH_IDS) -> list[Examples]:
    """Cut rows into batches, each as long as the two limits allow, and at least one row long."""
    if len(examples) <= most_rows and examples.id_count <= most_ids:
        return [examples]
    ids_before, batches, start = np.concatenate([[0], examples.ids_by_row.cumsum()]), [], 0
    while start < len(examples):
        fitting = int(ids_before.searchsorted(min(ids_before[start] + most_ids, ids_before[-1]), "right")) - 1
        stop = max(min(start + most_rows, fitting), start + 1)
        batches.append(examples[start:stop])
        start = stop
    return batches


def rebatched(stream: Iterable[Examples], most_rows: int, most_ids: float = BATCH_IDS) -> Iterator[Examples]:
    """Yield the batches that `cut` would make of the whole stream, however that is divided."""
    waiting: list[Examples] = []
    for examples in stream:
        waiting.append(examples)
        if sum(map(len, waiting)) >= most_rows or sum(part.id_count for part in waiting) > most_ids:
            batches = cut(Examples.join(waiting), most_rows, most_ids)
            waiting = [batches.pop()] if len(batches[-1]) < most_rows else []  # it may still grow
            yield from batches
    if waiting:
        yield Examples.join(waiting)


def window_rows(batch_size: int, ids_per_row: float = 1) -> int:
    """Rows are shuffled within windows, so that memory is bounded and a log's order in time mostly stays."""
    return batch_size * math.ceil(min(_SHUFFLE_ROWS, WINDOW_IDS / max(ids_per_row, 1)) / batch_size)


def shuffled_batches(
    window: Examples, size: int, negative_rate: float, random: np.random.Generator
) -> list[tuple[Examples, Examples | None]]:
    """Return each batch to train on, with the rows that negative sampling has dropped from among its own."""
    order = random.permutation(len(window))
    if negative_rate == 1:
        return [(window[order[start : start + size]], None) for start in range(0, len(order), size)]
    is_kept = (window.labels[order, 0] > 0) | (random.random(len(order)) < negative_rate)
    starts = np.flatnonzero(is_kept)[size::size]
    stretches = zip(np.split(order, starts), np.split(is_kept, starts), strict=True)
    return [(window[rows[kept]], window[rows[~kept]]) for rows, kept in stretches if kept.any()]


def in_background(stream: Iterator[T]) -> Iterator[T]:
    """Prepare the next item on another thread while the caller works on this one."""
    with ThreadPoolExecutor(1, thread_name_prefix="one-embedding-reader") as reader:
        coming = reader.submit(next, stream, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, stream, None)
            yield item


def own_share(examples: Examples) -> Examples:
    """Return this rank's rows of a batch that all ranks have read. There may be none."""
    if WORLD.size == 1:
        return examples
    return examples[len(examples) * WORLD.rank // WORLD.size : len(examples) * (WORLD.rank + 1) // WORLD.size]

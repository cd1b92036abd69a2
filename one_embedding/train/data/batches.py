"""Streams of model inputs."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ...transport.world import RANK, WORLD_SIZE
from .chunks import Piece, Source
from .examples import Examples, convert, find_columns
from .schema import Schema
from .sources import find_column

T = TypeVar("T")
_SHUFFLE_ROWS = 65536
_PARSERS = 2


class Log:
    """Files read as one run of rows."""

    def __init__(
        self, sources: Sequence[Source], schema: Schema, training: bool = False, labelled: bool = True,
        keep: Sequence[str] = (),
    ) -> None:  # fmt: skip
        self._sources, self._schema = sources, schema
        self._spellings = [find_columns(source, schema, training, labelled) for source in sources]
        self._kept = [{name: find_column(source, name) for name in keep} for source in sources]
        self._counts = [source.count_rows() for source in sources]
        self.rows = sum(self._counts)
        if not self.rows:
            raise ValueError(f"{', '.join(str(source.path) for source in sources)} has no rows.")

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
        for source, spelling, kept, count in zip(self._sources, self._spellings, self._kept, self._counts, strict=True):
            end = at + count
            numeric = {spelling[name] for name in self._schema.dense if name != self._schema.group} - {*kept.values()}
            columns = list(dict.fromkeys([*spelling.values(), *kept.values()]))
            for piece in source.pieces(columns, numeric) if start < end and at < stop else ():
                if at + piece.rows > start:
                    yield partial(self._convert, piece, spelling, kept, slice(max(start - at, 0), stop - at))
                at += piece.rows
                if at >= stop:
                    return
            if start < end and at != end:
                raise ValueError(f"{source.path} has changed while it was being read.")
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


def rebatched(stream: Iterable[Examples], size: int) -> Iterator[Examples]:
    """Yield batches of `size` rows, and the rest last."""
    waiting: list[Examples] = []
    for examples in stream:
        waiting.append(examples)
        if sum(map(len, waiting)) >= size:
            joined = Examples.join(waiting)
            whole = len(joined) // size * size
            yield from (joined[start : start + size] for start in range(0, whole, size))
            waiting = [joined[whole:]] if whole < len(joined) else []
    if waiting:
        yield Examples.join(waiting)


def window_rows(batch_size: int) -> int:
    """Rows are shuffled within windows, so that memory is bounded and a log's order in time mostly stays."""
    return batch_size * math.ceil(_SHUFFLE_ROWS / batch_size)


def shuffled_batches(window: Examples, size: int, negative_rate: float, random: np.random.Generator) -> list[Examples]:
    order = random.permutation(len(window))
    if negative_rate < 1:
        order = order[(window.labels[order, 0] > 0) | (random.random(len(order)) < negative_rate)]
    return [window[order[start : start + size]] for start in range(0, len(order), size)]


def in_background(stream: Iterator[T]) -> Iterator[T]:
    """Prepare the next item on another thread while the caller works on this one."""
    with ThreadPoolExecutor(1, thread_name_prefix="one-embedding-reader") as reader:
        coming = reader.submit(next, stream, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, stream, None)
            yield item


def own_share(examples: Examples) -> Examples:
    """Return this rank's rows of a batch that all ranks have read. There may be none."""
    if WORLD_SIZE == 1:
        return examples
    return examples[len(examples) * RANK // WORLD_SIZE : len(examples) * (RANK + 1) // WORLD_SIZE]

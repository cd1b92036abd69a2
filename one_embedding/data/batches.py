"""Cutting, shuffling and sharing out streams of examples."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from ..kernels.threads import get_num_threads, parallel
from ..transport.group import Group
from .examples import Examples

T = TypeVar("T")
_SHUFFLE_ROWS = 65536
BATCH_IDS = 1 << 20  # that a model looks up at once. A single row may have more
WINDOW_IDS = 1 << 23  # that are shuffled together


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


def _taken(window: Examples, places: list[np.ndarray]) -> list[Examples]:
    batches = [window] * len(places)

    def take(start: int, stop: int) -> None:
        batches[start:stop] = [window[rows] for rows in places[start:stop]]

    parallel(take, len(places), window.ids.nbytes // len(places))
    return batches


def shuffled_batches(
    window: Examples, size: int, negative_rate: float, random: np.random.Generator
) -> list[tuple[Examples, Examples | None]]:
    """Return each batch to train on, with the rows that negative sampling has dropped from among its own."""
    order = random.permutation(len(window))
    if negative_rate == 1:
        return [(batch, None) for batch in _taken(window, np.split(order, range(size, len(order), size)))]
    is_kept = (window.labels[order, 0] > 0) | (random.random(len(order)) < negative_rate)
    starts = np.flatnonzero(is_kept)[size::size]
    stretches = zip(np.split(order, starts), np.split(is_kept, starts), strict=True)
    return [(window[rows[kept]], window[rows[~kept]]) for rows, kept in stretches if kept.any()]


def in_background(stream: Iterator[T], ahead: int = 1) -> Iterator[T]:
    """Prepare the next items on another thread while the caller works on this one."""
    reader = ThreadPoolExecutor(1, thread_name_prefix="one-embedding-reader")
    try:
        coming = deque(reader.submit(next, stream, None) for _ in range(ahead))
        while (item := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, stream, None))
            yield item
    finally:
        reader.shutdown(cancel_futures=True)


def read_ahead(stream: Iterator[T], group: Group) -> Iterator[T]:
    """Ranks exchange what they have parsed, which only their own threads may do. They parse ahead by themselves."""
    return in_background(stream) if group.size == 1 else stream


def in_parallel(jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Yield the jobs' results in order."""
    threads = get_num_threads()
    with ThreadPoolExecutor(threads, thread_name_prefix="one-embedding-parser") as pool:
        running: deque[Future[T]] = deque()
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def own_share(examples: Examples, group: Group) -> Examples:
    """Return this rank's rows of a batch that all ranks have read. There may be none."""
    if group.size == 1:
        return examples
    return examples[len(examples) * group.rank // group.size : len(examples) * (group.rank + 1) // group.size]

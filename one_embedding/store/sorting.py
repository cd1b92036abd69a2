"""Streams of rows in order of key, in bounded memory. Keys are ordered as unsigned, like their big-endian bytes."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from .rows import RowLayout, Rows
from .snapshots import records
from .snapshots.segment import SegmentWriter

RUN_BYTES = 48 << 20


def _in_order(batches: list[Rows]) -> Rows:
    rows = Rows.join(batches)
    return rows.take(np.argsort(rows.keys.view(np.uint64), kind="stable"))


def aligned(streams: list[Iterator[Rows]]) -> Iterator[list[Rows | None]]:
    """Cut sorted streams at the same keys. Each item has every stream's rows of one range, or None past its end."""
    heads = [next(stream, None) for stream in streams]
    while ends := [head.keys.view(np.uint64)[-1] for head in heads if head is not None]:
        bound, parts = min(ends), list(heads)
        for number, head in enumerate(heads):
            if head is not None:
                cut = np.searchsorted(head.keys.view(np.uint64), bound, "right")
                parts[number] = head.take(slice(cut))
                heads[number] = head.take(slice(cut, None)) if cut < len(head.keys) else next(streams[number], None)
        yield parts


def _runs(batches: Iterable[Rows], size: int) -> Iterator[Rows]:
    waiting: list[Rows] = []
    for rows in batches:
        waiting.append(rows)
        if sum(len(part.keys) for part in waiting) >= size:
            yield _in_order(waiting)
            waiting = []
    if waiting:
        yield _in_order(waiting)


def sorted_rows(batches: Iterable[Rows], width: int, scratch: Path | None = None) -> Iterator[Rows]:
    """Sort in runs that fit in memory, spill them to a file under `scratch`, and merge. Yields no empty batch."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        file = SegmentWriter(
            Path(folder), RowLayout(width)
        )  # the open file outlasts its folder, so a kill leaks nothing
    size, spans = max(1, RUN_BYTES // file.record_bytes), []
    for run in _runs(batches, size):
        spans.append((file.records, file.records + len(run.keys)))
        file.append(records.encode(run))
    step = max(16, size // max(len(spans), 1))

    def read(start: int, stop: int) -> Iterator[Rows]:
        return (records.decode(file.read_records(at, min(at + step, stop))) for at in range(start, stop, step))

    for parts in aligned([read(*span) for span in spans]):
        yield _in_order([part for part in parts if part is not None])

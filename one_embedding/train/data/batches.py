"""Streams of model inputs."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from . import values
from .chunks import DataError, Source
from .schema import Schema
from .sources import find_column

T = TypeVar("T")
_SHUFFLE_ROWS = 65536


@dataclass(frozen=True)
class Examples:
    dense: np.ndarray  # (n, dense columns) float32, scaled
    ids: np.ndarray  # (n, sparse columns) int64
    labels: np.ndarray  # (n,) float32, zeros if they were not asked for
    file_bytes: np.ndarray  # (n,) each row's share of the input, for progress
    kept: Any = None  # an Arrow table of raw columns to copy to the output

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | np.ndarray) -> "Examples":
        kept = None if self.kept is None else self.kept[rows]
        return Examples(self.dense[rows], self.ids[rows], self.labels[rows], self.file_bytes[rows], kept)

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        arrays = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("dense", "ids", "labels", "file_bytes")
        )
        dense, ids, labels, file_bytes = arrays
        return cls(
            dense,
            ids,
            labels,
            file_bytes,
            None if parts[0].kept is None else pa.concat_tables(part.kept for part in parts),
        )


def find_columns(source: Source, schema: Schema, labelled: bool, keep: Sequence[str] = ()) -> dict[str, str]:
    """Map each column that is needed to its spelling in this file."""
    wanted = [*([schema.label] if labelled else []), *schema.dense, *schema.sparse, *keep]
    return {name: find_column(source, name) for name in wanted}


def read_examples(
    sources: Sequence[Source], schema: Schema, labelled: bool, keep: Sequence[str] = ()
) -> Iterator[Examples]:
    """Yield every row once, in order."""
    rows, kept_types = 0, None
    spellings = [find_columns(source, schema, labelled, keep) for source in sources]
    for source, spelling in zip(sources, spellings, strict=True):
        for chunk in source.chunks(list(dict.fromkeys(spelling.values()))):
            size = len(chunk.columns)
            labels = values.labels(chunk, spelling[schema.label]) if labelled else np.zeros(size, np.float32)
            dense, ids = np.empty((len(schema.dense), size), np.float32), np.empty((len(schema.sparse), size), np.int64)
            for column, name, mean, deviation in zip(dense, schema.dense, schema.means, schema.deviations, strict=True):
                column[:] = (values.compress(values.numbers(chunk, spelling[name])) - mean) / deviation
            dense[np.isnan(dense)] = 0
            for keys, name in zip(ids, schema.sparse, strict=True):
                keys[:] = values.keys(chunk, spelling[name], name)
            kept = None
            if keep:
                kept = pa.table({name: chunk.columns[spelling[name]] for name in keep})
                kept_types = kept_types or kept.schema
                kept = kept.cast(kept_types)
            rows += size
            yield Examples(
                dense.T.copy(), ids.T.copy(), labels, np.full(size, chunk.file_bytes / size, np.float32), kept
            )
    if not rows:
        raise DataError(f"{', '.join(str(source.path) for source in sources)} has no rows.")


def rebatched(stream: Iterable[Examples], size: int) -> Iterator[Examples]:
    """Yield batches of `size` rows, and the rest last."""
    waiting: list[Examples] = []
    for examples in stream:
        waiting.append(examples)
        if sum(map(len, waiting)) >= size:
            joined = Examples.join(waiting) if len(waiting) > 1 else examples
            whole = len(joined) // size * size
            yield from (joined[start : start + size] for start in range(0, whole, size))
            waiting = [joined[whole:]] if whole < len(joined) else []
    if waiting:
        yield Examples.join(waiting)


def shuffled(stream: Iterable[Examples], random: np.random.Generator) -> Iterator[Examples]:
    """Shuffle within windows of a fixed size, so that memory is bounded and a log's order in time mostly stays."""
    return (window[random.permutation(len(window))] for window in rebatched(stream, _SHUFFLE_ROWS))


def in_background(stream: Iterator[T]) -> Iterator[T]:
    """Prepare the next item on another thread while the caller works on this one."""
    with ThreadPoolExecutor(1, thread_name_prefix="one-embedding-reader") as reader:
        coming = reader.submit(next, stream, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, stream, None)
            yield item

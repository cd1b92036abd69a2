"""The part of petastorm that OneFlow's click models use, on PyArrow."""

import itertools
import os
import random
import urllib.parse
from collections import deque, namedtuple
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

RowGroup: TypeAlias = tuple[str, int]


def _files(url: str) -> list[str]:
    scheme, separator, path = url.partition("://")
    if separator and scheme != "file":
        raise ValueError(f"make_batch_reader reads local files only, but got {url!r}. Install petastorm for others.")
    local = path if separator else url
    local = local if os.path.exists(local) else urllib.parse.unquote(local)
    return sorted(pa.dataset.dataset(local, format="parquet").files)


def _array(name: str, column: pa.ChunkedArray) -> np.ndarray:
    if column.null_count and pa.types.is_integer(column.type):
        raise ValueError(f"The integer column {name!r} has nulls, which would turn its values into floats. Fill them.")
    values = column.to_numpy()
    is_lists = pa.types.is_nested(column.type) and len(values)
    return np.stack(values) if is_lists else np.require(values, requirements="W")


class BatchReader:
    """Yields a named tuple of arrays for each row group. Threads read ahead, and the order does not depend on them."""

    def __init__(self, epochs: Iterator[list[RowGroup]], names: list[str], workers: int) -> None:
        self._groups, self._names = itertools.chain.from_iterable(epochs), names
        self._tuple: Any = namedtuple("RowGroup", names, rename=True)  # type: ignore[misc]
        self._pool, self._ahead = ThreadPoolExecutor(workers, "one-embedding-reader"), workers + 1
        self._reading: deque[Future[Any]] = deque()

    def _read(self, file: str, number: int) -> Any:
        with pq.ParquetFile(file) as source:
            if missing := set(self._names) - set(source.schema_arrow.names):
                raise ValueError(f"{file} lacks the columns {sorted(missing)}, which the first file has.")
            table = source.read_row_group(number, self._names)
        return self._tuple(*(_array(name, table[name]) for name in self._names))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        for group in itertools.islice(self._groups, self._ahead - len(self._reading)):
            self._reading.append(self._pool.submit(self._read, *group))
        if not self._reading:
            raise StopIteration
        return self._reading.popleft().result()

    def stop(self) -> None:
        self._groups = itertools.chain()
        self._reading.clear()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def join(self) -> None:
        self._pool.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
        self.join()


def make_batch_reader(
    dataset_url_or_urls: str | Sequence[str] = (),
    *,
    urls: str | Sequence[str] = (),
    schema_fields: Sequence[str] | None = None,
    workers_count: int = 10,
    shuffle_row_groups: bool = True,
    num_epochs: int | None = 1,
    seed: int | None = None,
    shard_seed: int | None = None,
    shard_count: int | None = None,
    cur_shard: int | None = None,
) -> BatchReader:
    """Read Parquet files or folders `num_epochs` times, or for ever. Each row group belongs to one shard."""
    given, shard, shards = dataset_url_or_urls or urls, cur_shard or 0, 1 if shard_count is None else shard_count
    if (
        (cur_shard is None) != (shard_count is None)
        or not 0 <= shard < shards
        or (num_epochs is not None and num_epochs < 1)
    ):
        raise ValueError(f"make_batch_reader: cannot read shard {cur_shard} of {shard_count} for {num_epochs} epochs.")
    files = [file for url in ([given] if isinstance(given, str) else given) for file in _files(url)]
    groups = [(file, number) for file in files for number in range(pq.read_metadata(file).num_row_groups)]
    if len(groups) < shards:
        raise ValueError(f"make_batch_reader: {given} hold {len(groups)} row groups, too few for {shards} shard(s).")
    if shard_seed is not None and shards > 1:
        random.Random(shard_seed).shuffle(groups)
    own, order = groups[shard::shards], random.Random(shard_seed if seed is None else seed)
    passes = itertools.count() if num_epochs is None else range(num_epochs)
    epochs = (order.sample(own, len(own)) if shuffle_row_groups else own for _ in passes)
    return BatchReader(epochs, list(schema_fields or pq.read_schema(files[0]).names), workers_count)

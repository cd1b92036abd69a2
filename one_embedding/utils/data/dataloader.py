"""`DataLoader`."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from ..._tensor import Tensor
from ...core.base import map_tensors
from ...core.generator import Generator, numbers
from ...kernels.arrays import gpu_count
from .collation import default_collate, default_convert
from .dataset import IterableDataset
from .sampler import BatchSampler, RandomSampler, SequentialSampler, check_count
from .workers import Exhausted, Fetcher, Workers

T = TypeVar("T", covariant=True)


class DataLoader(Generic[T]):
    """Yields a dataset's batches, in an order that does not depend on `num_workers` unless the dataset is a stream.

    Each worker process keeps `prefetch_factor` batches ready. `timeout` is in seconds, and 0 waits for ever.
    `batch_size=None` yields single samples. `pin_memory` takes effect where there is a GPU.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool = False,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int = 2,
        persistent_workers: bool = False,
    ) -> None:
        is_stream, has_order = (
            isinstance(dataset, IterableDataset),
            bool(shuffle) + (sampler is not None) + (batch_sampler is not None),
        )
        for broken, rule in (
            (
                has_order > 1 - is_stream,
                "give at most one of shuffle, sampler and batch_sampler, and none for a stream",
            ),
            (
                batch_sampler is not None and (batch_size != 1 or drop_last),
                "batch_sampler excludes batch_size and drop_last",
            ),
            (batch_size is None and drop_last, "drop_last needs a batch_size"),
            (timeout < 0, "timeout must not be negative"),
            (
                not num_workers and (timeout or persistent_workers or multiprocessing_context),
                "timeout, persistent_workers and multiprocessing_context need workers",
            ),
        ):
            if broken:
                raise ValueError(f"DataLoader: {rule}.")
        self.batch_size = (
            None if batch_size is None or batch_sampler is not None else check_count("batch_size", batch_size)
        )
        if sampler is None and not is_stream:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if self.batch_size and not is_stream:
            batch_sampler = BatchSampler(sampler, self.batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler, self.drop_last = dataset, sampler, batch_sampler, drop_last
        self.collate_fn = collate_fn or (default_convert if batch_size is None else default_collate)
        self.num_workers, self.prefetch_factor = (
            check_count("num_workers", num_workers, 0),
            check_count("prefetch_factor", prefetch_factor),
        )
        self.pin_memory, self.timeout, self.generator = pin_memory, timeout, generator
        self.worker_init_fn, self.multiprocessing_context = worker_init_fn, multiprocessing_context
        self.persistent_workers = persistent_workers
        self._workers: Workers | None = None

    @property
    def _tasks(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return len(BatchSampler(self.dataset, self.batch_size or 1, self.drop_last))
        return len(self._tasks)

    def __iter__(self) -> Iterator[Any]:
        fetch = Fetcher(self.dataset, self.collate_fn, self.batch_sampler is not None, self.batch_size, self.drop_last)
        seed = int(numbers(self.generator).integers(2**31))  # drawn with no workers too, so that shuffles agree
        tasks = itertools.repeat(None) if self._tasks is None else iter(self._tasks)
        batches = self._from_workers(fetch, tasks, seed) if self.num_workers else _in_this_process(fetch, tasks)
        return (
            (map_tensors(Tensor.pin_memory, batch) for batch in batches) if self.pin_memory and gpu_count() else batches
        )

    def _from_workers(self, fetch: Fetcher, tasks: Iterator[Any], seed: int) -> Iterator[Any]:
        workers = self._workers
        if workers is None or not workers.close.alive:
            workers = Workers(fetch, self.num_workers, seed, self.worker_init_fn, self.multiprocessing_context)
        self._workers = workers if self.persistent_workers else None
        try:
            yield from workers.batches(tasks, self.prefetch_factor, self.timeout)
        finally:
            if not self.persistent_workers:
                workers.close()


def _in_this_process(fetch: Fetcher, tasks: Iterator[Any]) -> Iterator[Any]:
    with contextlib.suppress(Exhausted):
        for task in tasks:
            yield fetch(0, task)

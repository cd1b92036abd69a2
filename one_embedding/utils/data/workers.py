"""Processes that make batches."""

import itertools
import os
import pickle
import queue
import random
import signal
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...core.generator import manual_seed
from ...kernels.threads import set_num_threads
from ...transport.group import portable
from .collation import default_collate
from .dataset import IterableDataset, TensorDataset
from .sampler import in_batches

_PARENT_CHECK_SECONDS = 2


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, return its `id`, `num_workers`, `seed` and copy of the `dataset`. Elsewhere, None."""
    return _info


class Exhausted(Exception):
    """A stream has no more samples."""


class Fetcher:
    """Makes the batch that a task names. A stream's tasks are all alike, and it ends with `Exhausted`."""

    def __init__(
        self, dataset: Any, collate: Callable[[Any], Any], batched: bool, batch_size: int | None, drop_last: bool
    ) -> None:
        self.dataset, self._collate, self._batched = dataset, collate, batched
        self._batch_size, self._drop_last = batch_size, drop_last
        self._pass = -1

    def __call__(self, pass_number: int, task: Any) -> Any:
        if isinstance(self.dataset, IterableDataset):
            if pass_number != self._pass:
                samples = iter(self.dataset)
                self._stream: Iterator[Any] = (
                    in_batches(samples, self._batch_size, self._drop_last) if self._batch_size else samples
                )
                self._pass = pass_number
            try:
                batch = next(self._stream)
            except StopIteration:
                raise Exhausted from None
            return self._collate(batch)
        if self._batched and type(self.dataset) is TensorDataset and self._collate is default_collate:
            return list(self.dataset[list(task)])  # the same batch, with no loop over its rows
        return self._collate([self.dataset[index] for index in task] if self._batched else self.dataset[task])


def _portable(error: Exception, worker: int) -> Exception:
    note = f"In DataLoader worker {worker}:\n{''.join(traceback.format_exception(error))}"
    error = portable(error)
    error.add_note(note)
    return error


def _serve(info: WorkerInfo, fetch: Fetcher, prepare: Callable[[int], Any] | None, tasks: Any, results: Any) -> None:
    global _info
    _info, parent = info, os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, and ends its workers
    set_num_threads(1)
    for seed in (manual_seed, random.seed, np.random.seed):
        seed(info.seed)
    while os.getppid() == parent:
        try:
            task = tasks.get(timeout=_PARENT_CHECK_SECONDS)
        except queue.Empty:
            continue
        try:
            if prepare is not None:
                prepare(info.id)
                prepare = None
            message = pickle.dumps((task[0], fetch(*task), None), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            message = pickle.dumps((task[0], None, _portable(error, info.id)))
        results.send_bytes(message)


def _stop(owner: int, processes: list[Any], queues: list[Any]) -> None:
    if os.getpid() == owner:  # a later worker inherits this finalizer
        for process, tasks in zip(processes, queues, strict=False):
            process.kill()
            process.join()
            tasks.cancel_join_thread()
            tasks.close()


class Workers:
    """Each worker answers its own tasks in order, so taking them in turn keeps the order of the batches."""

    def __init__(
        self, fetch: Fetcher, count: int, seed: int, prepare: Callable[[int], Any] | None, context: Any
    ) -> None:
        import multiprocessing

        context = multiprocessing.get_context(context) if context is None or isinstance(context, str) else context
        self._processes: list[Any] = []
        self._tasks, self._results, self._pass = [context.Queue() for _ in range(count)], [], 0
        self.close = weakref.finalize(self, _stop, os.getpid(), self._processes, self._tasks)
        for number, tasks in enumerate(self._tasks):
            reader, writer = context.Pipe(duplex=False)
            info = WorkerInfo(number, count, seed + number, fetch.dataset)
            process = context.Process(target=_serve, args=(info, fetch, prepare, tasks, writer), daemon=True)
            process.start()
            writer.close()  # so that the worker's death ends the pipe
            self._processes.append(process)
            self._results.append(reader)

    def _receive(self, worker: int, timeout: float) -> tuple[Any, Exception | None]:
        while self._results[worker].poll(timeout or None):
            try:
                pass_number, batch, error = pickle.loads(self._results[worker].recv_bytes())
            except (EOFError, OSError):
                self.close()
                raise RuntimeError(
                    f"DataLoader worker {worker} died, with status {self._processes[worker].exitcode}."
                ) from None
            if pass_number == self._pass:  # the others belong to a pass that was left early
                return batch, error
        raise RuntimeError(f"DataLoader timed out after {timeout} seconds.")

    def batches(self, tasks: Iterator[Any], ahead: int, timeout: float) -> Iterator[Any]:
        self._pass = own_pass = self._pass + 1
        waiting: deque[int] = deque()

        def submit(worker: int) -> None:
            for task in itertools.islice(tasks, 1):
                self._tasks[worker].put((own_pass, task))
                waiting.append(worker)

        for worker in list(range(len(self._tasks))) * ahead:
            submit(worker)
        while waiting:
            if own_pass != self._pass:
                raise RuntimeError("A DataLoader with persistent_workers serves one pass at a time.")
            batch, error = self._receive(worker := waiting.popleft(), timeout)
            if error is None:
                submit(worker)
                yield batch
            elif not isinstance(error, Exhausted):
                raise error

"""The worker threads of the CPU kernels.

Kernels are serial functions that release the GIL, and this pool hands them ranges. Unlike Numba's own threading
layers, it sleeps when idle, survives `fork`, and takes calls from several threads at once.
"""

import contextlib
import functools
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any

import numpy as np

_MIN_BYTES_PER_TASK = 512 * 1024  # below this, waking a thread costs more than it saves
_HOST_BLOCK_BYTES, _DEVICE_BLOCK_BYTES = 2**20, 2**28
_TASKS_PER_THREAD = 2  # lets a thread that started late, or shares its core, take less
_DISK_THREADS, _READS_AHEAD = 16, 3


def _default_count(processes: int = 1) -> int:
    cores = max(len(os.sched_getaffinity(0)) // processes, 1)
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return int(wanted) if wanted.isdecimal() and int(wanted) > 0 else cores


_count = _default_count()
_blas_lock = threading.Lock()
_blas_users = 0
_blas_limit: Any = None


def _help(requests: SimpleQueue[tuple[Any, list[Callable[[], None]]]]) -> None:
    while True:
        turn, work = requests.get()
        if turn.acquire(blocking=False):  # or else its caller has finished alone
            try:
                work.pop()()
            finally:
                turn.release()


@functools.cache
def _pool(workers: int, name: str = "kernel") -> SimpleQueue[tuple[Any, list[Callable[[], None]]]]:
    """A bare queue and locks: futures would cost more than the shortest kernels."""
    requests: SimpleQueue[Any] = SimpleQueue()
    for _ in range(workers):
        threading.Thread(target=_help, args=(requests,), name=f"one-embedding-{name}", daemon=True).start()
    return requests


@functools.cache
def _blas() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


os.register_at_fork(after_in_child=_pool.cache_clear)


def get_num_threads() -> int:
    """Return the number of threads that CPU kernels use."""
    return _count


def set_num_threads(num: int) -> None:
    """Set the number of threads for CPU kernels and matrix products."""
    global _count
    if not isinstance(num, int) or num < 1:
        raise ValueError(f"set_num_threads: expected a positive integer, got {num!r}.")
    _count = num
    _blas().limit(limits=num)


def share_cores(processes: int) -> None:
    """Take one part of the cores that so many processes may run on, unless `OMP_NUM_THREADS` says otherwise."""
    set_num_threads(_default_count(processes))


def split(
    size: int, item_bytes: int, tasks_per_thread: int = _TASKS_PER_THREAD, most: int = 1024
) -> list[tuple[int, int]]:
    """Cut `range(size)` into ranges worth a task each, given the memory traffic that one item causes."""
    most = 1 if _count == 1 else min(most, _count * tasks_per_thread)
    tasks = max(1, min(most, size, size * item_bytes // _MIN_BYTES_PER_TASK))
    return [(size * task // tasks, size * (task + 1) // tasks) for task in range(tasks)]


def run_ranges(kernel: Callable[..., object], ranges: list[tuple[int, int]], *args: object) -> None:
    """Call `kernel(start, stop, *args)` for every range, and return once none is running."""
    if len(ranges) == 1 or _count == 1:
        for start, stop in ranges:
            kernel(start, stop, *args)
        return
    pending, errors = iter(ranges), []

    def drain() -> None:
        try:
            for start, stop in pending:
                kernel(start, stop, *args)
        except BaseException as error:
            errors.append(error)

    turns = [threading.Lock() for _ in range(min(_count, len(ranges)) - 1)]
    work = [drain] * len(turns)
    for turn in turns:
        _pool(_count - 1).put((turn, work))
    drain()
    for turn in turns:
        turn.acquire()
    work.clear()  # so that no request keeps the arrays alive
    if errors:
        raise errors.pop()


def parallel(kernel: Callable[..., object], size: int, item_bytes: int, *args: object) -> None:
    run_ranges(kernel, split(size, item_bytes), *args)


def start_transfer(job: Callable[..., Any], *args: object) -> Future[Any]:
    """Start a job that mostly waits for a disk. Unlike an executor, this also works in an `atexit` handler."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(job(*args))
        except BaseException as error:
            future.set_exception(error)

    _pool(_DISK_THREADS, "disk").put((threading.Lock(), [run]))
    return future


def read_in_parts(read: Callable[[list[Any]], list[Any]], places: list[Any], least: int) -> list[Any]:
    """Return `read(places)`, for a reader that waits for one place at a time. Its parts keep the disk's queue full."""
    size = max(-(-len(places) // _DISK_THREADS), least)
    if len(places) <= size:
        return read(places)
    started = [start_transfer(read, places[start : start + size]) for start in range(0, len(places), size)]
    wait(started)  # for all, before any raises
    return list(itertools.chain.from_iterable(part.result() for part in started))


def read_ahead(read: Callable[[Any], Any], places: Iterable[Any]) -> Iterator[Any]:
    """Like `map`, with the next few reads under way while the caller works."""
    started: deque[Future[Any]] = deque()
    for place in places:
        started.append(start_transfer(read, place))
        if len(started) == _READS_AHEAD:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS on its caller's thread. Its own workers spin after each product, on the cores that ours need."""
    global _blas_users, _blas_limit
    with _blas_lock:
        if _blas_users == 0:
            _blas_limit = _blas().limit(limits=1)
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                _blas_limit.restore_original_limits()


def in_blocks(work: Callable[[slice], Any], array: Any, row_bytes: int) -> list[Any]:
    """Return `work(rows)` for blocks of an array's rows: on the host small enough for a cache, and on every thread."""
    on_host = isinstance(array, np.ndarray)
    step = max((_HOST_BLOCK_BYTES if on_host else _DEVICE_BLOCK_BYTES) // max(row_bytes, 1), 1)
    blocks = [slice(start, start + step) for start in range(0, max(len(array), 1), step)]
    if not on_host or len(blocks) == 1:
        return list(map(work, blocks))
    results: list[Any] = [None] * len(blocks)

    def run(number: int, _: int) -> None:
        with np.errstate(all="ignore"):
            results[number] = work(blocks[number])

    with serial_blas():
        run_ranges(run, [(number, number + 1) for number in range(len(blocks))])
    return results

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

from .forks import delaying_forks, work_for_callers

_MIN_BYTES_PER_TASK = 512 * 1024  # below this, waking a thread costs more than it saves
_HOST_BLOCK_BYTES, _DEVICE_BLOCK_BYTES = 2**20, 2**28
_TASKS_PER_THREAD = 2  # lets a thread that started late, or shares its core, take less
_DISK_THREADS, _READS_AHEAD = 16, 3
MULTIPLIES_PER_BYTE = 8  # converts a product's size into the memory traffic that takes as long


def _default_count(processes: int = 1) -> int:
    cores = max(len(os.sched_getaffinity(0)) // processes, 1)
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return int(wanted) if wanted.isdecimal() and int(wanted) > 0 else cores


class _Thread(threading.local):
    is_in_task = False


_thread = _Thread()
_count = _default_count()
_blas_lock = threading.Lock()
_blas_users = 0
_blas_counts: list[int] = []  # each library's threads, for when the last user has left


def _help(requests: SimpleQueue[tuple[Any, list[Callable[[], None]]]]) -> None:
    work_for_callers()
    while True:
        turn, work = requests.get()
        if turn.acquire(blocking=False):  # this fails if the caller has already finished without this worker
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


def _setter(library: Any) -> Callable[[int], object]:
    """OpenBLAS's own pool has one size for the process, and threadpoolctl lets only one thread change it."""
    if library.internal_api == "openblas" and library.threading_layer == "pthreads":
        for prefix, suffix in itertools.product(("", "scipy_"), ("", "64_", "_64")):
            if function := getattr(library.dynlib, f"{prefix}openblas_set_num_threads{suffix}", None):
                return function
    return library.set_num_threads


@functools.cache
def _blas() -> list[tuple[Callable[[], int], Callable[[int], object]]]:
    """Return the functions that get and set each BLAS library's number of threads."""
    import threadpoolctl

    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    return [(library.get_num_threads, _setter(library)) for library in libraries]


def _set_blas_threads(counts: Iterable[int]) -> None:
    for (_, set_count), count in zip(_blas(), counts, strict=False):
        set_count(count)


os.register_at_fork(after_in_child=_pool.cache_clear)


def get_num_threads() -> int:
    """Return the number of threads that CPU kernels use."""
    return _count


def set_num_threads(num: int) -> None:
    """Set the number of threads for CPU kernels and matrix products."""
    global _count, _blas_counts
    if not isinstance(num, int) or num < 1:
        raise ValueError(f"set_num_threads: expected a positive integer, got {num!r}.")
    _count = num
    with delaying_forks(), _blas_lock:
        _blas_counts = [num] * len(_blas())
        if _blas_users == 0:
            _set_blas_threads(_blas_counts)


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
    wait(started)  # so that no read is still running when one of them raises
    return list(itertools.chain.from_iterable(part.result() for part in started))


def map_ahead(read: Callable[[Any], Any], places: Iterable[Any]) -> Iterator[Any]:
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
    """Keep BLAS on its caller's thread.

    Its own workers spin after each product, on the cores that ours need, and hang if a fork finds them at work. Their
    number also changes a product's last bits. The limit may be the whole process's, so only the last user lifts it.
    """
    global _blas_users, _blas_counts
    with delaying_forks():  # even a serial product takes a lock, for its buffer
        with _blas_lock:
            if _blas_users == 0:
                _blas_counts = [get_count() for get_count, _ in _blas()]
            _set_blas_threads(itertools.repeat(1))  # by every user, since MKL and OpenMP keep a limit for each thread
            _blas_users += 1
        try:
            yield
        finally:
            with _blas_lock:
                _blas_users -= 1
                if _blas_users == 0:
                    _set_blas_threads(_blas_counts)


def run_products(work: Callable[[int, int], object], ranges: list[tuple[int, int]]) -> None:
    """`run_ranges` for array code, which may call BLAS. It runs serial BLAS, and does not warn of overflows."""

    def task(start: int, stop: int) -> None:
        with serial_blas(), np.errstate(all="ignore"):
            outer, _thread.is_in_task = _thread.is_in_task, True
            try:
                work(start, stop)
            finally:
                _thread.is_in_task = outer

    if len(ranges) == 1:
        task(*ranges[0])
        return
    with serial_blas():  # the workers delay no fork themselves
        run_ranges(task, ranges)


def is_in_task() -> bool:
    """Say whether this thread is doing a range of `run_products`. Then BLAS is serial, and the work is shared out."""
    return _thread.is_in_task


def in_blocks(work: Callable[[slice], Any], array: Any, row_bytes: int) -> list[Any]:
    """Return `work(rows)` for blocks of an array's rows: on the host small enough for a cache, and on every thread."""
    on_host = isinstance(array, np.ndarray)
    step = max((_HOST_BLOCK_BYTES if on_host else _DEVICE_BLOCK_BYTES) // max(row_bytes, 1), 1)
    blocks = [slice(start, start + step) for start in range(0, max(len(array), 1), step)]
    if not on_host or len(blocks) == 1:
        return list(map(work, blocks))
    results: list[Any] = [None] * len(blocks)

    def run(number: int, _: int) -> None:
        results[number] = work(blocks[number])

    run_products(run, [(number, number + 1) for number in range(len(blocks))])
    return results

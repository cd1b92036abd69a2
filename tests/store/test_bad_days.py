"""Ctrl-C, forks and too few file descriptors lose no row."""

import contextlib
import multiprocessing
import os
import resource
import signal
import sys

import numpy as np
import pytest

import one_embedding as flow
from one_embedding._io.progress import Progress
from one_embedding.export import exporting
from one_embedding.export.request import ExportRequest
from one_embedding.store.snapshots import records
from tests.support import (
    AVAILABLE_MAIN_STORES,
    assert_equal,
    assert_same_rows,
    contents,
    ids,
    read,
    saved_rows,
    step,
    write_snapshot,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


@pytest.fixture(params=AVAILABLE_MAIN_STORES)
def pair(request, make_table, tmp_path):
    """A saved table and its optimizer, and a twin in memory that nothing happens to."""
    tables = make_table(path=tmp_path / "table", store=request.param), make_table()
    pairs = [(table, flow.optim.Adam(table.parameters())) for table in tables]
    for table, optimizer in pairs:
        step(table, optimizer, range(300))
        table.save_snapshot("saved")
    return pairs


@contextlib.contextmanager
def signal_at_call(number, kind):
    """Send a signal just before the numbered call of a Python function, and yield the calls that were left."""
    left = [number]

    def count(frame, event, argument):
        left[0] -= event == "call"
        if event == "call" and left[0] == 0:
            os.kill(os.getpid(), kind)

    sys.setprofile(count)
    try:
        yield left
    finally:
        sys.setprofile(None)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Python drops one in a finalizer
@pytest.mark.parametrize("kind", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_at_any_moment_leaves_whole_steps(kind, pair):
    (table, optimizer), (twin, twins_optimizer) = pair
    before, interrupted = signal.signal(kind, signal.default_int_handler), 0
    try:
        for number in range(1, 10_000, 1 if len(table.stats()["tiers"]) == 1 else 13):  # caches make many more calls
            keys = range(2 * number, 2 * number + 60)
            try:
                with signal_at_call(number, kind) as left:
                    step(table, optimizer, keys)
            except KeyboardInterrupt:
                interrupted += 1
                optimizer.zero_grad()
            assert flow.is_grad_enabled()
            if table.stats()["step"] > twin.stats()["step"]:
                step(twin, twins_optimizer, keys)
            if left[0] > 0:
                break
        assert signal.getsignal(kind) is signal.default_int_handler
    finally:
        signal.signal(kind, before)
    assert interrupted > 10
    assert_same_rows(contents(table), contents(twin))


@pytest.fixture
def ctrl_c_raises():
    """A shell's background jobs begin by ignoring it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_stops_a_load_at_once_and_leaves_the_old_rows(pair, ctrl_c_raises, monkeypatch):
    (table, _), (twin, _) = pair
    for each in pair:
        step(*each, range(200, 400))
    with monkeypatch.context() as patch:
        patch.setattr(records, "damaged", lambda batch: signal.raise_signal(signal.SIGINT) or [])
        with pytest.raises(KeyboardInterrupt):
            table.load_snapshot("saved")
    assert_same_rows(contents(table), contents(twin))


def in_a_fork(function):
    """Return what the function returns or raises in a forked process."""
    context = multiprocessing.get_context("fork")
    answers, sender = context.Pipe(duplex=False)

    def run():
        try:
            sender.send(function())
        except Exception as error:
            sender.send(error)

    child = context.Process(target=run)
    child.start()
    try:
        assert answers.poll(120), "The child hangs."
        return answers.recv()
    finally:
        child.kill()
        child.join()


def test_a_forked_process_cannot_harm_its_parents_table(pair, tmp_path):
    (table, optimizer), (twin, _) = pair
    table.prefetch(ids(range(50)))
    is_on_disk = table.stats()["tiers"][-1]["tier"] == "ssd"

    def train():
        with table:
            table.prefetch(ids(range(100, 400)))
            step(table, optimizer, range(100, 400))
            table.stats()
            return read(table, range(400))

    found = in_a_fork(train)
    for each in pair:
        step(*each, range(100, 400))
    if is_on_disk:
        assert "cannot be used in a forked process" in str(found)
    else:
        assert_equal(found, read(twin, range(400)))
    table.save_snapshot("saved")
    assert_same_rows(saved_rows(tmp_path / "table", "saved"), contents(twin))


def test_readers_work_in_a_forked_process(tmp_path):
    write_snapshot(tmp_path / "table", "saved", range(3), np.eye(3))
    exporting.export(ExportRequest(tmp_path / "table", tmp_path / "lmdb", "lmdb"), Progress())
    for path in ("table", "lmdb"):
        table = flow.open_table(tmp_path / path)
        assert_equal(in_a_fork(lambda table=table: table.lookup([0, 1, 2])[0]), np.eye(3))
        assert_equal(in_a_fork(lambda path=path: flow.open_table(tmp_path / path).lookup([2])[0]), [[0, 0, 1]])
        assert_equal(table.lookup([0, 1, 2])[0], np.eye(3))


@contextlib.contextmanager
def free_descriptors(count):
    before, taken = resource.getrlimit(resource.RLIMIT_NOFILE), []
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/proc/self/fd"))) + 64, before[1]))
    try:
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(count):
            os.close(taken.pop())
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
        for descriptor in taken:
            os.close(descriptor)


def test_too_few_descriptors_raise_and_lose_nothing(pair, tmp_path):
    (table, optimizer), (twin, twins_optimizer) = pair
    table.load_snapshot("saved")  # so that no import or kernel is still to be loaded
    failures = []
    for count in (0, 1, 2, 3, 5, 8, 13):
        keys = range(100 * count, 100 * count + 300)
        table(ids(keys)).sum().backward()
        step(twin, twins_optimizer, keys, np.ones((300, 4)))
        for call in (optimizer.step, lambda: table.save_snapshot("saved"), lambda: table.load_snapshot("saved")):
            try:
                with free_descriptors(count):
                    call()
            except OSError as error:
                failures.append(str(error))
                call()
        assert_same_rows(contents(table), contents(twin))
    assert len(failures) > 2
    assert all("Too many open files" in failure for failure in failures), failures
    assert_same_rows(saved_rows(tmp_path / "table", "saved"), contents(twin))

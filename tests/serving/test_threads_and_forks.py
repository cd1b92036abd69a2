"""Scoring on several threads, and across a fork."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import one_embedding as flow
from one_embedding import nn, train
from tests.kernels.test_blas import blas_threads
from tests.support import assert_equal, oe

PATIENCE = 200  # seconds, in which kernels may have to compile


class Products(nn.Module):
    """A network whose products are not those of linear layers."""

    def __init__(self, shape):
        super().__init__()
        self.weight = nn.Parameter(flow.randn(shape.flat, 250) / 30)

    def forward(self, x):
        return (x.flat() @ self.weight).tanh().mean(1)


@pytest.fixture(scope="module")
def folder(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scoring")
    command("synth", folder / "log.parquet", "--rows", 2000)
    train.fit(folder / "log.parquet", folder / "run", epochs=1, model="deepfm")
    train.fit(folder / "log.parquet", folder / "custom", epochs=1, network=Products, dim=32)
    command("export", folder / "run", "--format", "serving", "--out", folder / "export")
    return folder


@pytest.mark.parametrize(("name", "network"), [("run", None), ("export", None), ("custom", Products)])
def test_any_thread_gives_the_same_bits(name, network, folder, threads):
    threads(2)
    model, request = oe.load_model(folder / name, network), pq.read_table(folder / "log.parquet")[:100]
    expected = model.predict(request)
    for count in (1, 4):
        with ThreadPoolExecutor(count) as pool:
            for found in pool.map(model.predict, [request] * 6 * count):
                assert_equal(found, expected)


def test_scoring_on_any_thread_keeps_blas_serial(folder, threads, monkeypatch, without_runtime):
    """On some CPUs BLAS's own threads give the same bits, and only cost more."""
    threads(2)
    model, request = oe.load_model(folder / "export"), pq.read_table(folder / "log.parquet")[:100]
    matmul, counts = np.matmul, set()

    def watched(*args, **options):
        counts.add(blas_threads())
        return matmul(*args, **options)

    monkeypatch.setattr(np, "matmul", watched)
    with ThreadPoolExecutor(1) as pool:
        model.predict(request)
        pool.submit(model.predict, request).result()
    assert counts == {1}


def holds_in_a_fork(condition):
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE // 2)
            status = 0 if condition() else 1
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


def opened(kind, folder, name):
    """Open a model or a table, and return a call that reads it."""
    log = pq.read_table(folder / "log.parquet", use_threads=False)[:100]
    if kind == "model":
        model = oe.load_model(folder / name, Products if name == "custom" else None)
        return lambda: model.predict(log)
    table, keys = oe.open_table(folder / name), np.load(folder / "keys.npy")
    return lambda: table.lookup(keys)[0]


def fork_while_threads_read(kind, folder, name, forks):
    """Runs in a new process, so that the first fork meets the imports and the compiling of the first calls."""
    flow.set_num_threads(2)
    folder, served = Path(folder), threading.Semaphore(0)
    read, expected, wrong = opened(kind, folder, name), np.load(folder / "expected.npy"), []

    def is_right(read=read):
        return np.array_equal(read(), expected)

    def serve():
        while True:
            if not is_right():
                wrong.append(True)
            served.release()

    for _ in range(3):
        threading.Thread(target=serve, daemon=True).start()
    for _ in range(int(forks)):
        assert holds_in_a_fork(is_right)
        while served.acquire(blocking=False):
            pass
        served.acquire()
    assert holds_in_a_fork(lambda: is_right(opened(kind, folder, name)))
    os._exit(len(wrong) > 0)


@pytest.mark.parametrize(
    ("kind", "name"),
    [("model", "run"), ("model", "export"), ("model", "custom"), ("table", "run"), ("table", "export")],
)
def test_both_sides_of_a_fork_go_on_giving_the_right_answer(kind, name, folder, threads, rounds):
    threads(2)
    values = pq.read_table(folder / "log.parquet")["C1"].to_pylist()
    np.save(folder / "keys.npy", oe.hash_keys("C1", values))
    np.save(folder / "expected.npy", expected := opened(kind, folder, name)())
    assert expected.any()
    program = "import sys, tests.serving.test_threads_and_forks as test; test.fork_while_threads_read(*sys.argv[1:])"
    arguments = [sys.executable, "-c", program, kind, folder, name, str(rounds(10, 300))]
    subprocess.run(arguments, cwd=Path(__file__).parents[2], check=True, timeout=PATIENCE)

import contextlib
import functools
import itertools
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import one_embedding as flow

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("tests.support", "tests.commands")
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="give randomised tests several times their usual rounds")


@pytest.fixture
def rounds(request):
    """Choose between a test's usual number of rounds and that for `--long`."""
    return lambda usual, long: long if request.config.getoption("--long") else usual


@pytest.fixture
def rng():
    flow.manual_seed(0)
    return np.random.default_rng(0)


@pytest.fixture
def cuda(request):
    """Run a test on the GPU, or without one on the stand-in. The helpers of `support` then work there.

    Sums vary in their last bits, as they do for users, unless the test is marked `deterministic`.
    """
    from tests import support

    with contextlib.ExitStack() as stack:
        if not flow.cuda.is_available():
            from tests.cuda.emulation import kernels, stand_in

            stack.enter_context(stand_in.installed())
            # The order of a kernel's threads is drawn from these, and must not depend on the tests before.
            stack.enter_context(mock.patch.object(kernels, "seeds", itertools.count(1)))
        stack.enter_context(mock.patch.object(support, "device", "cuda"))
        flow.use_deterministic_algorithms(request.node.get_closest_marker("deterministic") is not None)
        stack.callback(flow.use_deterministic_algorithms, False)
        yield
        flow.cuda.synchronize()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture
def make_table(request, tmp_path):
    """Make tables that are closed when the test ends, each in a new folder unless `path` is given."""
    from tests.support import new_table

    for name in {"cuda", "device"} & set(request.fixturenames):  # first, so that it outlasts the tables
        request.getfixturevalue(name)
    numbers = itertools.count()
    with contextlib.ExitStack() as tables:

        def make(dim=4, path=None, **options):
            return tables.enter_context(new_table(path or tmp_path / f"table-{next(numbers)}", dim, **options))

        yield make


@pytest.fixture
def without_runtime(monkeypatch):
    """`load_model` works as it does without the `serve` extra."""
    monkeypatch.setattr("one_embedding.serving.loaded.has_runtime", lambda: False)


@pytest.fixture(params=["module", "graph"])
def assert_as_predicted(request):
    """Run a test with and without ONNX Runtime. Without, `Model.predict` has the very bits of the command's."""
    if request.param == "graph":
        return functools.partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-6)
    request.getfixturevalue("without_runtime")
    return np.testing.assert_array_equal


@pytest.fixture
def real_data():
    if not os.environ.get("ONE_EMBEDDING_TEST_DATA"):
        pytest.skip("ONE_EMBEDDING_TEST_DATA does not name a folder of real click logs")
    return Path(os.environ["ONE_EMBEDDING_TEST_DATA"])


@pytest.fixture
def threads():
    """Set the number of threads for one test."""
    before = flow.get_num_threads()
    yield flow.set_num_threads
    flow.set_num_threads(before)


@pytest.fixture(scope="session")
def command():
    from tests.commands import Command

    return Command()


@pytest.fixture(scope="session")
def logs(command, tmp_path_factory):
    """A training and a test log."""
    folder = tmp_path_factory.mktemp("logs")
    command("synth", folder / "train.tsv.gz", "--rows", 20_000)
    command("synth", folder / "test.parquet", "--rows", 5000, "--seed", 1)
    return folder / "train.tsv.gz", folder / "test.parquet"


@pytest.fixture(scope="session")
def trained(command, logs, tmp_path_factory):
    """A run folder, and what `train` reported."""
    run = tmp_path_factory.mktemp("runs") / "run"
    return run, command("train", logs[0], "--eval", logs[1], "--out", run, "--valid", 0)

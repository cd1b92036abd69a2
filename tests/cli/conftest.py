import pytest

from tests.commands import Command


@pytest.fixture(scope="session")
def command():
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

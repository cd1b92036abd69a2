import contextlib
import io
import json
import subprocess
import sys
from unittest import mock

import pytest

from one_embedding import cli


class Command:
    """Runs `one-embedding`, in this process unless asked, since starting one takes seconds."""

    def _run(self, args):
        out, err = io.StringIO(), io.StringIO()
        with (
            mock.patch.object(sys, "argv", ["one-embedding", *map(str, args)]),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as stop,
        ):
            cli.main()
        return stop.value.code, out.getvalue(), err.getvalue()

    def text(self, *args):
        status, out, _ = self._run(args)
        assert not status
        return out

    def __call__(self, *args):
        return json.loads(self.text(*args, "--json"))

    def error(self, *args):
        status, out, err = self._run(args)
        assert status
        assert not out
        return status if isinstance(status, str) else err

    def in_new_process(self, *args):
        command = [sys.executable, "-m", "one_embedding", *map(str, args), "--json"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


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

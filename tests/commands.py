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
            cli.execute()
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

"""Runs a script as `python` would, with what OneFlow's scripts expect around them."""

import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

# These go on the path, so that the script's child processes find them too.
_ONEFLOW = """
import sys
from one_embedding import compat

if __name__ == "__main__":
    from one_embedding import cli

    sys.argv[1:] = [argument.replace("--doctor", "doctor") for argument in sys.argv[1:]]
    cli.main()
else:
    del sys.modules["oneflow"]
    compat.install(cpu={cpu})
"""
_READER = "from one_embedding.compat.parquet_reader import make_batch_reader\n"
_NVIDIA_SMI = """#!/bin/sh
case "$*" in
  "--query-gpu=memory.used --format=csv") printf 'memory.used [MiB]\\n0 MiB\\n' ;;
  *) echo "Under one-embedding run --cpu, nvidia-smi answers only --query-gpu=memory.used --format=csv." >&2; exit 2 ;;
esac
"""


def _write_stand_ins(folder: Path, cpu: bool) -> None:
    (folder / "oneflow.py").write_text(_ONEFLOW.format(cpu=cpu))
    if importlib.util.find_spec("petastorm") is None:
        (folder / "petastorm").mkdir()
        for name in ("__init__.py", "reader.py"):
            (folder / "petastorm" / name).write_text(_READER)
    if cpu:
        (folder / "nvidia-smi").write_text(_NVIDIA_SMI)
        (folder / "nvidia-smi").chmod(0o700)


def run_script(script: Path, arguments: Sequence[str], cpu: bool) -> int:
    """Return the script's exit status. It has a process of its own, and gets the signals that would end this one."""
    with tempfile.TemporaryDirectory(prefix="one-embedding-run-") as folder:
        _write_stand_ins(Path(folder), cpu)
        paths = {name: os.pathsep.join(filter(None, [folder, os.environ.get(name)])) for name in ("PATH", "PYTHONPATH")}
        with subprocess.Popen([sys.executable, "--", script, *arguments], env={**os.environ, **paths}) as child:
            signal.signal(signal.SIGTERM, lambda number, frame: child.send_signal(number))
            signal.signal(signal.SIGINT, lambda number, frame: None)  # a terminal sends it to the child too
            status = child.wait()
    return status if status >= 0 else 128 - status

"""Runs a script as `python` would, with what OneFlow's scripts expect around them."""

import atexit
import importlib.util
import os
import runpy
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..transport.world import WORLD
from .alias import install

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
  "--query-gpu=memory.used --format=csv") echo 'memory.used [MiB]'; for rank in $(seq {ranks}); do echo '0 MiB'; done ;;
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
        (folder / "nvidia-smi").write_text(_NVIDIA_SMI.format(ranks=WORLD.size))
        (folder / "nvidia-smi").chmod(0o700)


def run_script(script: Path, arguments: Sequence[str], cpu: bool) -> None:
    """The script runs in this process, which under MPI is the rank. Its errors end the process as they would Python."""
    folder = tempfile.mkdtemp(prefix="one-embedding-run-")
    atexit.register(_remove, folder, os.getpid())
    _write_stand_ins(Path(folder), cpu)
    for name in ("PATH", "PYTHONPATH"):
        os.environ[name] = os.pathsep.join(filter(None, [folder, os.environ.get(name)]))
    sys.argv, sys.path[:1] = [str(script), *arguments], [str(script.resolve().parent), folder]
    install(cpu)
    try:
        runpy.run_path(str(script), run_name="__main__")
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)

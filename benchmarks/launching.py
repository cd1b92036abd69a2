"""Starting ranks under a real `mpiexec`, where nothing outside can reach them."""

import functools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PYTHON, TOOL = [sys.executable], [sys.executable, "-m", "one_embedding"]
_PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
# Shared memory and loopback only, and no sign of any job that this process belongs to.
ENVIRONMENT = {**os.environ, "PATH": _PATH, "UCX_TLS": "sm,self", "NCCL_SOCKET_IFNAME": "lo", "ONE_EMBEDDING_ALONE": ""}
_OWN_NETWORK = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


@functools.cache
def launcher():
    """The usual launcher listens on every interface, so it gets a network of its own. The other has no listener."""
    if (
        shutil.which("unshare")
        and not subprocess.run([*_OWN_NETWORK, "true"], env=ENVIRONMENT, capture_output=True).returncode
    ):
        return [*_OWN_NETWORK, "mpiexec", "-iface", "lo"]
    return ["mpiexec.gforker"]


def is_available():
    return shutil.which("mpiexec", path=_PATH) is not None


def start(*words, **environment):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, "text": True}
    return subprocess.Popen(
        list(map(str, words)), cwd=ROOT, env=ENVIRONMENT | environment, start_new_session=True, **options
    )


def finish(process, seconds=300):
    """A job that hangs is ended, and raises."""
    try:
        out, err = process.communicate(timeout=seconds)
    except BaseException:
        os.killpg(process.pid, signal.SIGTERM)
        raise
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def launch(ranks, *words, **environment):
    return finish(start(*launcher(), "-n", ranks, *words, **environment))


def output(ranks, *words, **environment):
    done = launch(ranks, *words, **environment)
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout

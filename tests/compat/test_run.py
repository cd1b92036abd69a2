"""`one-embedding run`, in real processes."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/oneflow_dlrm.py"
RUN = [sys.executable, "-m", "one_embedding", "run"]


def run(*arguments):
    return subprocess.run([*RUN, *map(str, arguments)], capture_output=True, text=True)


@pytest.fixture
def script(tmp_path):
    def write(text):
        (tmp_path / "a script.py").write_text(text)
        return tmp_path / "a script.py"

    return write


@pytest.mark.parametrize("precision", [[], ["--amp"]], ids=["float32", "amp"])
def test_the_example_learns_alike_on_every_store_and_reloads(precision, tmp_path):
    reports = set()
    for store in ("device_mem", "cached_host_mem", "cached_ssd"):
        done = run("--cpu", EXAMPLE, "--folder", tmp_path / store, "--store", store, *precision)
        assert done.returncode == 0, done.stderr
        assert "numba" in done.stdout.lower()  # the doctor's
        reports.add(done.stdout[done.stdout.index("step 40") :])
    (report,) = reports
    trained, reloaded = re.findall(r"AUC ([\d.]+), reloaded ([\d.]+)", report)[0]
    assert (trained, report.count("GPU memory 0 MiB")) == (reloaded, 3)
    assert float(trained) > 0.85


def test_a_script_runs_as_under_python(script, tmp_path):
    (tmp_path / "beside.py").write_text("")
    done = run(script("import sys, beside\nprint(__name__, sys.argv[1:])\nsys.exit(7)"), "--cpu", "--help", "$HOME; x")
    assert (done.returncode, done.stdout) == (7, "__main__ ['--cpu', '--help', '$HOME; x']\n")


def test_submodules_are_this_packages_own(script):
    text = """
import oneflow.nn.functional as F, oneflow.utils.data, oneflow.one_embedding, oneflow._C, oneflow.optim.lr_scheduler
from oneflow.nn.parallel import DistributedDataParallel
from oneflow.nn.parameter import Parameter
import one_embedding
assert oneflow is one_embedding and F is one_embedding.nn.functional and Parameter is one_embedding.nn.Parameter
assert oneflow.one_embedding.Ftrl is one_embedding.Ftrl
import oneflow.absent
"""
    assert run(script(text)).stderr.endswith("No module named 'oneflow.absent'\n")


def test_install_works_without_the_command():
    text = "import one_embedding as e; e.compat.install(cpu=True); import oneflow; print(oneflow.ones(1).cuda().device)"
    assert subprocess.check_output([sys.executable, "-c", text], text=True) == "cpu:0\n"


def test_termination_reaches_the_script(script):
    waiting = script("import time\nprint(flush=True)\ntime.sleep(60)")
    with subprocess.Popen([*RUN, waiting], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert (process.wait(), process.stdout.read()) == (-signal.SIGTERM, b"")


def test_a_missing_script_is_a_short_error(tmp_path):
    done = run(tmp_path / "absent.py")
    assert done.returncode == 2
    assert "Traceback" not in done.stderr

"""Install the last commit into bare environments, as a new user would, and try it with no compiler within reach."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from urllib.parse import quote

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
FLOOR_TESTS = [
    "tests/released/test_files.py",
    "tests/serving/test_graphs.py",
    "tests/data/test_reading.py",
    "tests/export/test_formats.py",
    "tests/export/test_importing.py",
    "tests/export/test_maintenance.py",
]
WAYS = ["wheel", "git", "floors", "cuda12", "cuda13"]
SMALL = ["--rows", "2000"]
COMPLETIONS = """
import jedi
for code, names in {
    "flow.": {"matmul", "float32", "nn", "load", "MultiTableEmbedding"},
    "flow.Tensor.": {"backward", "reshape", "add_"},
    "flow.zeros(1).": {"backward", "sum"},
    "flow.nn.": {"Linear", "functional"},
    "flow.env.": {"get_rank"},
    "flow.amp.": {"GradScaler"},
    "flow.boxing.nccl.": {"enable_all_to_all"},
    "flow.fft.": {"rfft"},
    "flow.train.": {"fit"},
}.items():
    found = {one.name for one in jedi.Script("import one_embedding as flow\\n" + code).complete()}
    assert names <= found, (code, names - found)
"""


class Environment:
    def __init__(self, python, folder):
        self.folder, self.bin = folder, folder / "venv/bin"
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)

    def install(self, *requirements):
        subprocess.run([self.bin / "pip", "install", "--quiet", "--only-binary=:all:", *requirements], check=True)

    def run(self, program, *args, fails=False, before=(), **more):
        """Return its output and its seconds."""
        environment, began = {"PATH": str(self.bin), "HOME": str(self.folder), **more}, time.perf_counter()
        command = [*before, self.bin / program, *args]
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        assert bool(done.returncode) == fails, (command, done.stdout[-3000:], done.stderr[-3000:])
        return done.stdout + done.stderr, time.perf_counter() - began

    def run_tests(self, files, *options):
        """Return pytest's summary."""
        copy = self.folder / "project"
        subprocess.run(["git", "clone", "--quiet", ROOT, copy], check=True)
        (copy / "one_embedding").rename(copy / "unused")  # so that the tests meet the installed package
        return self.run("pytest", "--quiet", *options, *(copy / file for file in files))[0].splitlines()[-1]

    def report_speed(self, title):
        first, second = (self.run("one-embedding", "demo")[1] for _ in range(2))
        asking = sorted(self.run("one-embedding", "--help")[1] for _ in range(5))[2]
        version = self.run("python", "--version")[0].strip()
        print(f"{title}, {version}: demo {first:.0f} s, again {second:.0f} s, --help {asking:.2f} s", flush=True)


def check_extras(place, source):
    on_rocksdb = "one-embedding", "train", "log.tsv", "--out", "run", "--store", "cached_ssd", "--engine", "rocksdb"
    with_curves = "one-embedding", "train", "log.tsv", "--out", "curved", "--tensorboard", "curves"
    place.run("one-embedding", "synth", "log.tsv", *SMALL)
    for library, (output, _) in {
        "rocksdict": place.run(*on_rocksdb, fails=True),
        "mpi4py": place.run("one-embedding", "demo", fails=True, PMI_SIZE="2"),
        "'cupy": place.run("one-embedding", "demo", "--device", "cuda", fails=True),
        "'one-embedding[serve]'": place.run("one-embedding", "serve", ".", "--port", "0", fails=True),
        "'one-embedding[tune]'": place.run("one-embedding", "tune", "log.tsv", "--out", "tuned", fails=True),
        "'one-embedding[tensorboard]'": place.run(*with_curves, fails=True),
        "torch": place.run("python", "-c", "import one_embedding.torch", fails=True),
    }.items():
        assert f"pip install {library}" in output, output
    place.install(f"one-embedding[rocksdb,mpi,serve,ann,tune,tensorboard] @ {source}", "jedi")
    place.run(*on_rocksdb, "--epochs", "1")
    place.run("mpiexec", "-n", "2", "one-embedding", "demo", *SMALL)
    place.run("python", "-c", COMPLETIONS)
    place.run(*with_curves, "--epochs", "1")
    assert list((place.folder / "curves").iterdir())
    place.run("one-embedding", "tune", "log.tsv", "--out", "tuned", "--trials", "2", "--epochs", "1")
    place.run("one-embedding", "export", "tuned", "--format", "onnx", "--out", "graph")
    place.run(
        "python", "-c", "import one_embedding.serving.http.server, one_embedding.train.retrieval.approximate, faiss"
    )
    print("Missing extras are named, each works once it is installed, and an editor completes names.", flush=True)


def check_read_only(place):
    """Neither the package nor the home folder can be written, so there is no place for compiled kernels."""
    package = next(place.folder.glob("venv/lib/*/site-packages/one_embedding"))
    assert (package / "py.typed").exists()
    assert list(package.glob("kernels/cuda/*.cu"))
    subprocess.run(["chmod", "-R", "a-w", package], check=True)
    as_user = ["/usr/bin/setpriv", "--bounding-set=-dac_override"] * (os.getuid() == 0)
    try:
        assert "NUMBA_CACHE_DIR" in place.run("one-embedding", "doctor", before=as_user, HOME=str(package))[0]
        assert str(place.folder / ".cache") in place.run("one-embedding", "doctor", before=as_user)[0]
    finally:
        subprocess.run(["chmod", "-R", "u+w", package], check=True)
    print("A read-only install works, with a home folder and without.", flush=True)


def check_floors(place, wheel):
    extras = PROJECT["optional-dependencies"]
    wanted = *PROJECT["dependencies"], *extras["rocksdb"], *extras["mpi"], *extras["serve"], *extras["ann"]
    wanted += *extras["tune"], *extras["tensorboard"]
    floors = [line.replace(">=", "==") for line in wanted]
    place.install(
        wheel, *floors, "pytest", "hypothesis", *(line for line in extras["test"] if line.startswith("torch"))
    )
    place.run("one-embedding", "demo", *SMALL)
    place.run("mpiexec", "-n", "2", "one-embedding", "demo", *SMALL)
    print(f"With the lowest versions allowed: {place.run_tests(FLOOR_TESTS)}", flush=True)


def check_cuda(place, wheel, extra):
    place.install(f"one-embedding[{extra}] @ {wheel.as_uri()}", "pytest")
    summary = place.run_tests(["tests/cuda/test_sources.py"], "--noconftest")  # which would need the test tools
    print(f"Compiling the kernels with {extra}'s NVRTC: {summary}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="the interpreter to install for")
    parser.add_argument("--only", nargs="+", choices=WAYS, default=WAYS)
    options = parser.parse_args()
    url = f"git+file://localhost{quote(str(ROOT))}"  # older pips take extras only before a URL that has a host
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", scratch, url], check=True)
        wheel = next(Path(scratch).glob("*.whl"))
        for way in options.only:
            place = Environment(options.python, Path(scratch, way))
            if way == "floors":
                check_floors(place, wheel)
            elif way.startswith("cuda"):
                check_cuda(place, wheel, way)
            else:
                place.install(wheel if way == "wheel" else url)
                place.report_speed(way)
                check_extras(place, wheel.as_uri() if way == "wheel" else url)
            if way == "wheel":
                check_read_only(place)


if __name__ == "__main__":
    main()

"""Run all that needs a GPU, most basic first and past failures, and write one report. It installs nothing."""

import argparse
import contextlib
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import one_embedding as flow
from one_embedding.train.settings import STORES

_KEPT_CHARACTERS = 12_000  # of each stage's output


class Stage(NamedTuple):
    title: str
    command: list[str]
    seconds: int


def stages():
    python, tool = [sys.executable, "-m"], [sys.executable, "-m", "one_embedding"]
    tests = [*python, "pytest", "-m", "cuda", "-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider"]
    workers = ["-n", str(min(os.cpu_count(), 8))] if importlib.util.find_spec("xdist") else []
    apart = ["tests/kernels", "tests/ranks", "tests/ops", "tests/nn/test_against_torch.py"]
    sanitizer = ["compute-sanitizer", "--tool", "memcheck", "--error-exitcode", "1"]
    demo = [*tool, "demo", "--device", "cuda", "--rows", "50000", "--cache-mb", "4", "--json", "--store"]
    return [
        Stage("doctor", [*tool, "doctor"], 25),
        Stage("kernels", [*tests, "tests/kernels"], 45),
        Stage("tables, training and Graphs", [*tests, *workers, *(f"--ignore={path}" for path in apart)], 85),
        Stage(f"NCCL and several ranks, on {flow.cuda.device_count()} GPU(s)", [*tests, *workers, "tests/ranks"], 40),
        Stage(
            "compute-sanitizer on the hash table",
            [*sanitizer, *tests, "tests/kernels/test_index.py", "-k", "not dict"],
            60,
        ),
        *(Stage(f"demo on {store}", [*demo, store], 25) for store in STORES),
        *(
            Stage(f"benchmark: {name}", [*python, "benchmarks.gpu", "--only", name], seconds)
            for name, seconds in (("hash-table", 25), ("lookup", 140), ("dlrm", 55))
        ),
        Stage("operators and modules", [*tests, *workers, *apart[2:]], 45),  # last, since CuPy compiles much for them
    ]


def run(stage, seconds):
    """Return the verdict and the output."""
    if not shutil.which(stage.command[0]):
        return f"skipped: no {stage.command[0]}", ""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        options = {"stdout": log, "stderr": log, "env": {**os.environ, "PYTHONUNBUFFERED": "1"}}
        process = subprocess.Popen(stage.command, start_new_session=True, **options)
        try:
            verdict = "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            verdict = "timed out"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        return verdict, log.read()[-_KEPT_CHARACTERS:].strip()


def run_all(stages, report):
    """A stage may use the time that earlier ones left. The report is rewritten after each, so a cut run leaves one."""
    summary, details, passed = ["| Stage | Result | Seconds |", "|---|---|---|"], [], True
    deadline = time.monotonic()
    for stage in stages:
        began, deadline = time.monotonic(), deadline + stage.seconds
        verdict, output = run(stage, min(deadline - began, 2 * stage.seconds))
        passed &= verdict not in ("failed", "timed out")
        summary.append(f"| {stage.title} | {verdict} | {time.monotonic() - began:.0f} |")
        details += [f"## {stage.title}", f"```\n{output}\n```"] if output else []
        report.write_text("\n\n".join(["# GPU check", "\n".join(summary), *details]) + "\n")
        print(summary[-1], flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-check.md"))
    report = parser.parse_args().report
    try:
        flow.cuda.set_device(0)  # the tests would otherwise fall back on the stand-in, and pass
    except RuntimeError as error:
        sys.exit(str(error))
    passed = run_all(stages(), report)
    print(f"The report is in {report}.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()

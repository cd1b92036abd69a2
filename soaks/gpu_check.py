"""Run all that needs a GPU, most valuable first and past failures, and write one report. It installs nothing."""

import argparse
import contextlib
import importlib.util
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import one_embedding as flow
from one_embedding.train.options import STORES

ROOT = Path(__file__).parents[1]
_KEPT_CHARACTERS = 12_000  # of each stage's output
_LEAST_AUC = 0.7  # of the demo
_REHEARSAL_SLOWNESS = 60
_REHEARSAL = "**No GPU ran.** This is a rehearsal on the stand-in for CuPy, at tiny sizes. Its figures mean nothing."


class Stage(NamedTuple):
    title: str
    command: list[str]
    seconds: int
    least_auc: float | None = None  # that its JSON must report


def stages(quick=False, rehearsal=False):
    """The quick form takes three minutes at most, and the full one ten."""
    python = [sys.executable, "-m", *(["soaks.rehearsal"] if rehearsal else [])]
    demo = [*python, "one_embedding", "demo", "--device", "cuda", "--cache-mb", "4", "--json"]
    demo += ["--rows", "600" if rehearsal else "50000"]
    benchmark = [*python, "benchmarks.gpu", "--only"]
    main_job = [
        Stage("compiling kernels", [*python, "soaks.gpu_warm_up"], 35),
        Stage("doctor", [*python, "one_embedding", "doctor"], 10),
        *(Stage(f"demo on {store}", [*demo, "--store", store], 20, 0 if rehearsal else _LEAST_AUC) for store in STORES),
        Stage("benchmark: lookup", [*benchmark, "lookup", "--no-peers"], 20),
        Stage("benchmark: DLRM", [*benchmark, "dlrm", "--no-peers"], 20),
        Stage("benchmark: cached lookup", [*benchmark, "cached-lookup"], 35),
    ]
    if quick:
        return main_job
    tests = [sys.executable, "-m", "pytest", "-m", "cuda", "-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider"]
    tests.append("--continue-on-collection-errors")
    workers = ["-n", str(min(os.cpu_count(), 8))] if importlib.util.find_spec("xdist") else []
    operators = ["tests/ops", "tests/nn/test_against_torch.py"]
    others = [f"--ignore={path}" for path in ("tests/kernels", "tests/cuda/test_nccl.py", "tests/ranks", *operators)]
    sanitizer = [] if rehearsal else ["compute-sanitizer", "--tool", "memcheck", "--error-exitcode", "1"]
    return [
        *main_job,
        Stage("kernels", [*tests, *workers, "tests/kernels"], 30),
        Stage("tables, training and Graphs", [*tests, *workers, *others], 90),
        Stage("benchmark: the trainer's step", [*benchmark, "trainer"], 25),
        Stage("benchmark: hash table", [*benchmark, "hash-table"], 15),
        Stage("NCCL within one GPU", [*tests, "tests/cuda/test_nccl.py"], 15),
        Stage("several ranks", [*tests, *workers, "tests/ranks"], 35),
        Stage(
            "the hash table under compute-sanitizer",
            [*sanitizer, *tests, "tests/kernels/test_index.py", "-k", "not dict"],
            45,
        ),
        Stage("benchmark: lookups beside peers", [*benchmark, "lookup"], 40),
        Stage("benchmark: Adam's lookups beside peers", [*benchmark, "adam-lookup"], 40),
        Stage("benchmark: DLRM beside peers", [*benchmark, "dlrm"], 35),
        Stage("operators and modules", [*tests, *workers, *operators], 45),  # last, since CuPy compiles much for them
    ]


def _execute(command, seconds, log):
    """Return the exit status, or None after `seconds`. The project need not be installed."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": path}
    process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _verdict_on_tests(status, results):
    """pytest also succeeds when it skips every test."""
    suite = ElementTree.parse(results).find("testsuite")
    failed, skipped = int(suite.get("failures")) + int(suite.get("errors")), int(suite.get("skipped"))
    passed = int(suite.get("tests")) - failed - skipped
    if status not in (0, 5):  # 5 says that no test was selected
        return f"failed: {failed} of {failed + passed} tests"
    if not passed:
        reasons = sorted({case.get("message") for case in suite.iter("skipped")})
        return f"not run: {'; '.join(reasons) or 'it has no test'}"
    return f"passed: {passed} tests, {skipped} skipped"


def run(stage, seconds):
    """Return the verdict and the output."""
    if not shutil.which(stage.command[0]):
        return f"not run: there is no {stage.command[0]}", ""
    with tempfile.TemporaryDirectory() as scratch, open(Path(scratch, "log"), "w+", errors="replace") as log:
        results = Path(scratch, "results.xml")
        status = _execute(
            [*stage.command, *([f"--junitxml={results}"] if "pytest" in stage.command else [])], seconds, log
        )
        log.seek(0)
        output = log.read()[-_KEPT_CHARACTERS:].strip()
        if status is None:
            return "timed out", output
        if results.exists():
            return _verdict_on_tests(status, results), output
    if status:
        return "failed", output
    if stage.least_auc is not None:
        auc = json.loads(next(line for line in reversed(output.splitlines()) if line.startswith("{")))["auc"]
        return f"{'passed' if auc >= stage.least_auc else 'failed'}: AUC {auc:.4f}", output
    return "passed", output


def run_all(stages, report, heading, slowness=1):
    """A stage may use the time that earlier ones left. The report is rewritten after each, so a cut run leaves one."""
    summary, details, passed = ["| Stage | Result | Seconds |", "|---|---|---|"], [], True
    deadline = time.monotonic()
    for stage in stages:
        began, allowed = time.monotonic(), slowness * stage.seconds
        deadline += allowed
        verdict, output = run(stage, min(deadline - began, 3 * allowed))
        passed &= verdict.startswith(("passed", "not run"))
        summary.append(f"| {stage.title} | {verdict} | {time.monotonic() - began:.0f} |")
        details += [f"## {stage.title}", f"```\n{output}\n```"] if output else []
        report.write_text("\n\n".join(["# GPU check", heading, "\n".join(summary), *details]) + "\n")
        print(summary[-1], flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-check.md"))
    parser.add_argument("--quick", action="store_true", help="only the main job and the main figures")
    parser.add_argument("--rehearse", action="store_true", help="try the stages on the stand-in, with no GPU")
    options = parser.parse_args()
    if options.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # so that the heading is true
        heading = _REHEARSAL
    else:
        try:
            heading = f"On {flow.cuda.device_count()} of {flow.cuda.get_device_name()}."
        except RuntimeError as error:  # the tests would fall back on the stand-in, and pass
            options.report.write_text(f"# GPU check\n\n**No GPU ran.** {error}\n")
            sys.exit(str(error))
    heading += f" Python {platform.python_version()}, the {'quick' if options.quick else 'full'} form."
    slowness = _REHEARSAL_SLOWNESS if options.rehearse else 1
    passed = run_all(stages(options.quick, options.rehearse), options.report, heading, slowness)
    print(f"The report is in {options.report}.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()

"""Fuzz each parser under caps on time and memory. A case is made from its number alone, so `--case` repeats it."""

import argparse
import functools
import logging
import multiprocessing
import random
import resource
import shutil
import signal
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.usage import status

from . import models, requests, stored, text

PARSERS = {
    case.__name__: case
    for case in (
        *(stored.segment, stored.manifest, stored.delta, stored.checkpoint),
        *(stored.oneflow_table, stored.oneflow_checkpoint, stored.torch_checkpoint, text.libsvm, text.libffm),
        *(text.delimited, text.json_lines, text.cells, text.events),
        *(models.run, models.serving_export, models.search, models.config, models.stream),
        *(requests.request, requests.inference, requests.recommendation),
    )
}
SECONDS_PER_CASE, MORE_MEMORY, WARM_UP_CASES = 10, 2 << 30, 20


def run_case(name, number, scratch):
    """Return whether the parser refused its input."""
    shutil.rmtree(scratch / "case", ignore_errors=True)
    return PARSERS[name](random.Random(f"{name} {number}"), scratch)


def work(name, scratch, options, deadline, number, refused, findings):
    """A crash or a hang kills this process, and its parent reports the case."""
    logging.disable(logging.WARNING)
    for early in range(WARM_UP_CASES):  # which load and compile the kernels
        run_case(name, -1 - early, scratch)
    resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + MORE_MEMORY, -1))
    deadline.value = deadline.value or time.monotonic() + options.seconds
    seen = set()
    while time.monotonic() < deadline.value and number.value < options.first + options.cases:
        number.value += 1
        signal.alarm(SECONDS_PER_CASE)
        try:
            refused.value += run_case(name, number.value, scratch)
        except Exception as error:
            findings.value += 1
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (kind := (type(error), place.filename, place.lineno)) not in seen:
                seen.add(kind)
                print(f"{name} --case {number.value}: {error!r:.200} at {place.filename}:{place.lineno}", flush=True)
    signal.alarm(0)


def fuzz(name, options):
    first = options.first
    context = multiprocessing.get_context("fork")
    deadline, (number, refused, findings) = context.RawValue("d"), (context.RawValue("q", n) for n in (first, 0, 0))
    while True:
        with tempfile.TemporaryDirectory() as scratch:
            child = context.Process(
                target=work, args=(name, Path(scratch), options, deadline, number, refused, findings)
            )
            child.start()
            child.join()
        if not child.exitcode:
            break
        findings.value += 1
        print(f"{name} --case {number.value}: the process ended with {child.exitcode}", flush=True)
        if not deadline.value:
            break
    print(f"{name}: {number.value - first:,} cases, {refused.value:,} refused, {findings.value} findings", flush=True)
    return findings.value


def main():
    parser = argparse.ArgumentParser(prog="python -m soaks.fuzz", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARSERS, default=list(PARSERS))
    parser.add_argument("--seconds", type=float, default=600, help="for each parser")
    parser.add_argument("--jobs", type=int, help="how many parsers at once; by default, one for each core")
    parser.add_argument("--cases", type=int, default=2**62, help="stop a parser after so many")
    parser.add_argument("--first", type=int, default=0, help="the number to count cases from")
    parser.add_argument("--case", type=int, help="run this case alone, and keep its files")
    options = parser.parse_args()
    if options.case is not None:
        print(scratch := Path(tempfile.mkdtemp()))
        print("refused" if run_case(options.only[0], options.case, scratch) else "read")
        return
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        if sum(pool.map(functools.partial(fuzz, options=options), options.only)):
            raise SystemExit(1)


if __name__ == "__main__":
    main()

"""Run the workloads that have a speed target, and write their table and chart."""

import argparse
import shutil
from pathlib import Path

from . import dlrm, gpu, growth, launches, lifetime, linear, lookup, pooled, results, storage, training
from .harness import describe_machine

WORKLOADS = {
    "lookup": lookup.results,
    "pooled": pooled.results,
    "dlrm": dlrm.results,
    "training": training.results,
    "linear": linear.results,
    "lifetime": lifetime.results,
    "stores": storage.store_results,
    "disk": storage.disk_results,
    "growth": growth.results,
    "launches": launches.results,
    "gpu": gpu.results,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender takes")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    options, done = parser.parse_args(), []
    if "disk" in options.only and not shutil.which("fio"):
        parser.error("The disk workload needs fio, from your system's packages. Install it, or use --only.")
    options.out.mkdir(parents=True, exist_ok=True)
    print(machine := describe_machine(), "", *results.HEADER, sep="\n")
    for name in options.only:
        for result in WORKLOADS[name](options.rounds):
            print(results.line(result.cells()), flush=True)
            done.append(result)
            (options.out / "results.md").write_text(f"{machine}\n\n{results.table(done)}")
            (options.out / "results.svg").write_text(results.chart(done))
    if done:
        print(f"\nThe table and the chart are in {options.out}.")


if __name__ == "__main__":
    main()

"""The DLRM step on one rank and on several, each with one thread, and the memory of each rank's shard."""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import one_embedding as flow

from . import dlrm
from .harness import STEPS, WARM_UP, median_ms, print_header, print_row
from .launching import PYTHON, output
from .usage import status
from .workload import oe

RANK, SIZE = flow.env.get_rank(), flow.env.get_world_size()


def resident_mb():
    return status("VmRSS") / 1e6


def mean_over_ranks(values):
    flow.comm.all_reduce(total := flow.tensor(values, dtype=flow.float64))
    return (total / SIZE).tolist()


def link_bytes(link):
    flow.comm.barrier()
    time.sleep(0.2)  # for the last packets
    return int(Path(f"/sys/class/net/{link}/statistics/tx_bytes").read_text()) if link else 0


def one_rank(folder, link):
    """Time this rank's share of the same global batches. The first rank reports for all."""
    batches = [[x.tensor_split(SIZE)[RANK] for x in batch] for batch in dlrm.our_batches(WARM_UP + STEPS)]
    small = dlrm.our_model(oe.make_device_mem_store_options(Path(folder, "small"), 1))
    small(*batches[0][:2]).sum().backward(), flow.optim.Adagrad(small.parameters()).step()  # loads the kernels
    before = resident_mb()
    model, step, losses = dlrm.our_trainer(oe.make_device_mem_store_options(Path(folder, "table"), dlrm.TABLES.total))
    table_mb, sent = resident_mb() - before, link_bytes(link)
    milliseconds = median_ms(step, batches)
    figures = {
        "ms": milliseconds,
        "table_mb": table_mb,
        "sent": (link_bytes(link) - sent) / len(batches),
        "distinct": np.mean([len(np.unique(ids.numpy())) for _, ids, _ in batches]),
        "dense": sum(x.numel() for x in model.network.parameters()),
    }
    report = {
        **dict(zip(figures, mean_over_ranks(list(figures.values())), strict=True)),
        "losses": mean_over_ranks(losses),
    }
    if RANK == 0:
        print(json.dumps(report))


def measure(ranks):
    with tempfile.TemporaryDirectory() as folder:
        return json.loads(
            output(
                ranks,
                *PYTHON,
                "-m",
                "benchmarks.ranks",
                "--as-rank",
                folder,
                OMP_NUM_THREADS="1",
                OPENBLAS_NUM_THREADS="1",
            )
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--as-rank", metavar="FOLDER", help="be one of the ranks")
    parser.add_argument("--link", help="the network interface whose bytes a rank counts")
    options = parser.parse_args()
    if options.as_rank:
        return one_rank(options.as_rank, options.link)
    rounds = [(measure(1), measure(2)) for _ in range(options.rounds)]
    for one, two in rounds:
        np.testing.assert_allclose(two["losses"], one["losses"], rtol=0.01)
    ratios = [one["ms"] / two["ms"] for one, two in rounds]
    print_header("ms per step", "1 rank", "2 ranks", "times one rank's rate", "least", "most")
    times = [statistics.median(report["ms"] for report in side) for side in zip(*rounds, strict=True)]
    print_row("DLRM", *times, statistics.median(ratios), min(ratios), max(ratios))
    print()
    print_header("ranks", "MB for the table, on each", "of one rank's")
    for ranks, report in enumerate([*rounds[0], measure(3), measure(4)], 1):
        print_row(ranks, round(report["table_mb"]), report["table_mb"] / rounds[0][0]["table_mb"])


if __name__ == "__main__":
    main()

"""`train` from a Criteo-shaped TSV file, beside the DLRM step on batches that are ready in memory."""

import statistics
import tempfile
import time
from pathlib import Path

from one_embedding import train

from . import dlrm
from .harness import WARM_UP, isolated
from .reading import part_seconds, write_log
from .results import Result
from .workload import PLAIN_DLRM, oe

ROWS, BARE_STEPS = 2_000_000, 200


def from_file(folder, path):
    """Return the rows a second of the loop, with its reading, and of the whole call."""
    began = time.perf_counter()
    settings = {**PLAIN_DLRM, "dim": dlrm.DIM, "optimizer": "adagrad", "batch_size": dlrm.BATCH}
    train.fit(path, folder, epochs=1, valid=0, **settings)
    whole, seconds = time.perf_counter() - began, part_seconds(folder)
    return ROWS / (seconds["training"] + seconds["waiting for data"]), ROWS / whole


def bare_rate(folder):
    """A mean, as the loop's rate is."""
    step = dlrm.our_trainer(oe.make_device_mem_store_options(folder, dlrm.TABLES.total))[1]
    for number, batch in enumerate(dlrm.our_batches(WARM_UP + BARE_STEPS)):
        if number == WARM_UP:
            began = time.perf_counter()
        step(batch)
    return BARE_STEPS * dlrm.BATCH / (time.perf_counter() - began)


def results(rounds):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.tsv")
        isolated(write_log, path, ROWS)
        rates = [(*isolated(from_file, path), isolated(bare_rate)) for _ in range(rounds)]
    loop, whole, bare = map(statistics.median, zip(*rates, strict=True))
    note = f"with start-up and saving: {whole:,.0f}"
    yield Result("`train` from a TSV file", "rows/s", loop, "the bare step", bare, 0.9, note=note)

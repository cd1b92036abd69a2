"""`train` from a Criteo-shaped TSV file, beside the DLRM step on batches that are ready in memory."""

import statistics
import tempfile
import time
from pathlib import Path

from one_embedding import train

from . import dlrm
from .harness import isolated
from .reading import part_seconds, write_log
from .results import Result

ROWS = 2_000_000


def from_file(folder, path):
    """Return the rows a second of the loop, with its reading, and of the whole call."""
    began = time.perf_counter()
    settings = {"model": "dlrm", "dim": dlrm.DIM, "optimizer": "adagrad", "batch_size": dlrm.BATCH}
    train.fit(path, folder, epochs=1, valid=0, **settings)
    whole, seconds = time.perf_counter() - began, part_seconds(folder)
    return ROWS / (seconds["training"] + seconds["waiting for data"]), ROWS / whole


def results(rounds):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.tsv")
        isolated(write_log, path, ROWS)
        rates = [(*isolated(from_file, path), 1000 * dlrm.BATCH / isolated(dlrm.ours)[0]) for _ in range(rounds)]
    loop, whole, bare = map(statistics.median, zip(*rates, strict=True))
    note = f"with start-up and saving: {whole:,.0f}"
    yield Result("`train` from a TSV file", "rows/s", loop, "the bare step", bare, 0.9, note=note)

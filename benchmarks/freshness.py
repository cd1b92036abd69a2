"""From a file that lands in a followed folder to a changed answer, with a small table and with a large one."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from one_embedding import train
from one_embedding._io.progress import Progress
from one_embedding.export.exporting import export
from one_embedding.export.request import ExportRequest
from one_embedding.serving.model import model_of

from .following import land, training
from .harness import isolated, print_header, print_row
from .servers import serving

_COLUMNS, _FILE_ROWS, _FILES = 10, 1000, 20  # so a file changes 10,000 rows


def make_log(rows, seed):
    labels = np.random.default_rng(seed).integers(2, size=rows)
    return pa.table({"label": labels, **{f"c{column}": np.arange(rows) for column in range(_COLUMNS)}})


def make_run(_, folder, table_rows):
    options = {"model": "deepfm", "hidden": [64], "optimizer": "adagrad", "admit_after": 1, "batch_size": 8192}
    train.fit(
        make_log(table_rows // _COLUMNS, 0), folder / "first", epochs=1, valid=0, publish=folder / "live", **options
    )


def time_delta(_, run, base):
    times = []
    for _ in range(3):
        began = time.perf_counter()
        export(ExportRequest(run, run.with_name("delta"), since=str(base), overwrite=True), Progress(), model_of)
        times.append(time.perf_counter() - began)
    return min(times)


def follow(folder, earlier, store):
    """Return the seconds until each file has changed an answer, and the mean milliseconds of a publication."""
    logs, run, row = folder / f"logs-{store}", folder / store, make_log(1, 0).drop_columns("label").to_pylist()
    logs.mkdir()
    flags = [
        "--follow",
        "--init-from",
        earlier,
        "--publish",
        folder / "live",
        "--store",
        store,
        "--batch-size",
        _FILE_ROWS,
    ]
    with training(logs, run, *flags) as trainer, serving(folder / "live") as server:

        def answer():
            return server.call("/predict", row)[1]["prediction"]

        trainer.wait_for((run / "covered.txt").exists, seconds=1200)
        waits = []
        for number in range(_FILES):
            time.sleep(1)
            before, began = answer(), time.monotonic()
            land(make_log(_FILE_ROWS, number), logs / f"{store}-{number}.parquet")
            trainer.wait_for(lambda before=before: answer() != before)
            waits.append(time.monotonic() - began)
        trainer.stop()
    records = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return waits, 1000 * next(one["seconds"] for one in records if one.get("part") == "publishing") / _FILES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 20_000_000])
    print_header(
        "Table rows", "Store", "To a changed answer: median, s", "most", "A publication, ms", "export --since, ms"
    )
    for table_rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as scratch:
            folder, earlier = Path(scratch), Path(scratch, "first")
            isolated(make_run, folder, table_rows)
            for store in ("device_mem", "cached_ssd"):
                waits, publishing = follow(folder, earlier, store)
                delta, earlier = isolated(time_delta, folder / store, earlier), folder / store
                print_row(
                    f"{table_rows:,}", store, np.median(waits), max(waits), round(publishing), round(1000 * delta)
                )


if __name__ == "__main__":
    main()

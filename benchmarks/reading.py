"""A Criteo file to shuffled batches, beside bare PyArrow; and a whole run's wait for data and its memory."""

import collections
import dataclasses
import functools
import itertools
import json
import math
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.csv

import one_embedding as flow
from one_embedding import train
from one_embedding._io.progress import Progress
from one_embedding.data import batches, inference, sources
from one_embedding.data.chunks import Piece
from one_embedding.data.dataset import Dataset
from one_embedding.data.division import Division
from one_embedding.data.examples import Examples
from one_embedding.data.reading import Reading
from one_embedding.data.roles import Roles
from one_embedding.train.census import Census
from one_embedding.train.demo import synthesize
from one_embedding.train.options import Settings
from one_embedding.train.tasks.ranking import RankingTask
from one_embedding.transport.group import ALONE

from .harness import isolated, print_header, print_row
from .memory import peak_bytes
from .workload import PLAIN_DLRM

CLICKS = RankingTask.target_reader(Settings())


def write_log(_, path, rows):
    synthesize(path, rows, 0, Progress())


def bare_rate(path):
    began = time.perf_counter()
    names = pyarrow.csv.ReadOptions(autogenerate_column_names=True)
    reader = pyarrow.csv.open_csv(path, names, pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False))
    return sum(map(len, reader)) / (time.perf_counter() - began)


def open_log(path):
    files = sources.open_sources(sources.find_inputs([path]), Roles().form)
    schema = inference.infer_schema(files, Roles(), Reading(), CLICKS)[0]
    return Dataset(files, schema, CLICKS, training=True)


def our_rate(log):
    began, random = time.perf_counter(), np.random.default_rng(0)
    windows = batches.rebatched(log.read(), batches.window_rows(4096), math.inf)
    shuffled = batches.in_background(batches.shuffled_batches(window, 4096, 1, random) for window in windows)
    return sum(len(batch) for window in shuffled for batch, _ in window) / (time.perf_counter() - began)


def rates(_, path):
    log = open_log(path)
    pairs = [(our_rate(log), bare_rate(path)) for _ in range(3)]
    return [statistics.median(column) for column in zip(*pairs, strict=True)]


def stage_seconds(_, path):
    """Run each stage in turn, on one thread."""
    flow.set_num_threads(1)
    seconds, log = collections.Counter(), open_log(path)

    def timed(stage, function, *args):
        began = time.perf_counter()
        result = function(*args)
        seconds[stage] += time.perf_counter() - began
        return result

    timed("counting, once", log.sources[0].count_rows)
    jobs, census = log._jobs(0, log.rows, Division(0, log.rows, ALONE)), Census(log._schema)
    while some := timed("cutting", list, itertools.islice(jobs, 8)):
        parts = [timed("parsing and hashing", job).examples for job in some]
        window = timed("joining", Examples.join, parts)
        timed("shuffling", batches.shuffled_batches, window, 4096, 1, np.random.default_rng(0))
        timed("counting values", census.add, window)
        for job in some:  # what one row takes is Python's own time, during which no other thread can run Python
            piece, *others = job.args
            chunk = piece.parse()
            one_row = Piece(1, functools.partial(dataclasses.replace, chunk, columns=chunk.columns[:1]))
            timed("of which Python", job.func, one_row, *others)
    return seconds


def show_stages(folder):
    rows, shown = 1_000_000, {}
    for ending in ("tsv", "tsv.gz", "parquet"):
        isolated(write_log, path := Path(folder, f"stages.{ending}"), rows)
        shown[ending] = isolated(stage_seconds, path)
    print_header("Seconds of one core for a million rows", *shown)
    for stage in shown["tsv"]:
        print_row(stage, *(seconds[stage] for seconds in shown.values()))
    print()


def reader_peak(_, path):
    our_rate(open_log(path))
    return peak_bytes()


def weigh_readers(folder):
    print_header("The reader's peak MB", "1M rows", "10M rows")
    for ending in ("tsv", "parquet"):
        peaks, path = [], Path(folder, f"log.{ending}")
        for rows in (1_000_000, 10_000_000):
            isolated(write_log, path, rows)
            peaks.append(isolated(reader_peak, path) // 10**6)
        path.unlink()
        print_row(ending, *peaks)
    print()


def _records(run, kind):
    records = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [record for record in records if record["kind"] == kind]


def part_seconds(run):
    return {record["part"]: record["seconds"] for record in _records(run, "time")}


def whole_run(folder, path, options):
    """Return the share of the loop that waits for data, and the peak bytes apart from the table."""
    train.fit(path, folder, epochs=1, **PLAIN_DLRM | options)
    seconds = part_seconds(folder)
    table = sum(tier["bytes"] + tier["index_bytes"] for tier in _records(folder, "tier"))
    return seconds["waiting for data"] / (seconds["waiting for data"] + seconds["training"]), peak_bytes() - table


def main():
    with tempfile.TemporaryDirectory() as folder:
        show_stages(folder)
        weigh_readers(folder)
        small, large = Path(folder, "small.tsv"), Path(folder, "large.tsv")
        isolated(write_log, small, 2_000_000)
        own, bare = isolated(rates, small)
        print_header("Rows a second", "one-embedding", "bare PyArrow", "ratio", "DLRM's wait for data")
        print_row("TSV", f"{own:,.0f}", f"{bare:,.0f}", own / bare, f"{isolated(whole_run, small, {})[0]:.1%}")
        print()
        isolated(write_log, large, 20_000_000)
        print_header("Peak MB apart from the table", "2M rows", "20M rows")
        print_row("lr", *(isolated(whole_run, path, {"model": "lr"})[1] // 10**6 for path in (small, large)))


if __name__ == "__main__":
    main()

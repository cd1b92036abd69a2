"""The whole command for a linear model: beside Vowpal Wabbit, and on two ranks beside one."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from one_embedding import train
from one_embedding.ops.metrics import area_under_curve

from . import launching
from .harness import isolated
from .reading import write_log
from .results import Result

ROWS, HELD_OUT, FILES = 1_000_000, 200_000, 8
VOWPAL_WABBIT = [sys.executable, "-m", "vowpalwabbit", "--quiet"]
ITS_SETTINGS = ["--loss_function", "logistic", "-b", "24", "-l", "0.1"]
ITS_MODEL = ["--rates", "none", "--dense-bins", "0", "--no-average"]  # a weight for each value and each number


def _in_its_format(source, target):
    """Numbers get the logarithm that we give them. Return the labels."""
    options = pyarrow.csv.ReadOptions(autogenerate_column_names=True), pyarrow.csv.ParseOptions(delimiter="\t")
    labels, *columns = pyarrow.csv.read_csv(source, *options).columns
    words = [pc.if_else(pc.equal(labels, 1), "1 |i", "-1 |i")]
    for number, column in enumerate(columns[:13]):
        logarithms = pc.round(pc.log1p(pc.max_element_wise(column, 0, skip_nulls=False)), 3).cast(pa.string())
        words.append(pc.binary_join_element_wise(str(number), logarithms, ":"))
    words.append("|c")
    words += [pc.binary_join_element_wise(chr(ord("a") + n), column, "") for n, column in enumerate(columns[13:])]
    target.write_text("\n".join(pc.binary_join_element_wise(*words, " ", null_handling="skip").to_pylist()) + "\n")
    return labels.to_numpy()


def _write_logs(_, folder):
    write_log(None, folder / "all.tsv", ROWS + HELD_OUT)
    lines = (folder / "all.tsv").read_bytes().splitlines(keepends=True)
    for name, part in {"train": lines[:ROWS], "test": lines[ROWS:]}.items():
        (folder / f"{name}.tsv").write_bytes(b"".join(part))
        labels = _in_its_format(folder / f"{name}.tsv", folder / f"{name}.vw")
    (folder / "parts").mkdir()
    for number in range(FILES):
        with pa.output_stream(folder / f"parts/{number}.tsv.gz") as file:
            file.write(b"".join(lines[number:ROWS:FILES]))
    write_log(None, folder / "train.parquet", ROWS)
    return labels


def _seconds(command, run=lambda *words: subprocess.run(words, check=True, capture_output=True), **environment):
    began = time.perf_counter()
    run(*command, **environment)
    return time.perf_counter() - began


def _training(folder, *flags):
    options = ["--out", folder / "run", "--overwrite", "--model", "lr", "--valid", "0"]
    return [*launching.TOOL, "train", folder / "train.tsv", *options, *flags]


def _beside_vowpal_wabbit(folder, labels, rounds):
    theirs = [*VOWPAL_WABBIT, *ITS_SETTINGS, "-d", folder / "train.vw", "-f", folder / "model"]
    for title, flags in {"`train --model lr`": [], "`train --model lr`, with no bins or rates": ITS_MODEL}.items():
        pairs = [(_seconds(_training(folder, *flags)), _seconds(theirs)) for _ in range(rounds)]
        _seconds([*VOWPAL_WABBIT, "-t", "-i", folder / "model", "-d", folder / "test.vw", "-p", folder / "scores"])
        scores = np.loadtxt(folder / "scores")
        their_auc = area_under_curve(scores[labels == 1], scores[labels == 0])
        own_auc = train.evaluate(folder / "run", folder / "test.tsv")["auc"]
        assert own_auc >= their_auc > 0.7, (own_auc, their_auc)
        own, peer = map(statistics.median, zip(*pairs, strict=True))
        yield Result(title, "s", own, "Vowpal Wabbit", peer, 1, note=f"AUC {own_auc:.4f} and {their_auc:.4f}")


def _on_ranks(folder, rounds):
    def timed(ranks):
        seconds = _seconds([ranks, *_training(folder)], launching.output, OMP_NUM_THREADS="1")
        return seconds, json.loads((folder / "run/metrics.jsonl").read_text().splitlines()[-1])["train_loss"]

    turns = [(timed(1), timed(2)) for _ in range(2 * rounds + 1)]
    np.testing.assert_allclose([two[1] for _, two in turns], turns[0][0][1], rtol=1e-4)
    ratios = [one[0] / two[0] for one, two in turns]
    one, two = (statistics.median(turn[0] for turn in own) for own in zip(*turns, strict=True))
    note = f"single turns: {min(ratios):.2f} to {max(ratios):.2f}"
    yield Result("`train --model lr` on two ranks", "s", two, "one rank", one, 1.7, note=note)
    for title, name in {"Parquet": "train.parquet", "plain text": "train.tsv", "compressed files": "parts"}.items():
        ratio = float(launching.output(3, *launching.PYTHON, "-m", "benchmarks.parsing", folder / name))
        title = f"Most rows that one of three ranks parses, of {title}"
        yield Result(title, "rows", ratio * ROWS / 3, "a third", ROWS / 3, 1.1, at_most=True)


def results(rounds):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        yield from _beside_vowpal_wabbit(folder, isolated(_write_logs, folder), rounds)
        yield from _on_ranks(folder, rounds)

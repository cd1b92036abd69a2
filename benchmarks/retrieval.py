"""Recommendations on the Amazon sets: test figures, items with no events, and the time beside RecTools'.

ONE_EMBEDDING_TEST_DATA names a folder that holds `amazon_beauty` and `amazon_toys`, each with the files `train`,
`valid`, `test` and `items`. RecTools needs an environment of its own, whose Python `--rectools` names.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from one_embedding import train

from .harness import print_header, print_row

# 97% of the recall and NDCG at 10 of SASRec with a sampled softmax, in Tikhonovich et al., "eSASRec", 2025
TARGETS = {"amazon_beauty": (0.0893, 0.0515), "amazon_toys": (0.0941, 0.0563)}
CASES = {
    "sasrec": {},
    "sasrec+items": {"items": True},
    "two_tower": {"model": "two_tower"},
    "two_tower+items": {"model": "two_tower", "items": True},
}
_PEERS_TIME = 4  # RecTools gets this many times our own


def read(folder):
    return [pd.read_csv(folder / f"{part}.csv.gz") for part in ("train", "valid", "test")]


def measure(folder, training, validation, test, items=False, **options):
    """Return the test figures, and the seconds that training took."""
    described = {"items": folder / "items.csv.gz"} if items else {}
    with tempfile.TemporaryDirectory() as run:
        began = time.perf_counter()
        train.fit(training, run, valid_data=validation, user="user", item="item", time="step", **described, **options)
        seconds = time.perf_counter() - began
        return train.evaluate(run, test, events=pd.concat([training, validation])), seconds


def quality(folders, cases, seeds):
    print_header("Set", "Model", "Recall", "NDCG", "Target", "Popular recall", "Longest run, s", "NDCG by seed")
    for folder in folders:
        for case in cases:
            runs = [measure(folder, *read(folder), seed=seed, **CASES[case]) for seed in range(seeds)]
            means = pd.DataFrame([figures for figures, _ in runs])[["recall", "ndcg", "popular_recall"]].mean()
            recall, ndcg, popular = (f"{value:.4f}" for value in means)
            by_seed, longest = " ".join(f"{figures['ndcg']:.4f}" for figures, _ in runs), max(took for _, took in runs)
            print_row(folder.name, case, recall, ndcg, TARGETS[folder.name], popular, round(longest), by_seed)


def without_a_tenth(folder):
    """Return the three files without a tenth of the items, but for the test, which has only those."""
    (training, validation, test), items = read(folder), pd.read_csv(folder / "items.csv.gz").item
    new = items.sample(frac=0.1, random_state=0)
    return training[~training.item.isin(new)], validation[~validation.item.isin(new)], test[test.item.isin(new)]


def new_items(folders, cases):
    print_header("Set", "Model", "Recall of items with no events", "By chance", "Ratio")
    for folder in folders:
        chance = 10 / len(pd.read_csv(folder / "items.csv.gz"))
        for case in cases:
            recall = measure(folder, *without_a_tenth(folder), **CASES[case])[0]["recall"]
            print_row(folder.name, case, f"{recall:.4f}", f"{chance:.4f}", recall / chance)


def beside_rectools(folders, python):
    print_header("Set", "Trainer", "Seconds", "Recall", "NDCG", "Reaches the target")
    for folder in folders:
        figures, seconds = measure(folder, *read(folder))
        script = Path(__file__).with_name("retrieval_peer.py")
        peer = json.loads(
            subprocess.check_output([python, "-P", script, folder, str(_PEERS_TIME * seconds)]).splitlines()[-1]
        )
        for name, own, took in (
            ("one-embedding", figures, seconds),
            (f"RecTools, {peer['epochs']} epochs", peer, peer["seconds"]),
        ):
            reaches = np.all(np.array([own["recall"], own["ndcg"]]) >= TARGETS[folder.name])
            print_row(
                folder.name, name, round(took), f"{own['recall']:.4f}", f"{own['ndcg']:.4f}", "yes" if reaches else "no"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--new-items", action="store_true", help="measure items whose events were removed")
    parser.add_argument("--rectools", metavar="PYTHON", help="time the defaults beside RecTools")
    arguments = parser.parse_args()
    folders = [Path(os.environ["ONE_EMBEDDING_TEST_DATA"], name) for name in arguments.sets]
    if arguments.rectools:
        beside_rectools(folders, arguments.rectools)
    elif arguments.new_items:
        new_items(folders, [case for case in arguments.cases if "items" in CASES[case]])
    else:
        quality(folders, arguments.cases, arguments.seeds)


if __name__ == "__main__":
    main()

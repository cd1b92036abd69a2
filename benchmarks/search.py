"""Approximate beside exact search, with a model that is trained on a synthetic shop of a million items."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import one_embedding as flow
from one_embedding import train
from one_embedding.data.ragged import Ragged
from one_embedding.data.synthetic_events import synthetic_events, synthetic_items
from one_embedding.train.retrieval.approximate import ApproximateSearch
from one_embedding.train.retrieval.top_k import ExactSearch

from .harness import isolated, print_header, print_row
from .usage import status

_REQUESTS = 300


def resident_mb():
    """Return the process's own memory, and that of the files which it has mapped and which other processes share."""
    return [status(name) // 2**20 for name in ("RssAnon", "RssFile")]


def make_run(_, run, items, users):
    events = synthetic_events(users, items, 0)
    train.fit(events, run, items=synthetic_items(items), user="user", item="item", time="step", epochs=1, valid=0)


def timed(answer, questions):
    """Return the answers, and the milliseconds that each took."""
    answers, times = [], []
    for question in questions:
        began = time.perf_counter()
        answers.append(answer(question))
        times.append((time.perf_counter() - began) * 1000)
    return answers, times


def search_alone(search, queries):
    nothing = Ragged.of_one(np.empty(0, np.int64))
    return timed(lambda query: {*search.top(query[None], 10, nothing).places[0]}, queries)


def answer(_, run, exact, users):
    """Return the search's answers and times, the times of whole requests, the seconds to load, and the memory."""
    began = time.perf_counter()
    model = flow.load_model(run, exact=exact)
    model.recommend(0)
    loading, recommender = time.perf_counter() - began, model._recommending()._recommender
    histories = recommender.kept.histories
    keys = histories.users[-_REQUESTS:]  # the index was calibrated on the first ones
    lists, times = search_alone(recommender.search, recommender.queries(keys, histories.of(keys))[1])
    requests = timed(model.recommend, np.random.default_rng(1).choice(users, _REQUESTS).tolist())[1]
    return lists, times, requests, loading, resident_mb()


def share_found(lists, exact_lists):
    return f"{np.mean([len(own & best) / 10 for own, best in zip(lists, exact_lists, strict=True)]):.1%}"


def measure(folder, items, users):
    isolated(make_run, Path(folder, "run"), items, users)
    exact, approximate = (isolated(answer, Path(folder, "run"), is_exact, users) for is_exact in (True, False))
    print_header(
        "Search", "Of the exact top 10", "Search, ms", "Request, ms", "p99", "Loading, s", "Own MB", "Mapped MB"
    )
    for name, (lists, times, requests, loading, memory) in (("exact", exact), ("approximate", approximate)):
        figures = np.median(times), *np.percentile(requests, [50, 99]), loading
        print_row(name, share_found(lists, exact[0]), *figures, *memory)


def without_structure(items):
    """Random vectors are the worst case for an index."""
    vectors = np.random.default_rng(0).standard_normal((items + 256 + _REQUESTS, 64), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors, usual, queries = np.split(vectors, [items, items + 256])
    began = time.perf_counter()
    search, loading = ApproximateSearch(vectors, usual), time.perf_counter() - began
    (lists, times), (exact_lists, exact_times) = (
        search_alone(search, queries),
        search_alone(ExactSearch(vectors), queries),
    )
    print(
        f"On random vectors it finds {share_found(lists, exact_lists)} in {np.median(times):.2f} ms, against "
        f"{np.median(exact_times):.2f} ms, and loads in {loading:.0f} s."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--users", type=int, default=200_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(scratch, arguments.items, arguments.users)
    without_structure(arguments.items)

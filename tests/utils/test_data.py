import collections
import itertools
import multiprocessing
import os
import time

import numpy as np
import pytest
import torch

import one_embedding as flow
from one_embedding.utils import data

Pair = collections.namedtuple("Pair", ["number", "text"])
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


class Calling(data.Dataset):
    def __init__(self, function):
        self.function = function

    def __len__(self):
        return 7

    def __getitem__(self, index):
        return self.function(index)


class Shared(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        return iter(range(7) if worker is None else range(worker.id, 7, worker.num_workers))


def nested(index):
    return {"array": np.float32([index, 1]), "pair": Pair(index, str(index)), "list": [index / 2, index > 3]}


def plain(batch):
    return torch.utils._pytree.tree_map(lambda x: (x.numpy().dtype, x.tolist()) if hasattr(x, "numpy") else x, batch)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "options",
    [{"batch_size": 3}, {"batch_size": 3, "drop_last": True}, {"batch_sampler": [[4], [1, 0]]}, {"sampler": [5, 2]}],
)
def test_batches_are_torchs(options, workers):
    ours, theirs = (
        data.DataLoader(Calling(nested), num_workers=workers, **options),
        torch.utils.data.DataLoader(Calling(nested), **options),
    )
    assert len(ours) == len(theirs)
    for found, expected in zip(ours, theirs, strict=True):
        assert list(found["pair"].text) == list(expected["pair"].text)
        for batch in (found, expected):
            batch["pair"] = batch["pair"].number
        assert plain(found) == plain(expected)


def test_a_shuffle_follows_the_seed_and_not_the_workers():
    def epochs(**options):
        flow.manual_seed(1)
        loader = data.DataLoader(data.TensorDataset(flow.arange(20)), 6, shuffle=True, **options)
        return [flow.cat([rows for (rows,) in loader]).tolist() for _ in range(2)]

    first, second = expected = epochs()
    assert sorted(first) == sorted(second) == [*range(20)] != first != second
    assert epochs(num_workers=2) == epochs(num_workers=3, persistent_workers=True) == expected


def test_workers_share_a_stream_and_a_pass_can_be_left_early():
    loader = data.DataLoader(Shared(), 2, num_workers=2, persistent_workers=True)
    next(iter(loader))
    assert [batch.tolist() for batch in loader] == [[0, 2], [1, 3], [4, 6], [5]]
    assert list(data.DataLoader(Shared() + Shared(), None)) == [*range(7)] * 2


def test_workers_are_processes_with_their_own_random_numbers_and_end_with_the_pass():
    before = set(multiprocessing.active_children())
    dataset = Calling(lambda _: (os.getpid(), np.random.random(), flow.rand(1).item()))
    pids, *draws = zip(*data.DataLoader(dataset, None, num_workers=2), strict=True)
    assert (len(set(pids) - {os.getpid()}), [len(set(values)) for values in draws]) == (2, [7, 7])
    assert set(multiprocessing.active_children()) <= before


def test_spawned_workers_get_tensors():
    loader = data.DataLoader(data.TensorDataset(flow.arange(3)), 2, num_workers=1, multiprocessing_context="spawn")
    assert [rows.tolist() for (rows,) in loader] == [[0, 1], [2]]


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (lambda index: 1 / (index - 3), {}, ZeroDivisionError, "In DataLoader worker 1"),
        (lambda index: os._exit(3), {}, RuntimeError, "died"),
        (lambda index: time.sleep(60), {"timeout": 0.1}, RuntimeError, "timed out"),
        (int, {"worker_init_fn": lambda number: [][number]}, IndexError, "worker 0"),
        (int, {"shuffle": True, "sampler": [0]}, ValueError, "at most one"),
    ],
)
def test_failures_reach_the_caller(function, options, error, message):
    with pytest.raises(error, match=message):
        list(data.DataLoader(Calling(function), num_workers=2, **options))


def test_datasets_join_and_split(rng):
    joined = data.ConcatDataset([range(3), [], range(3, 9)]) + data.Subset(range(99), [9])
    parts = data.random_split(joined, [4, 6])
    assert (list(joined), joined[-1], list(map(len, parts))) == ([*range(10)], 9, [4, 6])
    assert sorted(itertools.chain(*parts)) == [*range(10)] != list(itertools.chain(*parts))


def test_samplers(rng):
    assert list(data.BatchSampler(data.SequentialSampler("abc"), 2, False)) == [[0, 1], [2]]
    assert sorted(data.SubsetRandomSampler([7, 3, 5])) == [3, 5, 7]
    draws = list(data.RandomSampler("abc", replacement=True, num_samples=50))
    assert (len(draws), set(draws)) == (50, {0, 1, 2})


@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_get_torchs_shares(drop_last):
    def shares(library, **options):
        kind = library.utils.data.distributed.DistributedSampler
        return [kind(range(10), 3, rank, drop_last=drop_last, **options) for rank in range(3)]

    assert [list(one) for one in shares(flow, shuffle=False)] == [list(one) for one in shares(torch, shuffle=False)]
    samplers = shares(flow)
    first = [list(one) for one in samplers]
    samplers[0].set_epoch(1)
    assert (len(set(itertools.chain(*first))), list(samplers[0]) != first[0]) == (10 - drop_last, True)

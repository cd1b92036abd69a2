"""Summed bags of ids through 26 filled tables, with their backward and Adagrad step, beside FBGEMM."""

import numpy as np

import one_embedding as flow

from .harness import STEPS, WARM_UP, contest, median_ms
from .lookup import fbgemm_table, our_table, same_rows, tables_of
from .results import Result

BATCH, MEAN_LENGTH = 2048, 20


def bags(tables, number):
    """Return `(BATCH, tables, longest)` row numbers, and a mask of those that are in their bags."""
    longest = 2 * MEAN_LENGTH - 1
    rows = tables.rows(BATCH * longest, number).reshape(BATCH, longest, -1).swapaxes(1, 2)
    lengths = np.random.default_rng([2, number]).integers(1, longest + 1, rows.shape[:2])
    return rows, np.arange(longest) < lengths[..., None]


def flat(ids, mask):
    return ids[mask], np.concatenate([[0], mask.sum(-1).cumsum()])


def gradient_of(tables, dim):
    return np.random.default_rng(0).standard_normal((BATCH, len(tables.sizes), dim), np.float32) / 100


def ours(folder, dim):
    tables, batches = tables_of(dim), []
    table, optimizer = our_table(folder, tables, dim, "adagrad")
    for number in range(WARM_UP + STEPS):
        rows, mask = bags(tables, number)
        batches.append([*map(flow.from_numpy, flat(tables.keys(rows.swapaxes(1, 2)).swapaxes(1, 2), mask))])
    gradient = flow.from_numpy(gradient_of(tables, dim).reshape(-1, dim))

    def step(batch):
        table.pooled(*batch).backward(gradient)
        optimizer.step()
        optimizer.zero_grad()

    return median_ms(step, batches), table.pooled(*batches[0]).numpy().reshape(BATCH, -1)[:256].copy()


def fbgemm(folder, dim):
    import torch

    tables, batches = tables_of(dim), []
    table = fbgemm_table(folder, tables, dim, "adagrad")
    for number in range(WARM_UP + STEPS):
        batches.append([*map(torch.from_numpy, flat(*(array.swapaxes(0, 1) for array in bags(tables, number))))])
    gradient = torch.from_numpy(gradient_of(tables, dim)).flatten(1)
    milliseconds = median_ms(lambda batch: table(*batch).backward(gradient), batches)
    return milliseconds, table(*batches[0]).detach().numpy()[:256]


def results(rounds):
    for dim in (16, 64):
        own, peer = contest({"ours": ours, "FBGEMM": fbgemm}, (dim,), rounds, same_rows).values()
        yield Result(f"Pooled bags, dim {dim}", "ms", own, "FBGEMM", peer, 1.5)

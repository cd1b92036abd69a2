"""Forward, backward and optimizer step of 26 filled tables, beside FBGEMM and PyTorch."""

import functools
import statistics
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import one_embedding as flow

from .harness import STEPS, WARM_UP, contest, isolated, median_ms
from .results import Result
from .workload import Tables, oe

BATCH, RATE, EPSILON = 8192, 0.01, 1e-3
SETTINGS = [(16, "sgd"), (16, "adagrad"), (64, "adagrad"), (128, "sgd")]
RULES = {"sgd": "SGD", "adagrad": "Adagrad"}
same_rows = functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4)


def tables_of(dim, share=1):
    return Tables(2_000_000 if dim == 16 else 1_000_000, share)


def workload(dim, share=1):
    tables = tables_of(dim, share)
    gradient = np.random.default_rng(0).standard_normal((BATCH, len(tables.sizes), dim), np.float32) / 100
    return tables, [tables.rows(BATCH, number) for number in range(WARM_UP + STEPS)], gradient


def our_table(folder, tables, dim, rule):
    table = tables.make_table(dim, oe.make_device_mem_store_options(folder, tables.total))
    make = flow.optim.SGD if rule == "sgd" else functools.partial(flow.optim.Adagrad, eps=EPSILON)
    optimizer = make(table.parameters(), lr=RATE)
    tables.fill(table, optimizer)
    return table, optimizer


def ours(folder, dim, rule, share=1):
    tables, batches, gradient = workload(dim, share)
    table, optimizer = our_table(folder, tables, dim, rule)
    batches, gradient = [flow.from_numpy(tables.keys(rows)) for rows in batches], flow.from_numpy(gradient)

    def step(ids):
        table(ids).backward(gradient)
        optimizer.step()
        optimizer.zero_grad()

    return median_ms(step, batches), table(batches[0]).numpy()[:256].copy()


def pytorch(folder, dim, rule):
    import torch

    torch.sparse.check_sparse_tensor_invariants.disable()
    tables, batches, gradient = workload(dim)
    weights = torch.from_numpy(tables.initial_weights(dim, folder))
    table = torch.nn.Embedding.from_pretrained(weights, freeze=False, sparse=True)
    make = torch.optim.SGD if rule == "sgd" else functools.partial(torch.optim.Adagrad, eps=EPSILON)
    optimizer = make(table.parameters(), lr=RATE)
    batches, gradient = [torch.from_numpy(rows + tables.offsets) for rows in batches], torch.from_numpy(gradient)

    def step(rows):
        table(rows).backward(gradient)
        optimizer.step()
        optimizer.zero_grad()

    return median_ms(step, batches), table(batches[0]).detach().numpy()[:256]


def fbgemm_table(folder, tables, dim, rule):
    import torch
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe
    from fbgemm_gpu.split_embedding_configs import EmbOptimType

    table = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(size, dim, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU) for size in tables.sizes],
        optimizer=EmbOptimType.EXACT_SGD if rule == "sgd" else EmbOptimType.EXACT_ADAGRAD,
        learning_rate=RATE,
        eps=EPSILON,
    )
    weights = torch.from_numpy(tables.initial_weights(dim, folder)).split(tables.sizes)
    for target, source in zip(table.split_embedding_weights(), weights, strict=True):
        target.copy_(source)
    return table


def fbgemm(folder, dim, rule):
    import torch

    tables, batches, gradient = workload(dim)
    table = fbgemm_table(folder, tables, dim, rule)
    batches = [torch.from_numpy(rows.T.reshape(-1)) for rows in batches]
    offsets, gradient = torch.arange(len(batches[0]) + 1), torch.from_numpy(gradient).flatten(1)
    milliseconds = median_ms(lambda rows: table(rows, offsets).backward(gradient), batches)
    return milliseconds, table(batches[0], offsets).detach().numpy()[:256].reshape(256, -1, dim)


def bare_copy(_, dim):
    """A step writes its result and reads its gradient, so it moves at least the bytes of one copy of them."""
    source = workload(dim)[2]
    halves = list(zip(np.split(np.zeros_like(source), 2), np.split(source, 2), strict=True))
    with ThreadPoolExecutor(2) as pool:
        return median_ms(lambda _: list(pool.map(lambda half: np.copyto(*half), halves)), range(WARM_UP + STEPS))


def results(rounds):
    contenders, pairs = {"ours": ours, "FBGEMM": fbgemm, "PyTorch": pytorch}, []
    for dim, rule in SETTINGS:
        times = contest(contenders, (dim, rule), rounds, same_rows)
        own = times.pop("ours")
        faster, slower = sorted(times, key=times.get)
        note = f"{slower}: {times[slower]:.1f}; a bare copy: {isolated(bare_copy, dim):.1f}"
        pairs.append((own, times[faster]))
        yield Result(f"Lookup, dim {dim}, {RULES[rule]}", "ms", own, faster, times[faster], 2.5, note=note)
    own, peer = map(statistics.geometric_mean, zip(*pairs, strict=True))
    yield Result("Lookup, geometric mean", "ms", own, "the faster peer", peer, 4)

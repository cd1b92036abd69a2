"""Forward, backward and optimizer step of 26 filled tables, beside FBGEMM and PyTorch."""

import argparse
import functools

import numpy as np

import one_embedding as flow

from .harness import STEPS, WARM_UP, contest, median_ms, print_header, print_row
from .workload import Tables, oe

BATCH, RATE, EPSILON = 8192, 0.01, 1e-3
SETTINGS = [(16, "sgd"), (16, "adagrad"), (64, "adagrad"), (128, "sgd")]


def workload(dim):
    tables = Tables(2_000_000 if dim == 16 else 1_000_000)
    gradient = np.random.default_rng(0).standard_normal((BATCH, len(tables.sizes), dim), np.float32) / 100
    return tables, [tables.rows(BATCH, number) for number in range(WARM_UP + STEPS)], gradient


def ours(folder, dim, rule):
    tables, batches, gradient = workload(dim)
    table = tables.make_table(dim, oe.make_device_mem_store_options(folder, tables.total))
    make = flow.optim.SGD if rule == "sgd" else functools.partial(flow.optim.Adagrad, eps=EPSILON)
    optimizer = make(table.parameters(), lr=RATE)
    tables.fill(table, optimizer)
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


def fbgemm(folder, dim, rule):
    import torch
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe
    from fbgemm_gpu.split_embedding_configs import EmbOptimType

    tables, batches, gradient = workload(dim)
    table = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(size, dim, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU) for size in tables.sizes],
        optimizer=EmbOptimType.EXACT_SGD if rule == "sgd" else EmbOptimType.EXACT_ADAGRAD,
        learning_rate=RATE,
        eps=EPSILON,
    )
    weights = torch.from_numpy(tables.initial_weights(dim, folder)).split(tables.sizes)
    for target, source in zip(table.split_embedding_weights(), weights, strict=True):
        target.copy_(source)
    batches = [torch.from_numpy(rows.T.reshape(-1)) for rows in batches]
    offsets, gradient = torch.arange(len(batches[0]) + 1), torch.from_numpy(gradient).flatten(1)
    milliseconds = median_ms(lambda rows: table(rows, offsets).backward(gradient), batches)
    return milliseconds, table(batches[0], offsets).detach().numpy()[:256].reshape(256, -1, dim)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    contenders = {"one-embedding": ours, "FBGEMM": fbgemm, "PyTorch": pytorch}
    same_rows = functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4)
    print_header("ms per step", *contenders, "times the faster peer")
    for dim, rule in SETTINGS:
        own, *peers = contest(contenders, (dim, rule), rounds, same_rows).values()
        print_row(f"dim {dim}, {rule}", own, *peers, min(peers) / own)


if __name__ == "__main__":
    main()

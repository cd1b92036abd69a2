"""One DLRM training step, beside TorchRec and beside the step's matrix products alone."""

import functools
import os
import statistics
import time
from unittest import mock

import numpy as np

import one_embedding as flow
from one_embedding.kernels import backend
from one_embedding.train import Features, Shape
from one_embedding.train.models import DLRM

from .harness import STEPS, WARM_UP, blas_kernel, contest, isolated, median_ms
from .results import Result
from .workload import Tables, oe

BATCH, DIM, DENSE, EPSILON = 4096, 16, 13, 1e-4
RATE = 0.002  # at five times this the loss leaps about, and rounding decides where, so losses cannot be compared
TABLES = Tables(2_000_000)
SPARSE = len(TABLES.sizes)


def batch(number):
    random = np.random.default_rng([1, number])
    dense = random.standard_normal((BATCH, DENSE), np.float32)
    return dense, TABLES.rows(BATCH, number), (dense[:, 0] + random.standard_normal(BATCH) > 1).astype(np.float32)


def our_batches(count, device="cpu"):
    batches = ((dense, TABLES.keys(rows), labels) for dense, rows, labels in map(batch, range(count)))
    return [[flow.tensor(array, device=device) for array in arrays] for arrays in batches]


class Model(flow.nn.Module):
    def __init__(self, table, dense=DENSE, sparse=SPARSE, dropout=0.0):
        super().__init__()
        self.embedding, self.network = table, DLRM(Shape(dense, sparse, table.embedding_dim, dropout=dropout))

    def forward(self, dense, ids):
        return self.network(Features(dense, self.embedding(ids))).squeeze(1)


def our_model(store_options, dropout=0.0):
    flow.manual_seed(0)
    return Model(TABLES.make_table(DIM, store_options), dropout=dropout)


def our_trainer(store_options, device="cpu", dropout=0.0, is_narrow=False):
    """Return a model with a filled table, its step function and the list of its losses."""
    model, losses, log_loss = our_model(store_options, dropout).to(device), [], flow.nn.BCEWithLogitsLoss()
    optimizer = flow.optim.Adagrad(model.parameters(), lr=RATE, eps=EPSILON)
    TABLES.fill(model.embedding, optimizer)
    flow.nn.parallel.DistributedDataParallel(model)

    def step(inputs, coming_ids=None):
        dense, ids, labels = inputs
        if coming_ids is not None:
            model.embedding.prefetch(coming_ids)
        with flow.autocast(device, flow.bfloat16, is_narrow):
            loss = log_loss(model(dense, ids), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        losses.append(loss.item() if device == "cpu" else loss.detach())

    return model, step, losses


def ours(folder, is_narrow):
    _, step, losses = our_trainer(oe.make_device_mem_store_options(folder, TABLES.total), is_narrow=is_narrow)
    return median_ms(step, our_batches(WARM_UP + STEPS)), losses


def _copy_dense_weights(source, target):
    import torch

    weights = [parameter.numpy() for name, parameter in source.named_parameters() if "shadow" not in name]
    # TorchRec lists the pairs column by column, and we list them row by row.
    later, earlier = np.triu_indices(SPARSE + 1, 1)[::-1]
    weights[8] = weights[8][:, np.r_[:DIM, DIM + later * (later - 1) // 2 + earlier]]
    dense = [*target.dense_arch.parameters(), *target.over_arch.parameters()]
    for parameter, values in zip(dense, weights, strict=True):
        parameter.data.copy_(torch.from_numpy(values))
    return dense


def torchrec_trainer(folder, device, is_narrow=False):
    """Return the step function, its batches and the list of its losses."""
    import torch
    from torchrec import EmbeddingBagConfig, KeyedJaggedTensor
    from torchrec.models.dlrm import DLRM as TorchRecDLRM
    from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

    names = [f"c{number}" for number in range(SPARSE)]
    configs = [
        EmbeddingBagConfig(name=name, embedding_dim=DIM, num_embeddings=size, feature_names=[name])
        for name, size in zip(names, TABLES.sizes, strict=True)
    ]
    bags = FusedEmbeddingBagCollection(
        configs, torch.optim.Adagrad, {"lr": RATE, "eps": EPSILON}, device=torch.device(device)
    )
    for name, weights in zip(
        names, torch.from_numpy(TABLES.initial_weights(DIM, folder)).split(TABLES.sizes), strict=True
    ):
        bags.embedding_bags[name].weight.data.copy_(weights)
    model = TorchRecDLRM(bags, DENSE, [512, 256, 64, DIM], [512, 256, 1], dense_device=torch.device(device))
    dense_parameters = _copy_dense_weights(our_model(oe.make_device_mem_store_options(folder, 1)), model)
    optimizer, losses = torch.optim.Adagrad(dense_parameters, lr=RATE, eps=EPSILON), []

    def inputs(number):
        dense, rows, labels = map(torch.from_numpy, batch(number))
        ids = KeyedJaggedTensor.from_offsets_sync(names, rows.T.reshape(-1), torch.arange(rows.numel() + 1))
        return [value.to(device) for value in (dense, ids, labels)]

    def step(inputs):
        dense, ids, labels = inputs
        with torch.autocast(device, torch.bfloat16, is_narrow):
            logits = model(dense, ids).squeeze(1)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits.float(), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())

    return step, list(map(inputs, range(WARM_UP + STEPS))), losses


def torchrec(folder, is_narrow):
    step, batches, losses = torchrec_trainer(folder, "cpu", is_narrow)
    return median_ms(step, batches), [loss.item() for loss in losses]


def beside_products(folder):
    """Time our step and its matrix products alone, in alternating bursts, so that both meet the same noise."""
    model, step, _ = our_trainer(oe.make_device_mem_store_options(folder, TABLES.total))
    weights, random = [p.numpy().copy() for p in model.parameters() if p.ndim == 2], np.random.default_rng(0)
    layers = [(w, *(random.random((BATCH, size), np.float32) for size in (*w.shape, *w.shape))) for w in weights]

    def products(_):
        for number, (weight, g, x, y, to_x) in enumerate(layers):
            np.dot(x, weight.T, out=y)
            np.dot(g.T, x)
            if number:
                np.dot(g, weight, out=to_x)

    batches, pairs, burst = our_batches(6 * (WARM_UP + 6)), [], WARM_UP + 6
    for first in range(0, len(batches), burst):
        pairs.append([median_ms(work, batches[first : first + burst]) for work in (step, products)])
        time.sleep(0.3)  # until the BLAS library's threads stop spinning
    return pairs


def _without_blas_settings():
    """Return a context in which new processes lack the variables that hold OpenBLAS to a kernel, if any is set."""
    kept = {name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    return mock.patch.dict(os.environ, kept, clear=True) if len(kept) < len(os.environ) else None


def results(rounds):
    same_losses = functools.partial(np.testing.assert_allclose, rtol=0.01)
    contenders = {"ours": ours, "TorchRec": torchrec}
    own, peer = contest(contenders, (False,), rounds, same_losses).values()
    yield Result("DLRM step in float32", "ms", own, "TorchRec in float32", peer, 1.6, note=blas_kernel())
    if free := _without_blas_settings():
        with free:
            own, peer = contest(contenders, (False,), rounds, same_losses).values()
            note = isolated(blas_kernel)
        yield Result(
            "DLRM step in float32, with OpenBLAS left to choose", "ms", own, "TorchRec in float32", peer, 1.6, note=note
        )
    if backend("cpu").has_bfloat16_products():
        own, narrow_peer = contest(contenders, (True,), rounds, same_losses).values()
        fastest, precision = min((peer, "float32"), (narrow_peer, "bfloat16"))
        yield Result("DLRM step in bfloat16", "ms", own, f"TorchRec in {precision}", fastest, 1.5)
    pairs = [pair for _ in range(rounds) for pair in isolated(beside_products)]
    own, floor = map(statistics.median, zip(*pairs, strict=True))
    yield Result("DLRM step, over its matrix products", "ms", own, "the products alone", floor, 1.25, at_most=True)

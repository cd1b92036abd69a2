"""On a GPU: the lookup step, the hash table and the DLRM step, beside PyTorch, TorchRec and the copy bandwidth."""

import argparse
import functools
import importlib.util
import time
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pyarrow as pa

import one_embedding as flow
from one_embedding import train
from one_embedding.data.synthetic import power_law_ranks, synthetic_log
from one_embedding.kernels import backend
from one_embedding.kernels.arrays import cupy
from one_embedding.store.index import KeyIndex
from one_embedding.store.rows import count_of
from one_embedding.train import learner

from . import dlrm
from .harness import STEPS, WARM_UP, isolated, print_header, print_row
from .results import Result
from .workload import oe

_ODD, TABLES, DIM, RATE = 0x2545F4914F6CDD1D, 10, 128, 0.01
_CACHED_SHARE, _CACHE_BYTES_PER_ROW = 0.8, 4 * DIM + 45


@dataclass(frozen=True)
class Lookup:
    """The workload of NVIDIA's DynamicEmb benchmark."""

    title: str
    rule: str
    table_rows: int
    cached: bool = False
    ids_per_table: int = 104_857

    def batches(self):
        """Return row numbers over all tables, each batch `(TABLES, ids_per_table)`."""
        random, offsets = np.random.default_rng(0), np.arange(TABLES)[:, None] * self.table_rows
        ranks = power_law_ranks(random, self.table_rows, (WARM_UP + STEPS) * TABLES * self.ids_per_table)
        return (ranks * 1_000_000_007 % self.table_rows).reshape(WARM_UP + STEPS, TABLES, -1) + offsets

    def gradient(self):
        return np.random.default_rng(1).standard_normal((TABLES, self.ids_per_table, DIM), np.float32) / 100


LOOKUPS = {
    "lookup": Lookup("on the GPU, SGD", "SGD", 1_677_721),
    "adam-lookup": Lookup("on the GPU, Adam", "Adam", 1_677_721),
    "cached-lookup": Lookup("cached host memory, SGD", "SGD", 26_843_545, cached=True),
}


def mean_ms(step, batches, wait=flow.cuda.synchronize):
    """Steps are queued without waiting, so only their total can be timed."""
    for number in range(len(batches)):
        if number == WARM_UP:
            wait()
            began = time.perf_counter()
        step(number)
    wait()
    return 1000 * (time.perf_counter() - began) / (len(batches) - WARM_UP)


def our_lookup(folder, setting):
    """A cached table holds only the keys that are touched, since all of them would take 128 GiB."""
    rows = setting.batches()
    stored = np.unique(rows) if setting.cached else np.arange(TABLES * setting.table_rows)
    store = oe.make_device_mem_store_options(folder, len(stored))
    if setting.cached:
        budget = _CACHED_SHARE * len(stored) * _CACHE_BYTES_PER_ROW / 2**20
        store = oe.make_cached_host_mem_store_options(budget, folder, len(stored))
    zeros = oe.make_constant_initializer(0)
    table = oe.Embedding("ids", DIM, flow.float32, flow.int64, None, store, zeros).to("cuda")
    optimizer, gradient = getattr(flow.optim, setting.rule)(table.parameters(), lr=0), flow.tensor(setting.gradient())
    for keys in np.array_split(np.random.default_rng(2).permutation(stored), -(-len(stored) // rows[0].size)):
        (table(flow.tensor(keys * _ODD, device="cuda")).sum() * 0).backward()
        optimizer.step()
    optimizer.param_groups[0]["lr"], filling_steps = RATE, table.stats()["step"]
    batches, gradient = [flow.tensor(batch * _ODD, device="cuda") for batch in rows], gradient.cuda()

    def step(number):
        out = table(batches[number])
        if setting.cached and number + 1 < len(batches):
            table.prefetch(batches[number + 1])
        out.backward(gradient)
        optimizer.step()

    return mean_ms(step, batches), table(batches[0][:, :32]).numpy(), filling_steps


def torch_lookup(_, setting, filling_steps):
    import torch

    table = torch.nn.Embedding(TABLES * setting.table_rows, DIM, sparse=True, device="cuda")
    torch.nn.init.zeros_(table.weight)
    optimizer = (torch.optim.SGD if setting.rule == "SGD" else torch.optim.SparseAdam)(table.parameters(), lr=RATE)
    if setting.rule == "Adam":  # its bias correction starts where ours does
        moments = {name: torch.zeros_like(table.weight) for name in ("exp_avg", "exp_avg_sq")}
        optimizer.state[table.weight] = {"step": filling_steps, **moments}
    batches, gradient = (torch.from_numpy(array).cuda() for array in (setting.batches(), setting.gradient()))

    def step(number):
        table(batches[number]).backward(gradient)
        optimizer.step()
        optimizer.zero_grad()

    return mean_ms(step, batches, torch.cuda.synchronize), table(batches[0][:, :32]).detach().cpu().numpy()


def torchrec_lookup(_, setting, filling_steps):
    """TorchRec's tables are FBGEMM's."""
    import torch
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe
    from fbgemm_gpu.split_embedding_configs import EmbOptimType

    table = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(setting.table_rows, DIM, tbe.EmbeddingLocation.DEVICE, tbe.ComputeDevice.CUDA)] * TABLES,
        optimizer=EmbOptimType.EXACT_SGD if setting.rule == "SGD" else EmbOptimType.ADAM,
        learning_rate=RATE,
        pooling_mode=tbe.PoolingMode.NONE,
    )
    table.init_embedding_weights_uniform(0, 0)
    table.set_optimizer_step(filling_steps)
    batches = torch.from_numpy(setting.batches() % setting.table_rows).cuda().flatten(1)
    gradient = torch.from_numpy(setting.gradient()).cuda().flatten(0, 1)
    offsets = torch.arange(batches.shape[1] + 1, device="cuda")
    milliseconds = mean_ms(lambda n: table(batches[n], offsets).backward(gradient), batches, torch.cuda.synchronize)
    return milliseconds, table(batches[0], offsets).detach().view(TABLES, -1, DIM)[:, :32].cpu().numpy()


def hash_table(_, keys_per_call=2**20, calls=WARM_UP + STEPS):
    """Return billions of keys a second: inserting until half full, finding, and finding with rows of 64 floats."""
    xp, kernels, index = cupy(), backend("cuda"), KeyIndex(int(1.5 * calls * keys_per_call), "cuda")
    index.reserve(int(1.5 * calls * keys_per_call))
    keys = xp.arange(calls * keys_per_call) * _ODD
    slot_keys, values = xp.zeros((len(keys), 1), np.int64), xp.zeros((len(keys), 64), np.float32)
    new = keys.reshape(calls, -1)
    known = keys[xp.asarray(np.random.default_rng(0).permutation(len(keys)))].reshape(calls, -1)
    count, order, out = count_of(new[0]), xp.arange(keys_per_call), xp.empty((keys_per_call, 64), np.float32)
    steps = [
        lambda n: index.claim(new[n], count, index.find(new[n], count), slot_keys),
        lambda n: index.find(known[n], count),
        lambda n: kernels.copy_rows(values, index.find(known[n], count), out, order),
    ]
    rates = [keys_per_call / mean_ms(step, new) / 1e6 for step in steps]
    assert (slot_keys[index.find(known[0]), 0] == known[0]).all()
    return rates


def copy_bandwidth(_, size=2**28):
    """Return GB a second, counting reads and writes."""
    source, target = cupy().zeros(size, np.float32), cupy().empty(size, np.float32)
    return 2 * source.nbytes / mean_ms(lambda _: cupy().copyto(target, source), range(WARM_UP + STEPS)) / 1e6


def our_dlrm(folder, is_narrow=False):
    store = oe.make_device_mem_store_options(folder, dlrm.TABLES.total)
    _, step, losses = dlrm.our_trainer(store, "cuda", is_narrow=is_narrow)
    batches = dlrm.our_batches(WARM_UP + STEPS, "cuda")
    return mean_ms(lambda number: step(batches[number]), batches), [loss.item() for loss in losses]


def trainer_step(folder, replays, batch_size=4096, steps=96):
    """Return the ms of a step of `train`'s DLRM in the second half of a run, and the run's loss."""
    step, can_replay, times = learner.Learner.step, learner._can_replay, []

    def timed(self, batch, parts, number, rate_share):
        if number in (steps // 2, steps):
            flow.cuda.synchronize()
            times.append(time.perf_counter())
        return step(self, batch, parts, number, rate_share)

    log = pa.concat_tables(synthetic_log(batch_size * steps, 0))
    with (
        mock.patch.object(learner.Learner, "step", timed),
        mock.patch.object(learner, "_can_replay", lambda *args: replays and can_replay(*args)),
    ):
        results = train.fit(log, f"{folder}/run", model="dlrm", device="cuda", batch_size=batch_size, epochs=1, valid=0)
    return 1000 * (times[1] - times[0]) / (steps - steps // 2), results["train_loss"]


def torch_dlrm(folder, is_narrow=False, device="cuda"):
    import torch
    from torch.nn import functional

    torch.sparse.check_sparse_tensor_invariants.disable()
    ours = dlrm.our_model(oe.make_device_mem_store_options(folder, 1))
    weights = [torch.tensor(p.numpy(), device=device).requires_grad_() for p in ours.parameters() if p._rows is None]
    ours.embedding.close()
    rows = torch.from_numpy(dlrm.TABLES.initial_weights(dlrm.DIM, folder)).to(device).requires_grad_()
    optimizer, losses = torch.optim.Adagrad([rows, *weights], lr=dlrm.RATE, eps=dlrm.EPSILON), []
    later, earlier = torch.tril_indices(dlrm.SPARSE + 1, dlrm.SPARSE + 1, -1, device=device)
    batches = [
        [torch.from_numpy(array).to(device) for array in (dense, numbers + dlrm.TABLES.offsets, labels)]
        for dense, numbers, labels in map(dlrm.batch, range(WARM_UP + STEPS))
    ]

    def step(number):
        x, numbers, labels = batches[number]
        with torch.autocast(device, torch.bfloat16, is_narrow):
            for layer in range(0, len(weights), 2):
                if layer == 8:
                    features = torch.cat([x[:, None], functional.embedding(numbers, rows, sparse=True)], 1)
                    x = torch.cat([x, (features @ features.mT)[:, later, earlier]], 1)
                x = functional.linear(x, *weights[layer : layer + 2])
                x = x.relu() if layer + 2 < len(weights) else x
        loss = functional.binary_cross_entropy_with_logits(x.squeeze(1).float(), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())

    return mean_ms(step, batches, getattr(torch, device).synchronize), [loss.item() for loss in losses]


def torchrec_dlrm(folder, is_narrow):
    import torch

    step, batches, losses = dlrm.torchrec_trainer(folder, "cuda", is_narrow)
    return mean_ms(lambda n: step(batches[n]), batches, torch.cuda.synchronize), [loss.item() for loss in losses]


def _torch_has_a_gpu(_):
    return bool(importlib.util.find_spec("torch")) and importlib.import_module("torch").cuda.is_available()


def _peer(library, contender, args, expected):
    if not (importlib.util.find_spec(library) and isolated(_torch_has_a_gpu)):
        return f"skipped: no {library} for CUDA"
    milliseconds, result = isolated(contender, *args)
    assert np.isclose(result, expected, rtol=0.01, atol=1e-4).mean() > 0.999, f"{library} computed something else"
    return milliseconds


def report_lookup(name, with_peers):
    setting = LOOKUPS[name]
    own, rows, steps = isolated(our_lookup, setting)
    contenders = {"PyTorch": ("torch", torch_lookup), "TorchRec": ("torchrec", torchrec_lookup)}
    peers = contenders if with_peers and not setting.cached else {}
    print_header("Lookup, ms per step", "one-embedding", *peers)
    print_row(setting.title, own, *(_peer(*peer, (setting, steps), rows) for peer in peers.values()))


def report_hash_table(with_peers):
    print_header("Billions of keys a second", "insert", "find", "find and copy the row", "copy bandwidth, GB/s")
    print_row("hash table", *isolated(hash_table), isolated(copy_bandwidth))


def report_dlrm(with_peers):
    peers = {"PyTorch": ("torch", torch_dlrm), "TorchRec": ("torchrec", torchrec_dlrm)} if with_peers else {}
    print_header("ms per step", "one-embedding", *peers)
    (wide, losses), (narrow, narrow_losses) = isolated(our_dlrm, False), isolated(our_dlrm, True)
    assert np.allclose(narrow_losses, losses, rtol=0.01), "bfloat16 computed something else"
    for precision, own in ("float32", wide), ("bfloat16", narrow):
        others = (_peer(*peer, (precision == "bfloat16",), losses) for peer in peers.values())
        print_row(f"DLRM in {precision}", own, *others)


def report_trainer(with_peers):
    (eager, expected), (replayed, loss) = isolated(trainer_step, False), isolated(trainer_step, True)
    assert np.isclose(loss, expected, rtol=1e-3), "the replays computed something else"
    print_header("ms per step", "eager", "replayed")
    print_row("the trainer's DLRM", eager, replayed)


def _has_a_gpu(_):
    return flow.cuda.is_available()


def results(_):
    """The targets come from published figures for an H100. `main` runs the peers that this machine has."""
    if not isolated(_has_a_gpu):
        print("\nThere is no GPU here, so its workloads are left out.")
        return
    for setting, bound in (LOOKUPS["lookup"], 0.9), (LOOKUPS["cached-lookup"], 4.7):
        own = isolated(our_lookup, setting)[0]
        yield Result(f"GPU lookup, {setting.title}", "ms", own, "the bound", bound, 1, at_most=True)
    yield Result("GPU hash table", "billion finds/s", isolated(hash_table)[1], "the goal", 4, 1)


REPORTS = {
    "hash-table": report_hash_table,
    **{name: functools.partial(report_lookup, name) for name in LOOKUPS},
    "dlrm": report_dlrm,
    "trainer": report_trainer,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=REPORTS)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    for name in [options.only] if options.only else REPORTS:
        REPORTS[name](with_peers=not options.no_peers)
        print()


if __name__ == "__main__":
    main()

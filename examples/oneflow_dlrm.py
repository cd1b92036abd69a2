"""A small DLRM, written as for OneFlow. It invents its own click log.

one-embedding run --cpu examples/oneflow_dlrm.py --folder run/dlrm --store cached_ssd --amp
"""

import argparse
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import oneflow as flow
import oneflow.nn as nn
import pyarrow as pa
import pyarrow.parquet as pq
from oneflow.optim.lr_scheduler import LinearLR, PolynomialLR, SequentialLR
from petastorm.reader import make_batch_reader

DENSE, SPARSE, IDS_PER_FIELD, WIDTH, BATCH = 4, 6, 300, 16, 512


def write_log(path, batches, seed):
    """Each id has a hidden effect on the odds of a click. A row group is one batch."""
    random, rows = np.random.default_rng(seed), batches * BATCH
    effects = np.random.default_rng(0).normal(size=SPARSE * IDS_PER_FIELD)
    ids = random.integers(IDS_PER_FIELD, size=(SPARSE, rows)) + IDS_PER_FIELD * np.arange(SPARSE)[:, None]
    dense = random.normal(size=(DENSE, rows)).astype(np.float32)
    labels = (effects[ids].sum(0) + dense[0] > random.logistic(size=rows)).astype(np.float32)
    names = ["label", *(f"I{n}" for n in range(DENSE)), *(f"C{n}" for n in range(SPARSE))]
    pq.write_table(pa.table([labels, *dense, *ids], names), path, row_group_size=BATCH)


def to_global(array):
    placement = flow.env.all_device_placement("cpu")
    return flow.from_numpy(array).to_global(placement=placement, sbp=flow.sbp.split(0), check_meta=False)


def batches(path, epochs):
    reader = make_batch_reader(
        [path.resolve().as_uri()],
        workers_count=2,
        shuffle_row_groups=epochs is None,
        num_epochs=epochs,
        seed=1,
        shard_seed=2,
        shard_count=flow.env.get_world_size(),
        cur_shard=flow.env.get_rank(),
    )
    try:
        for group in reader:
            columns = [group.label], group[1 : 1 + DENSE], group[1 + DENSE :]
            yield [to_global(np.stack(part, axis=1)) for part in columns]
    finally:
        reader.stop()
        reader.join()


def store_options(store, path):
    oe, capacity = flow.one_embedding, SPARSE * IDS_PER_FIELD
    if store == "device_mem":
        return oe.make_device_mem_store_options(persistent_path=path, capacity=capacity, size_factor=3)
    make = oe.make_cached_ssd_store_options if store == "cached_ssd" else oe.make_cached_host_mem_store_options
    return make(cache_budget_mb=1, persistent_path=path, capacity=capacity, size_factor=3)


class Dlrm(nn.Module):
    def __init__(self, store, path):
        super().__init__()
        table = flow.one_embedding.make_table_options(flow.one_embedding.make_uniform_initializer(-0.05, 0.05))
        self.embedding = flow.one_embedding.MultiTableEmbedding(
            "sparse", WIDTH, flow.float, flow.int64, [table] * SPARSE, store_options(store, str(path))
        )
        self.bottom = nn.FusedMLP(DENSE, [32], WIDTH)
        self.top = nn.FusedMLP(WIDTH + SPARSE * (SPARSE + 1) // 2, [32], 1, skip_final_activation=True)

    def forward(self, dense, ids):
        own, rows = self.bottom(dense), self.embedding.forward(ids)
        pairs = flow._C.fused_dot_feature_interaction([own.view(-1, 1, WIDTH), rows], output_concat=own)
        return self.top(pairs)


class TrainGraph(nn.Graph):
    def __init__(self, model, steps, amp):
        super().__init__()
        self.model, self.loss = model, nn.BCEWithLogitsLoss(reduction="none").to("cuda")
        optimizer = flow.optim.Adam(model.parameters(), lr=0.02)
        stages = [LinearLR(optimizer, start_factor=0, total_iters=10), PolynomialLR(optimizer, steps)]
        self.add_optimizer(optimizer, lr_sch=SequentialLR(optimizer, stages, [10], interval_rescaling=True))
        self.config.allow_fuse_model_update_ops(True)
        if amp:
            self.config.enable_amp(True)
            self.set_grad_scaler(flow.amp.GradScaler(init_scale=2**24))

    def build(self, labels, dense, ids):
        loss = flow.mean(self.loss(self.model(dense.to("cuda"), ids.to("cuda")), labels.to("cuda")))
        loss.backward()
        return loss.to("cpu")


class EvalGraph(nn.Graph):
    def __init__(self, model, amp):
        super().__init__()
        self.model = model
        self.config.enable_amp(amp)

    def build(self, dense, ids):
        return self.model(dense.to("cuda"), ids.to("cuda")).sigmoid().to("cpu")


def evaluate(model, path, amp):
    graph = EvalGraph(model.eval(), amp)
    pairs = [(labels, graph(*features)) for labels, *features in batches(path, 1)]
    labels, scores = (
        flow.cat(part).to_global(sbp=flow.sbp.broadcast()).to_local() for part in zip(*pairs, strict=True)
    )
    flow.comm.barrier()
    return flow.roc_auc_score(labels, scores).numpy()[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--store", choices=["device_mem", "cached_host_mem", "cached_ssd"], default="device_mem")
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--amp", action="store_true")
    args = parser.parse_args()

    subprocess.run([sys.executable, "-m", "oneflow", "--doctor"], check=True)
    flow.boxing.nccl.enable_all_to_all(True)
    flow.manual_seed(0)
    rank, train_log, test_log = flow.env.get_rank(), args.folder / "train.parquet", args.folder / "test.parquet"
    if rank == 0:
        args.folder.mkdir(parents=True, exist_ok=True)
        write_log(train_log, 80, seed=1)
        write_log(test_log, 6 * flow.env.get_world_size(), seed=2)
    flow.comm.barrier()

    model, reloaded = (Dlrm(args.store, args.folder / name) for name in ("table", "reloaded-table"))
    for one in (model, reloaded):
        one.to_global(flow.env.all_device_placement("cuda"), flow.sbp.broadcast)
    graph = TrainGraph(model, args.steps, args.amp)
    for step, batch in enumerate(itertools.islice(batches(train_log, None), args.steps), 1):
        loss = graph(*batch)
        if step % 40 == 0:
            with os.popen("nvidia-smi --query-gpu=memory.used --format=csv") as answer:
                memory = answer.read().split("\n")[rank + 1]
            print(f"step {step}, loss {loss.numpy():.4f}, GPU memory {memory}")

    checkpoint = args.folder / "checkpoints" / f"step-{args.steps}"
    flow.save(model.state_dict(), checkpoint, global_dst_rank=0)
    reloaded.load_state_dict(flow.load(checkpoint, global_src_rank=0))
    scores = [evaluate(one, test_log, args.amp) for one in (model, reloaded)]
    if rank == 0:
        print("AUC {:.6f}, reloaded {:.6f}".format(*scores))


if __name__ == "__main__":
    main()

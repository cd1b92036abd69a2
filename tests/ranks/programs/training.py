"""Train on the same global batches in several ways, and save each result under the folder."""

import sys
from pathlib import Path

import numpy as np

import one_embedding as flow
from one_embedding import nn, sbp
from tests.support import AVAILABLE_MAIN_STORES, floats, ids, new_table, oe

from .devices import using

RANK, SIZE = flow.env.get_rank(), flow.env.get_world_size()
ROWS, CLIPPED = 12, {"clip_grad_max_norm": 0.5, "clip_grad_norm_type": 2.0}
TABLES = [oe.make_table_options(oe.make_uniform_initializer(-spread, spread)) for spread in (0.1, 0.5)]


class Model(nn.Module):
    def __init__(self, table, seed):
        super().__init__()
        flow.manual_seed(seed)
        self.table, self.head = table, nn.Sequential(nn.Linear(8, 7), nn.Tanh(), nn.Linear(7, 1))
        self.seldom, self.never = nn.Linear(1, 1), nn.Linear(1, 1)
        self.to(device)

    def forward(self, keys):
        return self.head(self.table(keys).flatten(1))


def batches():
    random = np.random.default_rng(0)
    for _ in range(6):
        yield random.integers(-20, 20, (ROWS, 2)), random.normal(size=(ROWS, 1))


def own(array):
    return np.array_split(array, SIZE)[RANK]


def data_parallel(table):
    """With a second lookup in bags, a prefetch, clipping, and a layer that only the last rows use."""
    model = nn.parallel.DistributedDataParallel(Model(table, RANK), bucket_size=3)
    optimizer = flow.optim.Adam([{"params": model.parameters(), **CLIPPED}], lr=0.05)
    for keys, targets in batches():
        table.prefetch(ids(own(keys)))
        bags = table.pooled(
            ids(own(keys).ravel() + 100),
            ids(range(0, 2 * ROWS // SIZE + 1, 2)),
            "mean",
            None,
            ids([1] * (ROWS // SIZE)),
        )
        loss = (model(ids(own(keys))) + bags[:, :1] - floats(own(targets))).square().mean()
        if RANK == SIZE - 1:
            loss = loss + SIZE * model.seldom(floats(targets[-2:])).square().sum()
        optimizer.zero_grad(set_to_none=True)
        loss.backward()
        optimizer.clip_grad(), optimizer.step()
    assert model.never.weight.grad is None
    assert table.erase(ids(own(keys[:3]))) > 0 or table.max_rows or table.padding_idx is not None
    return model


class Step(nn.Graph):
    def __init__(self, model, kind):
        super().__init__()
        self.model, self.dense = model, kind(model.head.parameters(), lr=0.05)
        self.add_optimizer(self.dense)
        self.add_optimizer(flow.optim.Adagrad([{"params": model.table.parameters(), **CLIPPED}], lr=0.05))
        self.set_grad_scaler(flow.amp.GradScaler(init_scale=4))
        self.config.enable_zero(shard_min_size=7), self.config.set_gradient_accumulation_steps(2)
        self.model.head.config.activation_checkpointing = True

    def build(self, keys, targets):
        loss = nn.functional.mse_loss(self.model(keys), targets)
        # An overflow reaches one row's gradient only, which one rank sees.
        (loss + self.model.table(keys + 100)[:, 0, :1].mul(targets.exp()).mean()).backward()
        return loss


def in_a_graph(table, kind=flow.optim.Adam):
    place = flow.placement.all(device)
    graph = Step(model := Model(table, RANK).to_global(place, sbp.broadcast), kind)
    for step, (keys, targets) in enumerate(batches()):
        targets[0] += 1000 * (step == 2)
        loss = graph(*(x.to_global(place, sbp.split(0)) for x in (ids(own(keys)), floats(own(targets)))))
        assert loss.sbp == (sbp.broadcast,)
        if step == 3:
            flow.save(graph.state_dict(), folder / "midway")
            graph.load_state_dict(flow.load(folder / "midway", global_src_rank=0))
    state = graph.dense.state[model.head[0].weight]["exp_avg"]
    assert (state.shape, len(state.to_local())) == ((7, 8), len(own(np.arange(7))))
    assert "steps=5, loss_scale=2," in repr(graph)
    return model


def check_padded_means():
    tables = [oe.make_table_options(oe.make_constant_initializer(value)) for value in (1, 10)]
    with new_table(folder / "tables" / "bags", 1, tables=tables, padding_idx=0, key_space="per_table") as table:
        bags = ids([5, 0, 6, 0]), ids([0, 3, 4, 4, 4])
        means = table.pooled(*bags, "mean", bag_table_ids=ids([1, 0, 0, 0]))
        assert means.tolist() == [[10], [0], [0], [0]]
        means.sum().backward()
        flow.optim.SGD(table.parameters(), lr=1).step()
        whole = [x.to_global(flow.placement.all(device), sbp.broadcast) for x in (*bags, ids([1, 0, 0, 0]))]
        keys, offsets, bag_tables = (x.to_global(sbp=sbp.split(0)) for x in whole)
        means = table.pooled(keys, offsets, "mean", bag_table_ids=bag_tables)
        assert (means.to_local().tolist(), table.num_rows()) == ([[10 - SIZE / 2], [0], [0], [0]], 2)


with using(device := sys.argv[1]):
    folder = Path(sys.argv[2])
    check_padded_means()
    stores = AVAILABLE_MAIN_STORES[: 2 if device == "cuda" else None]
    ways = {f"{way.__name__} {store}": (way, store, {}) for way in (data_parallel, in_a_graph) for store in stores}
    for store in ("device_mem", "log"):
        ways[f"admission {store}"] = data_parallel, store, {"admit_after": 3, "admission_mb": 1, "padding_idx": 0}
        ways[f"eviction {store}"] = data_parallel, store, {"max_rows": 40, "eviction_policy": "lfu", "max_age": 2}
        ways[f"LAMB {store}"] = lambda table: in_a_graph(table, flow.optim.LAMB), store, {}
    for name, (way, store, options) in ways.items():
        with new_table(folder / "tables" / name, tables=TABLES, store=store, **options) as table:
            flow.save({"state": way(table).state_dict(), "rows": table.num_rows()}, folder / "results" / name)

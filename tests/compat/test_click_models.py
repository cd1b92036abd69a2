"""What OneFlow's other click models are made of, on global tensors: eagerly, in a Graph, and in mixed precision."""

import numpy as np
import pytest

import one_embedding as flow
from one_embedding import nn
from tests.support import oe

FIELDS, WIDTH = 4, 8


class Mixture(nn.Module):
    def __init__(self, path):
        super().__init__()
        columns = [oe.make_column_options(oe.make_normal_initializer(0, 0.1))] * 2
        options = oe.make_cached_host_mem_store_options(1, path, 100, size_factor=3)
        self.table = oe.MultiTableMultiColumnEmbedding(
            "ids", [WIDTH, 1], flow.float, flow.int64, [oe.make_table_options(columns)] * FIELDS, options
        )
        size = FIELDS * WIDTH
        self.cross, self.shift = nn.Linear(size, 1, bias=False), nn.Parameter(flow.zeros(size))
        self.kernel = nn.Parameter(nn.init.xavier_normal_(flow.Tensor(WIDTH, WIDTH)))
        self.upper = nn.Parameter(flow.triu(flow.ones(FIELDS, FIELDS), 1).to(flow.bool), requires_grad=False)
        self.compress, self.gate = nn.Conv1d(FIELDS**2, 3, kernel_size=1), nn.Linear(size, 3)
        self.deep = nn.Sequential(nn.FusedMLP(size, [16], 8, [0.0], 0.0), nn.BatchNorm1d(8), nn.Linear(8, 3))
        self.out = nn.Linear(size + 6 + 3 + 1, 1)

    def forward(self, ids):
        both = self.table(ids)
        rows, linear = both[:, :, :WIDTH], both[:, :, -1]
        flat = rows.flatten(start_dim=1)
        pairs = flow._C.fused_dot_feature_interaction([rows], pooling="sum")
        crossed = flow._C.fused_cross_feature_interaction(flat, self.cross.weight, flat, self.shift, "vector")
        products = flow.masked_select(flow.bmm(flow.matmul(rows, self.kernel), rows.transpose(1, 2)), self.upper)
        outer = self.compress(flow.einsum("bhd,bmd->bhmd", rows, rows).view(-1, FIELDS**2, WIDTH)).sum(dim=-1)
        mixed = (self.deep(flat) * flow.softmax(self.gate(flat), dim=1)).sum(dim=1, keepdim=True)
        joined = flow.cat([crossed, products.view(len(ids), -1), outer, mixed], dim=1)
        return self.out(joined) + pairs + flow.sum(linear, dim=1, keepdim=True)


class Step(nn.Graph):
    def __init__(self, model):
        super().__init__()
        self.module, self.loss = model, nn.BCEWithLogitsLoss(reduction="mean")

    def build(self, ids, labels):
        loss = self.loss(self.module(ids), labels)
        loss.backward()
        return loss.to("cpu")


def losses(path, device, form):
    flow.manual_seed(0)
    place, model = flow.env.all_device_placement(device), Mixture(path)
    optimizer, graph = flow.optim.Adam(model.to_global(place, flow.sbp.broadcast).parameters(), lr=0.03), Step(model)
    if form == "eager":
        optimizer = oe.Optimizer(optimizer, embeddings=[model.table])
    schedule = flow.optim.lr_scheduler.MultiStepLR(optimizer=optimizer, milestones=[8], gamma=0.5)
    graph.add_optimizer(optimizer, lr_sch=schedule)
    if form == "amp":
        graph.config.enable_amp(True), graph.set_grad_scaler(flow.amp.StaticGradScaler(1024))

    def eagerly(*batch):
        loss = graph.build(*batch)
        optimizer.step(), optimizer.zero_grad(), schedule.step()
        return loss

    ids = np.random.default_rng(0).integers(0, 5, (32, FIELDS)) + 5 * np.arange(FIELDS)
    batch = [flow.from_numpy(x).to_global(place, flow.sbp.split(0)) for x in (ids, np.float32(ids[:, :1] > 2))]
    with model.table:
        return [(eagerly if form == "eager" else graph)(*batch).item() for _ in range(12)]


@pytest.mark.deterministic
def test_the_three_forms_learn_alike(tmp_path, device):
    eager, graph, amp = (losses(tmp_path / form, device, form) for form in ("eager", "graph", "amp"))
    assert eager == graph
    assert amp == pytest.approx(graph, abs=0.01)
    assert graph[-1] < graph[0] / 2

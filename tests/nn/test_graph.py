import copy

import numpy as np
import pytest

import one_embedding as flow
from one_embedding import nn
from tests import support
from tests.cuda.emulation import streams
from tests.support import assert_close, assert_equal, assert_same_rows, contents, floats, golden, ids

OPTIM = golden("optim.json")
CLIPPED = {"clip_grad_max_norm": 0.05, "clip_grad_norm_type": 2.0}


class Model(nn.Module):
    def __init__(self, table, dropout=0.0):
        super().__init__()
        flow.manual_seed(0)
        self.table, self.head = table, nn.Sequential(nn.Linear(8, 5), nn.Dropout(dropout), nn.Tanh(), nn.Linear(5, 1))
        self.to(support.device)

    def forward(self, keys):
        return self.head(self.table(keys).flatten(1))


class Training(nn.Graph):
    def __init__(self, model, scaler=None, kind=flow.optim.SGD, **group):
        super().__init__()
        self.model, optimizer = model, kind([{"params": model.parameters(), **group}], lr=0.1)
        self.add_optimizer(optimizer, lr_sch=flow.optim.lr_scheduler.ExponentialLR(optimizer, 0.9))
        self.set_grad_scaler(scaler)

    def build(self, keys, targets):
        loss = nn.functional.mse_loss(self.model(keys).float(), targets)
        loss.backward()
        return loss


class Scoring(nn.Graph):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def build(self, *inputs):
        return self.model(*inputs)


def batches(count=5):
    random = np.random.default_rng(0)
    return [(ids(random.integers(0, 12, (6, 2))), floats(random.normal(size=(6, 1)))) for _ in range(count)]


def trained(graph, steps=None):
    for batch in batches() if steps is None else steps:
        graph(*batch)
    return values(graph.model)


def values(model):
    return np.concatenate([contents(model.table).values.ravel(), *(x.numpy().ravel() for x in model.head.parameters())])


def trained_eagerly(model, **group):
    optimizer = flow.optim.SGD([{"params": model.parameters(), **group}], lr=0.1)
    schedule = flow.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    for keys, targets in batches():
        optimizer.zero_grad()
        nn.functional.mse_loss(model(keys), targets).backward()
        if group:
            optimizer.clip_grad()
        optimizer.step(), schedule.step()
    return values(model)


@pytest.mark.parametrize("name", OPTIM["graph_loss_scaling"])
def test_loss_scaling_matches_oneflow(name, device):
    class Descent(nn.Graph):
        def build(self, gradient):
            (weight * gradient).sum().backward()

    weight, gradients = nn.Parameter(floats(OPTIM["param"])), np.array(OPTIM["grads"])
    optimizer = flow.optim.Adam([weight], lr=0.05) if "adam" in name else flow.optim.SGD([weight], lr=0.1)
    graph, decays = Descent(), name.endswith("step_2")
    graph.add_optimizer(optimizer, lr_sch=flow.optim.lr_scheduler.ExponentialLR(optimizer, 0.5) if decays else None)
    graph.set_grad_scaler(flow.amp.GradScaler() if "dynamic" in name else flow.amp.StaticGradScaler(1024))
    if "dynamic" in name:
        gradients[2, 0, 0] = np.inf
    for gradient, expected in zip(gradients, OPTIM["graph_loss_scaling"][name], strict=True):
        graph(floats(gradient))
        assert_close(weight.numpy(), expected)


@pytest.mark.parametrize("group", [{}, CLIPPED], ids=["plain", "clipped"])
@pytest.mark.parametrize("scaler", [None, flow.amp.StaticGradScaler(512), flow.amp.GradScaler(growth_interval=2)])
@pytest.mark.deterministic
def test_rows_and_weights_get_the_eager_bits(scaler, group, make_table, device):
    expected = trained_eagerly(Model(make_table()), **group)
    assert_equal(trained(Training(Model(make_table()), scaler, **group)), expected)


def test_clipping_bounds_the_step_of_rows_and_weights_together(make_table, device):
    graph, batch = Training(Model(make_table()), flow.amp.StaticGradScaler(512), **CLIPPED), batches(1)
    start = trained(Training(Model(make_table()), lr=0), batch)
    assert np.linalg.norm(trained(graph, batch) - start) == pytest.approx(0.1 * 0.05, rel=1e-3)


@pytest.mark.deterministic
def test_an_overflow_stores_no_row_and_the_scale_adapts(make_table, device):
    graph = Training(Model(make_table()), flow.amp.GradScaler(init_scale=8, growth_interval=2))
    (keys, targets), start = batches(1)[0], values(graph.model)
    graph(keys, targets * np.inf)
    assert_equal(values(graph.model), start)
    assert "steps=0, loss_scale=4," in repr(graph)
    assert_equal(trained(graph), trained_eagerly(Model(make_table())))
    assert "steps=5, loss_scale=16," in repr(graph)


def test_accumulation_takes_the_whole_batchs_step(make_table, device):
    graph = Training(Model(make_table()), flow.amp.StaticGradScaler(4), **CLIPPED)
    graph.config.set_gradient_accumulation_steps(3)
    assert_close(trained(graph), trained_eagerly(Model(make_table()), **CLIPPED))
    assert graph.model.table.stats()["step"] == 5
    assert graph(*batches(1)[0]).shape == (3,)
    with pytest.raises(RuntimeError, match="3 equal batches"):
        graph(*(x[:4] for x in batches(1)[0]))


@pytest.mark.parametrize("part", ["head", "table", None])
@pytest.mark.deterministic
def test_checkpointing_recomputes_and_changes_no_bit(part, make_table, device):
    expected, graph, runs = trained(Training(Model(make_table(), 0.3))), Training(Model(make_table(), 0.3)), []
    (getattr(graph.model, part) if part else graph.model).config.activation_checkpointing = True
    graph.model.head[0].register_forward_hook(lambda *_: runs.append(flow.is_grad_enabled()))
    assert_equal(trained(graph), expected)
    assert runs[:2] == [part == "table", True]


def test_checkpointing_moves_running_figures_once():
    graphs = [Training(nn.BatchNorm1d(1)) for _ in range(2)]
    graphs[0].model.config.activation_checkpointing = True
    for graph in graphs:
        graph(flow.arange(4.0)[:, None], flow.ones(4, 1))
    for found, expected in zip(*(graph.model.state_dict().values() for graph in graphs), strict=True):
        assert found.equal(expected)


@pytest.mark.parametrize("dtype", [flow.float16, flow.bfloat16], ids=str)
def test_mixed_precision_narrows_lookups_and_products_only(dtype, make_table, device):
    graph, seen = Training(Model(make_table()), flow.amp.StaticGradScaler(128)), set()
    graph.config.enable_amp(dtype=dtype)
    for module in (graph.model.table, graph.model.head[0]):
        module.register_forward_hook(lambda module, args, result: seen.add(result.dtype))
    found, expected = trained(graph), trained_eagerly(Model(make_table()))
    assert (seen, found.dtype) == ({dtype}, np.float32)
    assert 0 < abs(found - expected).max() < flow.finfo(dtype).eps
    assert graph.model(batches(1)[0][0]).dtype is flow.float32


@pytest.mark.deterministic
def test_a_saved_graph_goes_on_with_the_same_bits(make_table, tmp_path, device):
    first, second = (
        Training(Model(make_table()), flow.amp.GradScaler(growth_interval=2), flow.optim.Adam) for _ in range(2)
    )
    trained(first, batches(3))
    flow.save(first.state_dict(), tmp_path / "saved")
    second.load_state_dict(flow.load(tmp_path / "saved"))
    assert_equal(trained(second), trained(first))
    assert_same_rows(contents(second.model.table), contents(first.model.table))
    assert "steps=8, loss_scale=1.04858e+06" in repr(second)


def test_a_graph_with_no_optimizer_stores_nothing_and_keeps_its_mode(make_table, device):
    model, keys = Model(make_table(), 0.5), batches(1)[0][0]
    graph = Scoring(model.eval())
    first = graph(keys)
    assert all(graph(keys).equal(first) for _ in range(3) if model.train())
    assert (first.requires_grad, model.training, model.table.num_rows()) == (False, True, 0)


def test_misuse_is_named():
    class Idle(Training):
        def build(self):
            pass

    layer = nn.Linear(1, 1)
    with pytest.raises(RuntimeError, match=r"Call backward\(\)"):
        Idle(layer)()
    with pytest.raises(ValueError, match="already"):
        Idle(layer).add_optimizer(flow.optim.SGD(layer.parameters()))
    with pytest.raises(RuntimeError, match="missing keys"):
        Idle(layer).load_state_dict({})


def test_debug_reports_each_call(capsys):
    graph = Scoring(nn.Identity())
    graph.debug(0), graph(flow.ones(1))
    assert f"{graph.name}: call 1" in capsys.readouterr().err


@pytest.mark.cuda
@pytest.mark.usefixtures("cuda")
class TestReplay:
    @pytest.mark.parametrize("store", ["device_mem", "cached_host_mem", "log"])
    @pytest.mark.deterministic
    def test_a_growing_table_trains_through_replays(self, store, make_table):
        steps = [(keys * 1000 + number, targets) for number, (keys, targets) in enumerate(batches(8))]
        graph, plain = (Training(Model(make_table(store=store)), flow.amp.GradScaler(growth_interval=3)) for _ in "ab")
        plain.model.register_forward_hook(lambda module, args, result: result.sum().item() and None)
        assert_equal(trained(graph, steps), trained(plain, steps))
        assert ("7 replays" in repr(graph), "no replay" in repr(plain)) == (True, True)

    def test_host_inputs_and_outputs_are_fresh_on_each_replay(self):
        class Moving(Scoring):
            def build(self, x):
                return self.model(x.to("cuda")).to("cpu")

        layer = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.ReLU())
        graph, inputs = Moving(copy.deepcopy(layer).cuda()), [flow.randn(size, 3) for size in (2, 2, 5, 2, 5, 2)]
        launches = streams.Graph.launches
        for found, x in zip([graph(x) for x in inputs], inputs, strict=True):
            assert_close(found.numpy(), layer(x).numpy())
        assert "4 replays" in repr(graph)
        assert streams.Graph.launches > launches or flow.cuda.get_device_name() != "stand-in"

    def test_many_tensors_are_joined_in_a_replay(self):
        class Joining(Scoring):
            def build(self, x):
                return flow.cat([self.model(x) * number for number in range(20)])

        graph = Joining(nn.PReLU().cuda())
        for value in (1, 2, 3):
            assert graph(floats([value])).tolist() == [value * number for number in range(20)]
        assert "2 replays" in repr(graph)

    def test_dropout_is_drawn_again_on_each_call(self):
        graph, x = Scoring(nn.Sequential(nn.PReLU(), nn.Dropout()).cuda()), floats(np.ones(64))
        assert len({tuple(graph(x).tolist()) for _ in range(4)}) == 4
        assert "draws random numbers" in repr(graph)

    def test_replaced_and_reloaded_weights_are_seen(self):
        layer, x = nn.Linear(1, 1, bias=False).cuda(), floats([[1.0]])
        graph = Scoring(layer)
        for change in (
            lambda: layer.load_state_dict({"weight": floats([[2.0]])}),
            lambda: setattr(layer.weight, "data", floats([[3.0]])),
            lambda: setattr(layer, "weight", nn.Parameter(floats([[4.0]]))),
        ):
            graph(x), graph(x), change()
            assert graph(x).item() == layer.weight.item()

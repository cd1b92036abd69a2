"""Where OneFlow 0.9.0 was seen to do something of its own, we do the same."""

import importlib.util
import sys
import types

import pytest
import torch

import one_embedding as flow
from one_embedding import _aliases, nn
from one_embedding.nn import functional
from tests.support import assert_close, assert_equal, floats, ids


def graph_of(build, module=None, optimizer=None):
    graph = type("Step", (nn.Graph,), {"build": lambda self, *args: build(self, *args)})()
    graph.m = module or nn.Identity()
    if optimizer is not None:
        graph.add_optimizer(optimizer)
    return graph


def test_only_a_graph_scales_a_groups_rate(device):
    model = nn.Linear(1, 1, bias=False).to(device)
    nn.init.ones_(model.weight)
    optimizer = flow.optim.SGD([{"params": model.parameters(), "lr_scale": 0.1}], lr=1.0)
    graph_of(lambda self, x: self.m(x).sum().backward(), model, optimizer)(floats([[1]]))
    assert (model.weight.item(), optimizer.param_groups[0]["lr"]) == (pytest.approx(0.9), 1)
    model(floats([[1]])).sum().backward()
    optimizer.step()
    assert model.weight.item() == pytest.approx(-0.1)


def test_a_graph_changes_only_its_modules_in_place(device):
    x, captured, model = floats([0, 0]), floats([0, 0]), nn.Identity()
    model.register_buffer("calls", floats([0]))

    def build(self, x):
        x += 1
        captured[0] += 2
        self.m.calls += 1
        return x, captured + 0

    graph = graph_of(build, model)
    for _ in range(4):  # a GPU replays the later ones
        assert [one.tolist() for one in graph(x)] == [[1, 1], [2, 0]]
    assert (x.tolist(), captured.tolist(), model.calls.item()) == ([0, 0], [0, 0], 4)


def test_a_list_of_lists_indexes_as_a_tuple():
    x = flow.arange(9).reshape(3, 3)
    assert x[[[0, 1], [1, 2]]].tolist() == x[[flow.tensor([0, 1]), [1, 2]]].tolist() == [1, 5]
    assert (x[[0, 1]].shape, x[[[0, 1], [1, 2]],].shape) == ((2, 3), (2, 2, 3))
    x[[[0, 1], [1, 2]]] = 0
    assert x.sum() == 30


@pytest.mark.parametrize("dtype", [flow.bfloat16, flow.float16], ids=str)
@pytest.mark.parametrize(
    "name",
    "silu gelu mish selu softsign hardswish elu celu hardsigmoid softplus logsigmoid glu quick_gelu".split(),  # noqa: SIM905
)
def test_an_activation_rounds_a_narrow_result_once(name, dtype):
    x, function = flow.linspace(-5, 5, 200).to(dtype), getattr(functional, name)
    assert function(x).dtype is dtype
    assert_equal(function(x).float().numpy(), function(x.float()).to(dtype).float().numpy())


@pytest.mark.parametrize(("name", "arguments"), [("Conv2d", (1, 1, 1)), ("MaxPool2d", (2,)), ("BatchNorm2d", (1,))])
def test_channels_last_is_refused(name, arguments, monkeypatch):
    monkeypatch.setenv("ONEFLOW_ENABLE_NHWC", "1")
    with pytest.raises(NotImplementedError, match="ONEFLOW_ENABLE_NHWC"):
        getattr(nn, name)(*arguments)


def test_the_low_level_cross_entropy_takes_its_logits_first():
    logits, labels = floats([[1, 2, 4]]), ids([1])
    expected = functional.sparse_softmax_cross_entropy(labels, logits).item()
    for arguments in ((logits, labels), (labels, logits)):
        assert flow._C.sparse_softmax_cross_entropy(*arguments).item() == expected


def test_a_graphs_handles_give_what_they_stand_for():
    model = nn.Linear(1, 1)
    graph = graph_of(None, model)
    assert graph.m.weight.to(flow.Tensor) is model.weight and graph.m.to(nn.Module) is model
    settings = graph.m.to(nn.graph.graph_block.GraphModule)
    settings.activation_checkpointing = True
    settings.set_stage(2)
    assert (graph.m.config.activation_checkpointing, graph.m.config.stage_id) == (True, 2)


def test_a_weight_takes_a_copy_outside_no_grad():
    model = nn.Linear(1, 1)
    assert model.weight.copy_(floats([[3]]).requires_grad_() * 2) is model.weight
    assert model.weight.item() == 6 and model.weight.is_leaf and model.weight.requires_grad
    assert model.state_dict(keep_vars=True)["weight"] is model.weight


@pytest.mark.parametrize("function", [lambda x: x + x, lambda x: (x * 2).reshape(1, 2), lambda x: -x + 3 * x[:]])
def test_a_graph_that_saved_nothing_runs_backward_twice(function):
    x = floats([1, 2]).requires_grad_()
    z = function(x)
    z.sum().backward(), z.sum().backward()
    assert x.grad.tolist() == [4, 4]
    (z := (x * x).sum()).backward()
    with pytest.raises(RuntimeError, match="freed"):
        z.backward()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.avg_pool1d(x[None], 2),
        lambda x: functional.adaptive_avg_pool2d(x[None], 1),
        lambda x: functional.nll_loss(x, ids([0, 1])),
        functional.hardsigmoid,
    ],
)
def test_a_linear_operators_second_derivative_is_zeros(function):
    x = floats([[1, 2], [-1, 5]]).requires_grad_()
    (first,) = flow.autograd.grad(function(x).sum(), x, create_graph=True)
    assert first.any() and not flow.autograd.grad(first.sum(), x)[0].any()


def test_lenient_arguments():
    assert not nn.Parameter(ids([1])).requires_grad
    cell = nn.GRUCell(2, 3, bias=False)
    assert cell.bias_ih is cell.bias_hh is None and list(cell.state_dict()) == ["weight_ih", "weight_hh"]
    assert flow.rand(2, generator=flow.Generator("auto").manual_seed(1)).equal(
        flow.rand(2, generator=flow.manual_seed(1))
    )
    assert flow.masked_select(floats([1, 2, 3]), floats([0.5, 0, -1])).tolist() == [1, 3]
    scores = flow.randn(4, 1, 3).log_softmax(2)
    assert functional.ctc_loss(scores, floats([[1, 2]]), [4], [2]) == functional.ctc_loss(
        scores, ids([[1, 2]]), [4], [2]
    )
    with pytest.raises(TypeError, match="integers"):
        functional.ctc_loss(scores, floats([[1.5, 2]]), [4], [2])


def test_nesterov_with_dampening():
    weight = nn.Parameter(floats([0]))
    optimizer = flow.optim.SGD([weight], lr=1, momentum=0.5, dampening=0.25, nesterov=True)
    weight.grad = floats([1])
    optimizer.step(), optimizer.step()
    assert weight.item() == -(1 + 0.5 * 0.75) - (1 + 0.5 * (0.5 * 0.75 + 0.75))


def test_a_module_is_saved_by_its_state_dict(tmp_path):
    with pytest.raises(TypeError, match=r"state_dict\(\)"):
        flow.save(nn.Linear(1, 1), tmp_path / "model")


def test_a_reshaping_that_changes_nothing_gives_the_same_tensor():
    x = floats([[1, 2]])
    assert x.flatten(1) is flow.atleast_1d(x) is flow.atleast_2d(x) is x


def test_the_alias_declines_another_packages_module(monkeypatch):
    monkeypatch.setitem(_aliases._targets, "elsewhere", "one_embedding")
    monkeypatch.setitem(sys.modules, "elsewhere.guest", guest := types.ModuleType("elsewhere.guest"))
    guest.__path__ = []
    assert importlib.util.find_spec("elsewhere.guest.part") is None


def test_rms_norm_has_oneflows_epsilon():
    x = floats([[0.001, 0.002]])
    for layer, eps in ((nn.RMSNorm(2), 1e-5), (nn.RMSLayerNorm(2), 1e-6)):
        assert_close(layer(x).numpy(), torch.nn.RMSNorm(2, eps)(torch.tensor(x.numpy())).detach().numpy())


def test_hints_change_nothing():
    graph = graph_of(lambda self, x: x + 1)
    for name in dir(graph.config):
        if name.startswith(("enable_auto_parallel", "enable_compress", "enable_straighten", "set_auto_parallel")):
            getattr(graph.config, name)(*[0.5] * name.startswith("set"))
    flow.boxing.nccl.set_fusion_max_ops_num(3), flow.boxing.nccl.set_fusion_threshold_mbytes(3)
    assert graph(floats([1])).item() == 2

import numpy as np
import pytest
import torch
from scipy import stats

import one_embedding as flow
from one_embedding import nn
from tests.support import assert_close


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *((name, ()) for name in ("ReLU", "GELU", "SiLU", "Sigmoid", "LogSigmoid", "Tanh", "Identity", "Flatten")),
        *(("LeakyReLU", (0.2,)), ("PReLU", (3, 0.1)), ("ELU", (0.5,)), ("Softplus", (2, 1))),
        *(("Softmax", (1,)), ("LogSoftmax", (-1,))),
    ],
)
def test_layers_follow_torch(name, args, rng):
    x = rng.standard_normal((2, 3, 4), np.float32)
    assert_close(getattr(nn, name)(*args)(flow.tensor(x)).numpy(), getattr(torch.nn, name)(*args)(torch.tensor(x)).data)


@pytest.mark.parametrize("count", [1, 3])
def test_a_large_fused_mlp_follows_torch_on_any_thread_count(count, threads, rng):
    threads(count)
    mlp, x = nn.FusedMLP(33, [130], 17), flow.randn(1500, 33, requires_grad=True)
    twins = [torch.tensor(tensor.numpy(), requires_grad=True) for tensor in (x, *mlp.parameters())]
    hidden = torch.nn.functional.linear(*twins[:3]).relu()
    torch.nn.functional.linear(hidden, *twins[3:]).relu().square().mean().backward()
    mlp(x).square().mean().backward()
    for ours, theirs in zip((x, *mlp.parameters()), twins, strict=True):
        np.testing.assert_allclose(ours.grad.numpy(), theirs.grad, rtol=1e-3, atol=1e-7)


def test_relu_lets_nan_through_so_that_a_loss_shows_it():
    assert nn.FusedMLP(1, [], 1)(flow.tensor([[float("nan")]])).isnan().item()


def test_dropout_keeps_the_mean_and_masks_the_gradient(rng):
    layer, x = nn.Dropout(0.25), flow.ones(20000, requires_grad=True)
    out = layer(x)
    out.sum().backward()
    assert_close(np.unique(out.numpy()), [0, 4 / 3])
    assert out.mean().item() == pytest.approx(1, abs=0.02)
    assert x.grad.equal(out)
    assert layer.eval()(x).equal(x)
    with pytest.raises(ValueError, match="between 0 and 1"):
        nn.Dropout(1.5)


def test_the_loss_module_passes_its_weights_on():
    def loss(lib):
        module = lib.nn.BCEWithLogitsLoss(lib.tensor([1.0, 2.0]), reduction="sum", pos_weight=lib.tensor([3.0]))
        return module(lib.tensor([0.5, -1.0]), lib.tensor([1.0, 0.0])).item()

    assert loss(flow) == pytest.approx(loss(torch))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", {"a": -1, "b": 3}),
        ("normal_", {"mean": 1, "std": 2}),
        ("trunc_normal_", {"std": 2, "a": -1, "b": 3}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 2}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
        ("orthogonal_", {"gain": 3}),
        ("constant_", {"val": 2}),
        ("ones_", {}),
        ("zeros_", {}),
    ],
)
def test_initializers_draw_as_torch_does(name, options, rng):
    torch.manual_seed(0)
    ours = getattr(nn.init, name)(nn.Parameter(flow.full((20, 80, 3), 7.0)), **options)
    theirs = getattr(torch.nn.init, name)(torch.empty(20, 80, 3), **options)
    assert stats.ks_2samp(ours.numpy().ravel(), theirs.ravel()).pvalue > 0.001


def test_linear_starts_as_in_torch(rng):
    torch.manual_seed(0)
    ours, theirs = nn.Linear(50, 80).weight.numpy(), torch.nn.Linear(50, 80).weight.data
    assert stats.ks_2samp(ours.ravel(), theirs.ravel()).pvalue > 0.001

import numpy as np
import pytest
import torch

import one_embedding as flow
from tests import support
from tests.support import assert_close, assert_equal, by_name, golden

GOLDEN = golden("optim.json")


def is_sound(case):
    """`maximize` and Ftrl's negative exponent record OneFlow's bugs, and have tests of their own."""
    name, options = case["optimizer"].split(".")[1], case["kwargs"]
    return "error" not in case and "maximize" not in options and (name != "Ftrl" or options.get("lr_power", -1) > 0)


def trajectory(lib, name, options, group_options=None, dtype="float32"):
    parameter = lib.nn.Parameter(
        lib.tensor(np.array(GOLDEN["param"], dtype), device=support.device if lib is flow else "cpu")
    )
    optimizer, seen = by_name(name, lib)([{"params": [parameter], **(group_options or {})}], **options), []
    for gradient in GOLDEN["grads"]:
        parameter.grad = lib.tensor(np.array(gradient, dtype)).to(parameter)
        if group_options:
            optimizer.clip_grad()
        optimizer.step()
        seen.append(parameter.detach().numpy().copy())
    return seen, optimizer.state[parameter]


@pytest.mark.parametrize("case", list(filter(is_sound, GOLDEN["cases"])), ids=lambda case: case["optimizer"])
def test_matches_oneflow(case, device):
    seen, state = trajectory(flow, case["optimizer"], case["kwargs"], case.get("group_options"))
    assert_close(seen, case["params"])
    assert state.keys() == case["final_state"].keys()
    for name, values in case["final_state"].items():
        assert_close(state[name].numpy(), values)


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_maximize_follows_torch(momentum, device):
    options = {"lr": 0.1, "momentum": momentum, "maximize": True, "weight_decay": 0.05}
    assert_close(trajectory(flow, "optim.SGD", options)[0], trajectory(torch, "optim.SGD", options)[0])


def test_float64_parameters_keep_their_precision(device):
    ours, theirs = (trajectory(lib, "optim.Adam", {"lr": 0.1}, dtype="float64")[0] for lib in (flow, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_ftrl_ignores_the_sign_of_its_exponent():
    assert_equal(*(trajectory(flow, "Ftrl", {"lr": 0.1, "lr_power": power})[0] for power in (-0.5, 0.5)))


def test_a_saved_optimizer_goes_on_with_the_same_bits(tmp_path, rng):
    def advance(model, optimizer):
        for _ in range(3):
            optimizer.zero_grad()
            model(flow.ones(2, 3)).square().sum().backward()
            optimizer.step()

    first, second = flow.nn.Linear(3, 2), flow.nn.Linear(3, 2)
    one, other = flow.optim.Adam(first.parameters(), lr=0.1), flow.optim.Adam(second.parameters())
    advance(first, one)
    flow.save([first.state_dict(), one.state_dict()], tmp_path / "checkpoint")
    for target, state in zip((second, other), flow.load(tmp_path / "checkpoint"), strict=True):
        target.load_state_dict(state)
    advance(first, one), advance(second, other)
    assert first.weight.equal(second.weight)


def test_groups_have_their_own_options_and_unused_parameters_rest():
    a, b, unused = (flow.nn.Parameter(flow.ones(1)) for _ in range(3))
    optimizer = flow.optim.SGD([{"params": [a, unused]}, {"params": b, "lr": 0.5}], lr=0.25, weight_decay=1)
    optimizer.step(lambda: (a + b).backward())
    assert [a.item(), b.item(), unused.item()] == [0.5, 0, 1]
    optimizer.zero_grad()
    assert a.grad.item() == 0
    optimizer.zero_grad(set_to_none=True)
    assert a.grad is None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: flow.optim.SGD([]), "no parameters"),
        (lambda p: flow.optim.SGD([p, p]), "twice"),
        (lambda p: flow.optim.SGD([p * 2]), "leaf"),
        (lambda p: flow.optim.SGD([p], lr=-1), "lr"),
        (lambda p: flow.optim.SGD([p], lr=float("nan")), "lr"),
        (lambda p: flow.optim.SGD([p], nesterov=True), "nesterov"),
        (lambda p: flow.optim.Adam([p], betas=(0.9, 1)), "betas"),
        (lambda p: flow.optim.Adam([p]).load_state_dict(flow.optim.SGD([p]).state_dict()), "another optimizer"),
    ],
)
def test_bad_options_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make(flow.nn.Parameter(flow.ones(1)))


@pytest.mark.parametrize(
    "case", [case for case in GOLDEN["cases"] if "error" in case], ids=lambda case: case["optimizer"]
)
def test_what_oneflow_refuses_is_refused(case):
    with pytest.raises(ValueError, match=r"momentum|amsgrad"):
        trajectory(flow, case["optimizer"], case["kwargs"])

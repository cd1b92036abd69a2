import copy

import numpy as np
import pytest
import torch

import one_embedding as flow
from one_embedding import nn
from tests.support import assert_close


def build(lib):
    layers = lib.nn
    model = layers.Module()
    shared = layers.Linear(2, 2, bias=False)
    model.scale = layers.Parameter(lib.ones(1))
    model.register_buffer("seen", lib.zeros(1, dtype=lib.int64))
    model.register_buffer("scratch", lib.zeros(1), persistent=False)
    model.body = layers.Sequential(layers.Linear(3, 2), layers.ReLU(), shared)
    model.heads = layers.ModuleDict({"a": shared, "b": layers.ModuleList([layers.PReLU()])})
    model.extra = layers.ParameterList([layers.Parameter(lib.ones(2))])
    model.named = layers.ParameterDict({"w": layers.Parameter(lib.ones(2))})
    return model


@pytest.mark.parametrize("listing", ["named_parameters", "named_buffers", "named_modules", "named_children"])
def test_members_are_listed_as_in_torch(listing):
    assert list(dict(getattr(build(flow), listing)())) == list(dict(getattr(build(torch), listing)()))


def test_a_state_dict_from_torch_gives_the_same_model(rng):
    ours, theirs, x = build(flow), build(torch), rng.standard_normal((4, 3), np.float32)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})
    assert_close(ours.body(flow.tensor(x)).numpy(), theirs.body(torch.tensor(x)).detach().numpy())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("seen"), "missing keys .'seen'"),
        (lambda state: state.update(other=flow.ones(1)), "unexpected keys .'other'"),
        (lambda state: state.update({"named.w": flow.ones(3)}), r"named.w has shape \(3,\)"),
        (lambda state: state.update({"named.w": "text"}), "not a tensor"),
    ],
)
def test_a_bad_state_dict_changes_nothing(change, message):
    model = build(flow)
    state = {name: value * 0 for name, value in model.state_dict().items()}
    change(state)
    with pytest.raises(RuntimeError, match=message):
        model.load_state_dict(state)
    assert model.scale.item() == 1


def test_a_loose_load_reports_what_differs():
    report = nn.Linear(1, 1).load_state_dict({"weight": flow.ones(1, 1), "other": flow.ones(1)}, strict=False)
    assert report == (["bias"], ["other"])


def test_casts_keep_parameters_and_spare_integers():
    model = build(flow)
    scale = model.scale
    assert model.double().scale is scale
    assert (scale.dtype, model.scratch.dtype, model.seen.dtype) == (flow.float64, flow.float64, flow.int64)


def test_modes_reach_every_submodule_and_copies_are_separate():
    model = build(flow)
    twin = copy.deepcopy(model).eval().requires_grad_(False)
    twin.scale.add_(1)
    assert not any(module.training for module in twin.modules())
    assert (model.training, model.scale.requires_grad, model.scale.item()) == (True, True, 1)


def test_lists_renumber_their_members():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    modules = nn.ModuleList([a, b])
    modules.insert(0, c)
    del modules[1]
    assert dict(modules.named_children()) == {"0": c, "1": b}
    assert list(nn.Sequential(a, b, c)[1:]) == [b, c]


def test_dicts_and_parameter_lists_register_their_members():
    model, weight = nn.Module(), nn.Parameter(flow.ones(1))
    model.layers, model.listed = nn.ModuleDict({"gone": nn.PReLU(), "first": nn.PReLU()}), nn.ParameterList([weight])
    model.named = nn.ParameterDict({"scale": flow.zeros(1)})
    model.layers.pop("gone"), model.layers.update([("second", nn.PReLU())]), model.listed.append(flow.ones(2))
    assert list(model.state_dict()) == [
        "layers.first.weight",
        "layers.second.weight",
        "listed.0",
        "listed.1",
        "named.scale",
    ]
    assert (model.listed[0] is weight, "scale" in model.named, model.named["scale"].requires_grad) == (True, True, True)


def test_misuse_is_named():
    class Hasty(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match="__init__"):
        Hasty()
    with pytest.raises(NotImplementedError, match="forward"):
        nn.Module()()
    with pytest.raises(TypeError, match="Parameter"):
        nn.Linear(1, 1).weight = flow.ones(1, 1)

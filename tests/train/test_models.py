"""Each model against a PyTorch twin that is written from its paper's formulas, on the same weights."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import one_embedding as flow
from one_embedding.train import Features, History, Shape
from one_embedding.train.models import DLRM, MODELS
from tests.support import assert_close, floats, ids, read


def linear(w, name, x):
    return functional.linear(x, w[f"{name}.weight"], w.get(f"{name}.bias"))


def normalised_mlp(w, name, x):
    for layer in (key.removesuffix(".scale") for key in w if key.startswith(f"{name}.") and key.endswith(".scale")):
        x = linear(w, f"{layer}.linear", x)
        x = functional.batch_norm(x, None, None, w[f"{layer}.scale"], w[f"{layer}.shift"], training=True).relu()
    return x


def mlp(w, name, x, last_relu=False):
    if any(key.startswith(f"{name}.") and key.endswith(".scale") for key in w):
        return normalised_mlp(w, name, x) if last_relu else linear(w, f"{name}.1", normalised_mlp(w, f"{name}.0", x))
    layers = sum(key.startswith(f"{name}.weight_") for key in w)
    for layer in range(layers):
        x = functional.linear(x, w[f"{name}.weight_{layer}"], w[f"{name}.bias_{layer}"])
        x = x.relu() if last_relu or layer + 1 < layers else x
    return x


def flat(x):
    return torch.cat([x.dense, x.embeddings.flatten(1)], 1)


def pairs(fields):
    return (fields @ fields.mT)[:, *torch.tril_indices(fields.shape[1], fields.shape[1], -1)]


def lr(w, x):
    return linear(w, "dense", x.dense) + x.weights.sum(1, keepdim=True)


def dlrm(w, x):
    summary = mlp(w, "bottom", x.dense, last_relu=True)
    return mlp(w, "top", torch.cat([summary, pairs(torch.cat([summary[:, None], x.embeddings], 1))], 1))


def dcn(w, x, matrix=False):
    first = crossed = flat(x)
    for layer in range(sum(key.startswith("biases.") for key in w)):
        h, bias = crossed @ w[f"weights.{layer}"].T, w[f"biases.{layer}"]
        crossed = crossed + (first * (h + bias) if matrix else first * h + bias)
    return linear(w, "out", torch.cat([crossed, mlp(w, "deep", first, last_relu=True)], 1))


def xdeepfm(w, x):
    maps, pooled = x.embeddings, []
    for layer in range(sum(key.startswith("layers.") for key in w) // 2):
        mixing = w[f"layers.{layer}.weight"].unflatten(1, (maps.shape[1], -1))
        maps = torch.einsum("oij,bid,bjd->bod", mixing, maps, x.embeddings) + w[f"layers.{layer}.bias"][:, None]
        pooled.append(maps.sum(2))
    return lr(w, x) + mlp(w, "deep", flat(x)) + linear(w, "out", torch.cat(pooled, 1))


def din(w, x):
    past, mask, item = x.histories[0]
    each = [mlp(w, "attention.0", torch.cat([e, item, e - item, e * item], 1)) * e for e in past.unbind(1)]
    return mlp(w, "deep", torch.cat([flat(x), torch.einsum("lbd,bl->bd", torch.stack(each), mask)], 1))


def mmoe(w, x):
    experts = torch.stack([mlp(w, f"experts.{number}", flat(x), last_relu=True) for number in range(3)])
    mixtures = (torch.einsum("be,ebd->bd", linear(w, f"gates.{n}", flat(x)).softmax(1), experts) for n in range(2))
    return torch.cat([mlp(w, f"towers.{number}", mixture) for number, mixture in enumerate(mixtures)], 1)


def final_mlp(w, x):
    gates = (2 * mlp(w, f"{name}.gate", w[f"{name}.context"]).sigmoid() for name in ("first", "second"))
    first, second = (mlp(w, f"{name}.deep", flat(x) * next(gates), last_relu=True) for name in ("first", "second"))
    joint = functional.bilinear(first, second, torch.block_diag(*w["fusion"])[None])
    return linear(w, "first.out", first) + linear(w, "second.out", second) + joint


TWINS = {
    "lr": lr,
    "fm": lambda w, x: lr(w, x) + pairs(x.embeddings).sum(1, keepdim=True),
    "wide_deep": lambda w, x: lr(w, x) + mlp(w, "deep", flat(x)),
    "deepfm": lambda w, x: TWINS["fm"](w, x) + mlp(w, "deep", flat(x)),
    "dcn": dcn,
    "dcn_v2": lambda w, x: dcn(w, x, matrix=True),
    "xdeepfm": xdeepfm,
    "pnn": lambda w, x: mlp(w, "deep", torch.cat([flat(x), pairs(x.embeddings)], 1)),
    "final_mlp": final_mlp,
    "din": din,
    "mmoe": mmoe,
    "dlrm": dlrm,
}


def twin_weights(model):
    return {name: torch.tensor(value.numpy(), requires_grad=True) for name, value in model.named_parameters()}


@pytest.mark.parametrize(
    ("dense", "recipe"),
    [(0, {}), (3, {}), (3, {"hidden": (12, 10, 8), "batch_norm": True, "cross_layers": 3})],
    ids=["no numbers", "numbers", "normalised"],
)
@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients_follow_the_twin(name, dense, recipe, device, rng):
    model = MODELS[name](Shape(dense, fields=4, dim=5, labels=1 + (name == "mmoe"), histories=1, **recipe)).to(device)
    for parameter in model.parameters():
        flow.nn.init.normal_(parameter, std=min(0.15, parameter.shape[-1] ** -0.5 if parameter.numel() else 1))
    shapes = [(6, dense), (6, 4, 5), (6, 4), (6, 3, 5), (6, 3), (6, 5)]
    arrays, w = [rng.standard_normal(shape, np.float32) for shape in shapes], twin_weights(model)
    ours, theirs = [floats(a).requires_grad_() for a in arrays], [torch.tensor(a, requires_grad=True) for a in arrays]
    found = model(Features(*ours[:3], (History(*ours[3:]),)))
    expected = TWINS[name](w, Features(*theirs[:3], (History(*theirs[3:]),)))
    assert_close(found.numpy(), expected.detach())
    found.sin().sum().backward()
    expected.sin().sum().backward()
    for own, twin in zip([*model.parameters(), *ours], [*w.values(), *theirs], strict=True):
        assert (own.grad is None) == (twin.grad is None)
        if own.grad is not None:
            assert_close(own.grad.numpy(), twin.grad)


@pytest.mark.parametrize(
    ("name", "options"), [("SGD", {"lr": 0.5}), ("Adagrad", {"lr": 0.2, "initial_accumulator_value": 0.1})]
)
def test_dlrm_follows_the_twin_step_by_step(name, options, device, make_table, rng, rounds):
    keys, table = (
        rng.integers(-(2**63), 2**63 - 1, 400),
        make_table(16, default_initializer=flow.make_normal_initializer(0, 0.3)),
    )
    model, first_rows = DLRM(Shape(13, 26, 16)).to(device), read(table, keys)
    w, twin_rows = twin_weights(model), torch.tensor(first_rows, requires_grad=True)
    optimizer = getattr(flow.optim, name)([table.shadow, *model.parameters()], **options)
    twin_optimizer = getattr(torch.optim, name)([twin_rows, *w.values()], **options)
    for _ in range(50 if device == "cpu" else rounds(10, long=50)):
        dense, rows = rng.standard_normal((64, 13), np.float32), rng.zipf(1.3, (64, 26)) % 400
        labels = np.float32(rows[:, :1] % 2)
        loss = flow.nn.BCEWithLogitsLoss()(model(Features(floats(dense), table(ids(keys[rows])))), floats(labels))
        logits = dlrm(w, Features(torch.tensor(dense), twin_rows[torch.tensor(rows)]))
        twin_loss = functional.binary_cross_entropy_with_logits(logits, torch.tensor(labels))
        assert loss.item() == pytest.approx(twin_loss.item(), rel=1e-4)
        for value, each in ((loss, optimizer), (twin_loss, twin_optimizer)):
            value.backward()
            each.step()
            each.zero_grad()
    assert np.abs(read(table, keys) - first_rows).max() > 0.01
    for ours, theirs in zip([read(table, keys), *model.parameters()], [twin_rows, *w.values()], strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-4)


def test_a_normalised_model_scores_by_what_it_has_seen_from_its_first_step_on(rng):
    model = MODELS["pnn"](Shape(0, 4, 5, batch_norm=True))
    x = Features(flow.zeros(4000, 0), floats(0.001 * rng.standard_normal((4000, 4, 5))))
    assert model.eval()(x).isfinite().all()
    trained = model.train()(x).numpy()
    np.testing.assert_allclose(model.eval()(x).numpy(), trained, atol=1e-3)
    assert model.train()(Features(x.dense[:1], x.embeddings[:1])).item() == pytest.approx(trained[0, 0], abs=1e-3)

import numpy as np
import pytest
import torch
from torch.nn import functional

import one_embedding as flow
from one_embedding.train.models import DLRM
from tests.support import floats, ids, read

SPARSE, DENSE, DIM, KEYS = 26, 13, 16, 400


def mlp(x, weights, last_relu):
    for layer in range(0, len(weights), 2):
        x = functional.linear(x, *weights[layer : layer + 2])
        x = x.relu() if last_relu or layer + 2 < len(weights) else x
    return x


def torch_dlrm(table, weights, dense, rows):
    summary = mlp(dense, weights[:8], last_relu=True)
    features = torch.cat([summary[:, None], table(rows)], 1)
    pairs = (features @ features.transpose(1, 2))[:, *torch.tril_indices(SPARSE + 1, SPARSE + 1, -1)]
    return mlp(torch.cat([summary, pairs], 1), weights[8:], last_relu=False).squeeze(1)


@pytest.mark.parametrize(
    ("name", "options"), [("SGD", {"lr": 0.5}), ("Adagrad", {"lr": 0.2, "initial_accumulator_value": 0.1})]
)
def test_fifty_steps_of_dlrm_follow_a_torch_twin(name, options, device, make_table, rng):
    keys = rng.integers(-(2**63), 2**63 - 1, KEYS)
    model = DLRM(make_table(DIM, default_initializer=flow.make_normal_initializer(0, 0.3)), DENSE, SPARSE).to(device)
    first_rows = read(model.embedding, keys)
    own = [*model.bottom.parameters(), *model.top.parameters()]
    weights = [torch.tensor(parameter.numpy(), requires_grad=True) for parameter in own]
    table = torch.nn.Embedding.from_pretrained(torch.tensor(first_rows), freeze=False)
    optimizers = (
        getattr(flow.optim, name)(model.parameters(), **options),
        getattr(torch.optim, name)([table.weight, *weights], **options),
    )
    for _ in range(50):
        dense, rows = rng.standard_normal((64, DENSE), np.float32), rng.zipf(1.3, (64, SPARSE)) % KEYS
        labels = np.float32(rows[:, 0] % 2)
        loss = flow.nn.BCEWithLogitsLoss()(model(floats(dense), ids(keys[rows])), floats(labels))
        logits = torch_dlrm(table, weights, torch.tensor(dense), torch.tensor(rows))
        twin_loss = functional.binary_cross_entropy_with_logits(logits, torch.tensor(labels))
        assert loss.item() == pytest.approx(twin_loss.item(), rel=1e-4)
        for value, optimizer in zip((loss, twin_loss), optimizers, strict=True):
            value.backward()
            optimizer.step()
            optimizer.zero_grad()
    assert np.abs(read(model.embedding, keys) - first_rows).max() > 0.01
    for ours, theirs in zip([read(model.embedding, keys), *own], [table.weight, *weights], strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-4)

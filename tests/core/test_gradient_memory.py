"""A leaf takes its gradient without a copy only if nothing else can reach that memory."""

import itertools
from unittest import mock

import pytest

import one_embedding as flow
from one_embedding.kernels.arrays import namespace


def assert_apart(*tensors):
    for a, b in itertools.combinations(tensors, 2):
        assert not namespace(a._array).may_share_memory(a._array, b._array)


def leaves(count, device):
    return [flow.ones(2, 3, device=device, requires_grad=True) for _ in range(count)]


def test_a_layers_gradients_are_not_copied(device):
    model = flow.nn.FusedMLP(3, [4], 2).to(device)
    loss = model(flow.ones(5, 3, device=device)).sum()
    with mock.patch.object(flow.Tensor, "clone", side_effect=AssertionError):
        loss.backward()


@pytest.mark.parametrize(
    "join",
    [
        lambda a, b: a + b,
        lambda a, b: (a + b) * 2,
        lambda a, b: (a.reshape(6) + b.reshape(6)) * 2,
        lambda a, b: flow.cat([a, b]) * 2,
        lambda a, b: (a + b).sum() * 2,
        lambda a, b: (a + b.clone()) * 2 + a,
        lambda a, b: a * b,
    ],
)
def test_gradients_share_no_memory(join, device):
    a, b = leaves(2, device)
    result = join(a, b)
    given = flow.ones_like(result)
    result.retain_grad()
    result.backward(given, retain_graph=True)
    assert_apart(a.grad, b.grad, given, result.grad)
    once = a.grad.tolist(), b.grad.tolist()
    a.grad.zero_(), b.grad.zero_()
    result.backward(given)
    assert (a.grad.tolist(), b.grad.tolist()) == once


def test_what_a_program_has_seen_is_copied(device):
    (root, hooked, custom), seen = leaves(3, device), []
    given = flow.ones(2, 3, device=device)

    class Keeping(flow.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            seen.append(gradient * 2)
            return seen[-1]

    root.backward(given)
    hooked.register_hook(seen.append)
    (hooked * 2 + Keeping.apply(custom)).sum().backward()
    assert_apart(root.grad, hooked.grad, custom.grad, given, *seen)

"""Attention on sequences that lie end to end, against PyTorch's on each sequence."""

import numpy as np
import pytest
import torch

import one_embedding as flow
from one_embedding.ops.layers.pairs import pair_dots, pair_softmax, pair_sums


@pytest.mark.parametrize(("lengths", "heads", "dim"), [([1], 1, 1), ([3, 1, 19, 2], 2, 5), ([1, 1, 40], 1, 64)])
def test_values_and_gradients_are_those_of_causal_attention(lengths, heads, dim, device):
    *arrays, upstream = np.random.default_rng(0).normal(size=(4, sum(lengths), heads, dim))
    spans = np.concatenate([np.arange(1, length + 1) for length in lengths])
    offsets = flow.tensor(np.concatenate([[0], spans.cumsum()]), device=device)._array
    q, k, v = ours = [flow.tensor(array, device=device, requires_grad=True) for array in arrays]
    result = pair_sums(pair_softmax(pair_dots(q, k, offsets, int(spans.sum())), offsets), v, offsets)
    result.backward(flow.tensor(upstream, device=device))

    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
    sequences = zip(*(one.transpose(0, 1).split(lengths, 1) for one in theirs), strict=True)
    attend = torch.nn.functional.scaled_dot_product_attention
    expected = torch.cat([attend(*own, is_causal=True, scale=1) for own in sequences], 1).transpose(0, 1)
    expected.backward(torch.tensor(upstream))
    np.testing.assert_allclose(result.numpy(), expected.detach(), atol=1e-10)
    for own, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(own.grad.numpy(), other.grad, atol=1e-10)


def test_large_scores_do_not_overflow(device):
    scores, offsets = flow.tensor([[1e4], [-1e4], [1e4]], device=device), flow.tensor([0, 1, 3], device=device)
    assert pair_softmax(scores, offsets._array).flatten().tolist() == [1, 0, 1]

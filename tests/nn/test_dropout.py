import itertools

import numpy as np
import pytest

import one_embedding as flow
from one_embedding.nn import functional
from tests.support import assert_close


def test_masks_are_independent_of_each_other_and_of_their_own_shifts(rng):
    size = 100_000
    masks = [(functional.dropout(flow.ones(size), 0.3) > 0).numpy() for _ in range(4)]
    pairs = [*itertools.combinations(masks, 2), *((masks[0], np.roll(masks[0], by)) for by in (1, 2, 4, 16, 512))]
    pairs += [(masks[0], np.roll(masks[1], by)) for by in (-1, 1)]
    assert all(abs(mask.mean() - 0.7) < 0.006 for mask in masks)
    assert all(abs(np.corrcoef(a, b)[0, 1]) < 4 / size**0.5 for a, b in pairs)


def test_masks_follow_a_generators_state_and_not_the_threads(rng, threads):
    x, generator, default_state = flow.ones(500_000), flow.Generator().manual_seed(1), flow.get_rng_state()
    state, results = generator.get_state(), []
    for count in (1, 3):
        threads(count)
        results.append(functional.dropout(x, generator=generator.set_state(state)))
    assert flow.equal(*results)
    assert flow.equal(flow.get_rng_state(), default_state)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("rate", [0.4, 1.0])
def test_a_fused_layer_drops_what_plain_ones_do(rate, create_graph, rng, device):
    layer, x = flow.nn.FusedMLP(3, [], 5, out_dropout_rate=rate).to(device), flow.randn(2, 300, 3, device=device)

    def results(forward):
        flow.manual_seed(1)
        y = forward(x.requires_grad_())
        return y, *flow.autograd.grad(y.sin().mean(), [x, *layer.parameters()], create_graph=create_graph)

    plain = results(lambda x: functional.dropout(functional.linear(x, layer.weight(0), layer.bias(0)).relu(), rate))
    for found, expected in zip(results(layer), plain, strict=True):
        assert_close(found.numpy(), expected.numpy())

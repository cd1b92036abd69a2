"""The networks, and the loss."""

import numpy as np
import pytest

import one_embedding as flow
from one_embedding.data.ragged import Ragged, first_of_each
from one_embedding.train.models import RETRIEVERS
from one_embedding.train.models.sequences import Layout, SequenceShape
from one_embedding.train.retrieval.negatives import Negatives

SEQUENCES = Ragged.of_lengths([4, 1, 6], np.arange(11))


def make_network(name):
    network = RETRIEVERS[name](SequenceShape(8, 6, 0.0, blocks=2, heads=2))
    for weight in network.parameters():
        flow.nn.init.normal_(weight, 0, 0.2)
    return network


@pytest.mark.parametrize("name", RETRIEVERS)
def test_no_position_sees_a_later_event_or_another_users(name, rng):
    network, items = make_network(name), flow.randn(11, 8, requires_grad=True)
    for position in range(11):
        query = network(items, None, Layout.of(SEQUENCES, items))[position]
        [gradient] = flow.autograd.grad((query * flow.randn(8)).sum(), items)
        is_own_past = (SEQUENCES.owners == SEQUENCES.owners[position]) & (np.arange(11) <= position)
        np.testing.assert_array_equal(gradient.numpy().any(1), is_own_past)


@pytest.mark.parametrize("name", RETRIEVERS)
def test_a_query_in_training_is_the_one_that_its_history_gets_alone(name, rng):
    network, items = make_network(name), flow.randn(11, 8)
    together = network(items, None, Layout.of(SEQUENCES, items))
    alone = network(items[5:8], None, Layout.of(Ragged.of_one(np.arange(3)), items))
    np.testing.assert_allclose(together[7].numpy(), alone[2].numpy(), atol=1e-5)


def test_the_correction_is_how_often_each_item_is_a_candidate(rng):
    keys = rng.integers(-(2**63), 2**63, 30)
    keys, counts = keys[first_of_each(keys)], np.arange(30) ** 2
    negatives, drawn, stated = Negatives(keys, counts, 5), dict.fromkeys(keys, 0), {}
    for _ in range(4000):
        candidates, log_chances = negatives.candidates(rng.choice(keys, 8, p=counts / counts.sum()), rng)
        stated.update(zip(candidates, np.exp(log_chances), strict=True))
        for key in candidates:
            drawn[key] += 1 / 4000
    assert stated == pytest.approx(drawn, abs=0.03)

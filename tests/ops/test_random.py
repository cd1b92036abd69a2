"""Operators that draw random numbers."""

import numpy as np
import pytest
from scipy import stats

import one_embedding as flow


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda: flow.rand(4000), stats.uniform()),
        (lambda: flow.randn(4000), stats.norm()),
        (lambda: flow.empty(4000).uniform_(-2, 1), stats.uniform(-2, 3)),
        (lambda: flow.empty(4000).normal_(3, 2), stats.norm(3, 2)),
        (lambda: flow.rand_like(flow.empty(4000, dtype=flow.float16)), stats.uniform()),
        (lambda: flow.randn_like(flow.empty(4000)), stats.norm()),
        (lambda: flow.normal(3, 2, (4000,)), stats.norm(3, 2)),
        (lambda: flow.normal(flow.ones(4000), flow.full((1,), 2.0)), stats.norm(1, 2)),
        (lambda: flow.empty(4000).cauchy_(1, 2), stats.cauchy(1, 2)),
        (lambda: flow.empty(4000).exponential_(4), stats.expon(scale=0.25)),
        (lambda: flow.empty(4000).log_normal_(1, 0.5), stats.lognorm(0.5, scale=np.e)),
        (lambda: -flow.nn.functional.rrelu(-flow.ones(4000), 0.1, 0.4, True), stats.uniform(0.1, 0.3)),
    ],
)
def test_draws_follow_their_distribution_and_the_seed(draw, distribution):
    flow.manual_seed(1)
    first, second = draw(), draw()
    flow.manual_seed(1)
    assert draw().equal(first)
    assert not first.equal(second)
    assert stats.kstest(first.float().numpy(), distribution.cdf).pvalue > 0.001


def test_random_integers(rng):
    assert set(flow.randint(2, 5, (300,)).tolist()) == {2, 3, 4}
    assert set(flow.randint(3, (300,)).tolist()) == {0, 1, 2}
    order = flow.randperm(50).tolist()
    assert sorted(order) == list(range(50)) != order


def test_a_generator_leaves_the_default_stream_alone():
    flow.manual_seed(1)
    expected = flow.rand(3)
    flow.manual_seed(1)
    flow.rand(3, generator=flow.Generator().manual_seed(2))
    assert flow.rand(3).equal(expected)


@pytest.mark.parametrize(
    ("draw", "chances"),
    [
        (lambda x: flow.bernoulli(x + 0.2), [0.8, 0.2]),
        (lambda x: flow.bernoulli(x, 0.7), [0.3, 0.7]),
        (lambda x: flow.randint_like(x, 1, 3), [0, 0.5, 0.5]),
        (lambda x: x.random_(4), [0.25] * 4),
        (lambda x: x.geometric_(0.5).clamp(max=3), [0, 0.5, 0.25, 0.25]),
        (lambda x: flow.multinomial(x.new_tensor([1, 0, 3]), len(x), True), [0.25, 0, 0.75]),
        (lambda x: flow.multinomial(x[:, None] + x.new_tensor([1, 0, 3]), 2)[:, 1], [0.75, 0, 0.25]),
    ],
)
def test_whole_numbers_come_at_their_rates(draw, chances, rng, device):
    counts = np.bincount(draw(flow.zeros(10000, device=device)).long().numpy())
    np.testing.assert_allclose(counts / 10000, chances, rtol=0.08)


@pytest.mark.parametrize("name", ["alpha_dropout", "feature_alpha_dropout"])
def test_alpha_dropout_keeps_mean_and_variance(name, rng, device):
    y = getattr(flow.nn.functional, name)(flow.randn(100, 200, 3, device=device), 0.3, True)
    assert (y.mean().item(), y.std().item()) == pytest.approx((0, 1), abs=0.03)
    assert (y == y.flatten().mode().values).float().mean().item() == pytest.approx(0.3, abs=0.02)


def test_a_state_restores_the_stream():
    seed = flow.seed()
    state, expected = flow.get_rng_state(), flow.rand(5)
    flow.manual_seed(1), flow.set_rng_state(state)
    assert (flow.rand(5).equal(expected), flow.initial_seed()) == (True, seed)

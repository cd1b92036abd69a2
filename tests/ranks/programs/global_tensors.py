"""Global tensors against the same work on local ones."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pytest

import one_embedding as flow
from one_embedding import nn, sbp
from tests.support import assert_close, assert_equal

from .devices import using

F = nn.functional
RANK, SIZE = flow.env.get_rank(), flow.env.get_world_size()
S0, S1, B, P = SPREADS = sbp.split(0), sbp.split(1), sbp.broadcast, sbp.partial_sum
random = np.random.default_rng(0)


class Cube(flow.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, g):
        return 3 * g * ctx.saved_tensors[0] ** 2


def hooked(x, y):
    (x := x * y).register_hook(lambda g: g / g.norm())
    return x.exp()


def written(x, y):
    x = x * 1
    x[1:5, 2] = y[0, :4]
    x += y
    return x.clamp_(min=0)


# Functions of two (7, 6) tensors, each with the sbp of its result if both are split by rows.
FUNCTIONS = [
    (lambda x, y: flow.where(x > y, (x * y[0] + 1).tanh(), y), S0),
    (lambda x, y: F.linear(x, y[:4], y[0, :4]).relu(), S0),
    (lambda x, y: x @ y.T, S0),
    (lambda x, y: flow.cat([x, y], 1).view(-1, 3, 4)[:, 1:, ::2].flatten(1).softmax(1), S0),
    (lambda x, y: flow.bmm(x.unsqueeze(2), y.reshape(7, 1, 6)).transpose(1, 2).sum(-1), S0),
    (lambda x, y: flow.einsum("bi,bj->bij", x, y).max(2).values, S0),
    (lambda x, y: F.layer_norm(x, (6,), y[0], y[1]), S0),
    (lambda x, y: F.max_pool1d(F.conv1d(x[:, None], y[:2, None, :3]), 2), S0),
    (lambda x, y: flow._C.fused_cross_feature_interaction(x, y[:1], y, y[1], "vector"), S0),
    (lambda x, y: F.mse_loss(x, y, reduction="none"), S0),
    (lambda x, y: F.binary_cross_entropy_with_logits(x, y.sigmoid()), P),
    (lambda x, y: (x * y).mean(0), P),
    (lambda x, y: x.sum() * y.mean(), B),
    (lambda x, y: F.batch_norm(x, None, None, y[0], y[1], True), B),
    (lambda x, y: flow.cat([x, y]).sort(0).values[3:], B),
    (lambda x, y: flow.stack([x, y], -3).reshape(-1, 4) + x.new_ones(4), B),
    (lambda x, y: x @ x[:6] + y, S0),
    (lambda x, y: Cube.apply(x) * y, S0),
    (hooked, S0),
    (written, S0),
]


def results(function, tensors):
    result = function(*tensors)
    seed = flow.tensor(np.random.default_rng(1).normal(size=result.shape), device=device)
    first = flow.autograd.grad(result, tensors, seed, True, True)
    (result * seed).sum().backward(retain_graph=True)
    seen = [result, *first, *(x.grad.clone() for x in tensors)]
    if any(g.requires_grad for g in first) and function is not hooked:
        sum(g.square().sum() for g in first).backward()
    return seen + [x.grad for x in tensors]


def check_functions(place):
    arrays = random.normal(size=(2, 7, 6))
    for number, (function, of_rows) in enumerate(FUNCTIONS):
        expected = results(function, [flow.tensor(a, device=device, requires_grad=True) for a in arrays])
        for spreads in [(S0, S0), (S0, B), (B, S1), (S1, P), (B, B)]:
            pairs = zip(arrays, spreads, strict=True)
            found = results(function, [flow.tensor(a, placement=place, sbp=s, requires_grad=True) for a, s in pairs])
            for ours, wanted in zip(found, expected, strict=True):
                assert (ours.is_global, ours.shape) == (True, wanted.shape), (number, spreads)
                np.testing.assert_allclose(ours.numpy(), wanted.numpy(), 1e-8, 1e-8, err_msg=str((number, spreads)))
            assert spreads != (S0, S0) or found[0].sbp == (of_rows,), number


def check_conversions(place):
    """Go from parts through two spreads and back to parts, and weigh those to get a gradient."""
    whole, weights = random.normal(size=(2, 5, 4))
    members = place.ranks.ravel().tolist()
    own = members.index(RANK) if RANK in members else None

    def part(array, spread):
        if own is None:
            return np.zeros((0, 0))
        if spread in (B, P):
            return array / len(members) if spread == P else array
        return np.array_split(array, len(members), int(spread == S1))[own]

    for source, middle, target in itertools.product(SPREADS, SPREADS, SPREADS[:3]):
        local = flow.tensor(part(whole, source), requires_grad=True)
        spreads = [[B] * (place.ranks.ndim - 1) + [one] for one in (source, middle, target)]
        x = local.to_global(place, spreads[0]).to_global(sbp=spreads[1]).to_global(sbp=spreads[2])
        assert (x.shape, x.numel(), len(x), x.placement, x.sbp) == ((5, 4), 20, 5, place, tuple(spreads[2]))
        assert_close(x.numpy(), whole)
        assert_close(x.to_local().numpy(), part(whole, target))
        (x.to_local() * flow.tensor(part(weights, target), device=device)).sum().backward()
        assert_close(local.grad.numpy(), part(weights, B if source == P else source))


def check_the_rest(place, folder):
    uneven = flow.full((RANK, 2), RANK).to_global(place, S0)  # the first part is empty
    assert (uneven + 1).sum(1).tolist() == [2 * rank + 2 for rank in range(SIZE) for _ in range(rank)]
    assert flow.tensor([RANK]).to_global(place, B).to_local().item() == 0
    if SIZE > 1:
        with pytest.raises(RuntimeError, match="not the parts"):
            flow.ones(1, 1 + RANK).to_global(place, S0)
        with pytest.raises(RuntimeError, match="local tensor that requires grad"):
            nn.Linear(2, 1).to(device)(uneven.float())

    flow.manual_seed(5 + RANK)
    drawn = [flow.randn(9, 2, placement=place, sbp=S0), flow.empty(9, placement=place, sbp=B).uniform_()]
    flow.manual_seed(5)
    assert_equal(drawn[0].numpy(), flow.randn(9, 2).numpy())
    assert_equal(drawn[1].to_local().numpy(), flow.empty(9).uniform_().numpy())
    masks = F.dropout(flow.ones(SIZE, 64, placement=place, sbp=S0)).tolist()
    assert len(set(map(tuple, masks))) == SIZE

    for _ in range(20):  # all at once, and each by itself
        flow.save(flow.ones(9), folder / "same")
    flow.comm.barrier()
    assert flow.load(folder / "same").tolist() == [1] * 9

    flow.save({"x": drawn[0], "rank": RANK}, folder / "saved" if RANK == SIZE - 1 else "", global_dst_rank=SIZE - 1)
    loaded = flow.load(folder / "saved" if RANK == 0 else "", global_src_rank=0)
    assert (loaded["rank"], loaded["x"].sbp, loaded["x"].tolist()) == (SIZE - 1, (B,), drawn[0].tolist())


with using(device := sys.argv[1]):
    everywhere = flow.placement.all(device)
    check_functions(everywhere)
    for ranks in ([*range(SIZE)], [*range(SIZE)][:0:-1] or [0], [[*range(SIZE)]]):
        check_conversions(flow.placement(device, ranks))
    check_the_rest(everywhere, Path(sys.argv[2]))

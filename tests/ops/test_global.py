"""Global tensors, `env` and `comm` on one rank."""

from pathlib import Path

import pytest

import one_embedding as flow
from one_embedding import comm, env, sbp
from one_embedding.ops.ranks import rules


def test_the_world_has_one_rank():
    assert (env.get_world_size(), env.get_rank(), env.get_local_rank(), env.get_node_size()) == (1, 0, 0, 1)
    assert env.all_device_placement("cpu") == flow.placement("cpu", [0]) == flow.placement.all("cpu")
    assert sbp.broadcast == sbp.broadcast() != sbp.split(0) == sbp.split(axis=0) != sbp.partial_sum


def test_values_and_gradients_pass_between_local_and_global(device):
    x, place = flow.arange(6.0, requires_grad=True), flow.placement(device, [0])
    spread = x.local_to_global(place, sbp.split(0), check_meta=False)
    whole = (spread * 2).global_to_global(sbp=sbp.broadcast, grad_sbp=sbp.split(0))
    assert (x.is_local, spread.is_global, spread.placement, whole.sbp) == (True, True, place, (sbp.broadcast,))
    local = whole.to_consistent(flow.placement("cpu", [0])).to_local()
    local.sum().backward()
    assert (local.is_local, local.tolist(), x.grad.tolist()) == (True, [0, 2, 4, 6, 8, 10], [2] * 6)


def test_results_stay_split_while_the_dimension_lasts(device):
    x = flow.ones(4, 3, placement=flow.placement(device, [0]), sbp=sbp.split(0))
    layer = flow.nn.Linear(3, 2).to_global(x.placement, sbp.broadcast)
    assert [y.sbp for y in (layer(x), x.sum(1), flow.zeros_like(x), x.sum())] == [(sbp.split(0),)] * 3 + [
        (sbp.partial_sum,)
    ]
    layer(x).sum().backward()
    assert (layer.weight.grad.is_global, layer.state_dict()["bias"].placement) == (True, x.placement)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, place: x.to_global(place), ValueError, "needs a placement and an sbp"),
        (lambda x, place: x.to_global(place, sbp.split(1)), ValueError, "lacks"),
        (lambda x, place: x.to_global(place, [sbp.broadcast] * 2), ValueError, "needs 1 sbp"),
        (lambda x, place: x.sbp, RuntimeError, "local tensor"),
        (lambda x, place: flow.placement("cpu", [0, 1]), ValueError, "no rank 1"),
        (lambda x, place: comm.all_reduce(x.to_global(place, sbp.broadcast)), ValueError, "local tensor"),
        (lambda x, place: comm.all_gather([x, x], x), ValueError, "each of 1 rank"),
        (lambda x, place: comm.scatter(x, [x[:1]]), RuntimeError, "does not fit"),
        (lambda x, place: comm.broadcast(x, 1), ValueError, "no rank 1"),
        (lambda x, place: comm.recv(0), RuntimeError, "nothing has been sent"),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(flow.ones(2), flow.placement("cpu", [0]))


@pytest.mark.parametrize(
    "deliver",
    [
        lambda x, out: comm.all_gather([out], x),
        lambda x, out: comm.gather(x, [out]),
        lambda x, out: comm.scatter(out, [x]),
        lambda x, out: comm.reduce_scatter(out, [x]),
        lambda x, out: comm.all_to_all([out], [x]),
        lambda x, out: (comm.send(x, 0), comm.recv(0, out=out)),
        lambda x, out: (comm.all_reduce(x), comm.reduce(x, 0), comm.broadcast(x, 0), comm.barrier(), out.copy_(x)),
    ],
)
def test_collectives_give_a_rank_its_own_values(deliver, device):
    x, out = flow.arange(3, device=device), flow.zeros(3, dtype=flow.int64, device=device)
    deliver(x, out)
    assert out.tolist() == x.tolist() == [0, 1, 2]


def test_the_files_that_are_listed_as_elementwise_exist():
    """After a rename, their operators would still give right values, but gather their inputs first."""
    assert set(rules._ELEMENTWISE_FILES) <= {path.stem for path in Path(rules.__file__).parents[1].rglob("*.py")}

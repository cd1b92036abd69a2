"""The gradient given to `backward` may be overwritten before the step, by any route."""

import copy

import pytest

import one_embedding as flow
from one_embedding.kernels.arrays import library_of
from tests.support import floats, ids, oe, read

HAS_GPU = flow.cuda.is_available()
WRITES = {
    "a method": lambda g: g.mul_(50),
    "an index": lambda g: g.__setitem__(1, 50),
    "a view": lambda g: g.view(-1)[1:].add_(50),
    "data": lambda g: g.data.fill_(50),
    "a shallow copy": lambda g: copy.copy(g).fill_(50),
    "a copy": lambda g: g.copy_(g + 50),
    "an initializer": lambda g: flow.nn.init.normal_(g),
    "DLPack": lambda g: library_of(g.device.type).from_dlpack(g).fill(50),
}


@pytest.fixture
def table(device, make_table):
    flow.use_deterministic_algorithms(False)
    return make_table(1, default_initializer=oe.make_constant_initializer(0))


def stepped(table):
    flow.optim.SGD(table.parameters(), lr=1).step()
    return read(table, [1]).item()


@pytest.mark.parametrize("write", WRITES)
def test_a_write_after_backward_does_not_reach_the_step(write, table):
    gradient = floats([[1], [2]])
    table(ids([1, 1])).backward(gradient)
    WRITES[write](gradient)
    assert stepped(table) == -3


def test_memory_that_was_shared_before_backward(table, device):
    gradient = floats([[1], [2]])
    outside = library_of(device).from_dlpack(gradient)
    table(ids([1, 1])).backward(gradient)
    outside.fill(50)
    assert stepped(table) == -3


def test_another_librarys_memory(table, device):
    if device == "cuda" and not HAS_GPU:
        pytest.skip("the stand-in's arrays do not say whose memory they have")
    outside = library_of(device).ones((2, 1), "float32")
    table(ids([1, 1])).backward(flow.from_dlpack(outside))
    outside.fill(50)
    assert stepped(table) == -2


def test_one_buffer_serves_several_lookups_and_tables(table, make_table):
    other, gradient = make_table(1, default_initializer=oe.make_constant_initializer(0)), floats([[1], [2]])
    for _ in range(2):
        table(ids([1, 1])).backward(gradient)
        other(ids([1, 2])).backward(gradient)
        gradient.mul_(10)
    assert (stepped(table), stepped(other)) == (-33, -11)


def test_another_tensors_grad_may_go_on_accumulating(table):
    rows = table(ids([1, 1]))
    cut = rows.detach().requires_grad_()
    cut.sum().backward()
    rows.backward(cut.grad)
    cut.sum().backward()
    assert stepped(table) == -2


def test_a_parameter_may_be_stepped_first(table):
    parameter = flow.nn.Parameter(floats([[1], [2]]))
    table(ids([1, 1])).backward(parameter.detach())
    parameter.sum().backward()
    flow.optim.SGD([parameter], lr=50).step()
    assert stepped(table) == -3


def test_the_shadows_gradient_starts_from_zero_again(table):
    for _ in range(2):
        table(ids([1])).sum().backward()
        assert table.shadow.grad.tolist() == [0]
        table.shadow.grad.add_(1)
        table.zero_grad(set_to_none=True)

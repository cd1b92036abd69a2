import gc
import threading
import weakref

import numpy as np
import pytest
import torch

import one_embedding as flow
from tests.support import assert_close


def write_through_view(lib, x, y):
    z = x * 2
    z[1].mul_(y[0])
    return z


def view_sees_a_later_write(lib, x, y):
    z = x * 2
    column = z.t()[1]
    z.add_(y * y)
    return column


def write_into_a_constant(lib, x, y):
    z = x.new_zeros(3, 3)
    row = z[0]
    z[:, 1:] = x[:, :2] * y[0, 0]
    return row * z


def write_at_indices(lib, x, y):
    z = x.clone()
    z[lib.tensor([2, 0])] = y[:2]
    z[z > 0.5] = 0.0
    return z


def multiply_by_itself(lib, x, y):
    z = x + y
    z += z.clone()
    z[0] *= 3
    return z.relu_()


def overwrite(lib, x, y):
    a, b, c = x * 1, x * 2, x * 3
    a.copy_(y[0]), b[0].zero_(), c[1:].fill_(4)
    return a + b + c


def diamond(lib, x, y):
    shared = (x * y).tanh()
    return shared * shared.detach() + shared.exp()


@pytest.mark.parametrize(
    "program",
    [
        write_through_view,
        view_sees_a_later_write,
        write_into_a_constant,
        write_at_indices,
        multiply_by_itself,
        overwrite,
        diamond,
    ],
)
def test_programs_with_views_and_writes_follow_torch(program, device, rng):
    arrays, results = rng.standard_normal((2, 3, 3), np.float32), []
    for lib in (flow, torch):
        x, y = (lib.tensor(array, requires_grad=True, device=device if lib is flow else "cpu") for array in arrays)
        out = program(lib, x, y)
        (out.sin().sum() + 0 * (x + y).sum()).backward()
        results.append([out.detach().numpy(), x.grad.numpy(), y.grad.numpy()])
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs)


def leaf():
    return flow.tensor([1.0, 2.0], requires_grad=True)


@pytest.mark.parametrize("change", [lambda y: y.add_(1), lambda y: y[0].zero_(), lambda y: y.detach().fill_(0)])
def test_backward_refuses_a_value_that_was_overwritten(change):
    y = leaf() * 2
    loss = (y * y).sum()
    change(y)
    with pytest.raises(RuntimeError, match="modified by an in-place"):
        loss.backward()


def test_an_optimizer_step_counts_as_a_write():
    x = leaf()
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    flow.optim.SGD([x], lr=1).step()
    with pytest.raises(RuntimeError, match="optimizer step"):
        loss.backward()


def test_a_leaf_changes_in_place_only_without_grad():
    x = leaf()
    for target in (x, x[0]):
        with pytest.raises(RuntimeError, match="leaf"):
            target.add_(1)
    with flow.no_grad():
        x.add_(1)
    assert x.tolist() == [2, 3]
    assert x.is_leaf


def test_an_expanded_tensor_cannot_be_written():
    with pytest.raises(RuntimeError, match="expanded"):
        flow.ones(1).expand(3).add_(1)


def test_gradients_accumulate_without_sharing_memory():
    x, y, seed = leaf(), leaf(), flow.ones(2)
    (x + y).backward(seed)
    (x * 2).backward(seed)
    assert (x.grad.tolist(), y.grad.tolist(), seed.tolist()) == ([3, 3], [1, 1], [1, 1])


def test_a_graph_is_used_once_unless_retained():
    x = leaf()
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    assert x.grad.tolist() == [4, 8]
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()


def test_a_graph_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        hidden = flow.nn.FusedMLP(2, [3], 2)(leaf()[None]).exp()
        alive = weakref.ref(hidden)
        loss = (hidden * hidden).sum()
        del hidden
        assert alive() is not None
        loss.backward()
        assert alive() is None
    finally:
        gc.enable()


def test_a_deep_graph_needs_no_recursion():
    x = y = leaf()
    for _ in range(5000):
        y = y + 1
    y.sum().backward()
    assert x.grad.tolist() == [1, 1]


def test_hooks_and_retained_gradients():
    x = leaf()
    y = x * 3
    y.retain_grad()
    y.register_hook(lambda g: g * 2)
    x.register_hook(lambda g: g * 100).remove()
    y.sum().backward()
    assert (y.grad.tolist(), x.grad.tolist()) == ([2, 2], [6, 6])


def test_grad_mode_nests_and_belongs_to_its_thread():
    x, elsewhere = leaf(), []
    with flow.no_grad():
        assert not (x * 2).requires_grad
        with flow.enable_grad():
            assert (x * 2).requires_grad
        thread = threading.Thread(target=lambda: elsewhere.append(flow.is_grad_enabled()))
        thread.start()
        thread.join()
    assert elsewhere == [True]
    assert (x * 2).requires_grad
    assert not flow.no_grad()(lambda: x * 2)().requires_grad


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: leaf().backward(), "needs a gradient"),
        (lambda: leaf().backward(flow.ones(3)), "shape"),
        (lambda: flow.ones(1).backward(), "does not require grad"),
        (lambda: flow.tensor([1], requires_grad=True), "floating-point"),
        (lambda: flow.autograd.grad(leaf().sum(), leaf()), "allow_unused"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()

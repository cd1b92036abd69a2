import gc
import weakref

import numpy as np
import pytest
import torch

import one_embedding as flow


def exp_and_product(library):
    class ExpAndProduct(library.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor, y):
            ctx.factor, grown, order = factor, x.exp(), x.floor()
            ctx.save_for_backward(x, y, grown)
            ctx.mark_non_differentiable(order)
            return grown, x * y * factor, order

        @staticmethod
        def backward(ctx, of_grown, of_product, of_order):
            x, y, grown = ctx.saved_tensors
            return of_grown * grown + of_product * y * ctx.factor + of_order, None, of_product * x * ctx.factor

    return ExpAndProduct.apply


@pytest.mark.parametrize("used", [(0,), (1,), (0, 1)])
def test_two_derivatives_match_torch(used, device):
    def derivatives(library, device):
        x, y = (library.tensor(values, requires_grad=True, device=device) for values in ([0.5, -1.0], [2.0, 3.0]))
        outputs = exp_and_product(library)(x, 3, y)
        assert [output.requires_grad for output in outputs] == [True, True, False]
        first = library.autograd.grad(sum(outputs[n].square().sum() for n in used), [x, y], create_graph=True)
        return [g.tolist() for g in (*first, *library.autograd.grad(sum(first).sum(), [x, y]))]

    np.testing.assert_allclose(derivatives(flow, device), derivatives(torch, "cpu"), rtol=1e-5)


class Reversal(flow.autograd.Function):
    @staticmethod
    def forward(ctx, x, gradients=1):
        ctx.gradients = gradients
        return x

    @staticmethod
    def backward(ctx, g):
        return [-g] * ctx.gradients


def test_returning_the_input_leaves_its_own_history_alone():
    x = flow.ones(1, requires_grad=True)
    (3 * Reversal.apply(x) + x).backward()
    assert (x.is_leaf, x.grad.item()) == (True, -2)


def test_a_wrong_number_of_gradients_is_named():
    with pytest.raises(RuntimeError, match="returned 3 gradients for 2 inputs"):
        Reversal.apply(flow.ones(1, requires_grad=True), 3).backward()


def test_a_saved_tensor_that_changed_is_refused():
    x = flow.ones(1, requires_grad=True)
    grown = exp_and_product(flow)(x, 1, x)[0]
    grown += 1
    with pytest.raises(RuntimeError, match="in-place"):
        grown.backward()


def test_memory_is_freed_without_the_collector():
    x, apply = flow.ones(1, requires_grad=True), exp_and_product(flow)
    gc.disable()
    try:
        grown = apply(x, 1, x)[0]
        grown.backward(retain_graph=True)
        memory = weakref.ref(grown._array)
        del grown
        assert memory() is None
    finally:
        gc.enable()

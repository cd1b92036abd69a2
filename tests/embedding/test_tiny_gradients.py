"""Squares underflow: below 1e-19 on a GPU, which flushes denormal numbers to zero, and below 1e-23 on the CPU."""

import numpy as np
import pytest

import one_embedding as flow
from one_embedding.kernels import backend
from one_embedding.kernels.arrays import fetch
from tests.support import assert_close, assert_equal, contents, floats, oe, read, step

OPTIMIZERS = {
    "Ftrl": lambda parameters: oe.Ftrl(parameters, lr=0.01, initial_accumulator_value=0),
    "Adagrad": lambda parameters: flow.optim.Adagrad(parameters, lr=0.01, eps=0),
    "RowWiseAdagrad": lambda parameters: oe.RowWiseAdagrad(parameters, lr=0.01, eps=0),
    "Adam": lambda parameters: flow.optim.Adam(parameters, lr=0.01, eps=0),
    "amsgrad": lambda parameters: flow.optim.Adam(parameters, lr=0.01, eps=0, amsgrad=True),
    "SmartDecayAdam": lambda parameters: oe.SmartDecayAdam(parameters, lr=0.01, eps=0),
}
HALF = oe.make_constant_initializer(0.5)


@pytest.mark.parametrize("row_dtype", [flow.float32, flow.float16, flow.bfloat16], ids=str)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_no_gradient_is_small_enough_to_blow_up_a_weight(name, row_dtype, device, make_table):
    gradient = np.float32(10.0 ** -np.arange(15, 36))[:, None] * np.float32([1, -1, 1, -1])
    table = make_table(4, default_initializer=HALF, row_dtype=row_dtype)
    dense = flow.nn.Parameter(floats(np.full(gradient.shape, 0.5)))
    optimizer = OPTIMIZERS[name]([dense, *table.parameters()])
    for _ in range(3):
        dense.grad = floats(gradient)
        step(table, optimizer, range(len(gradient)), gradient)
    assert not table._table.has_diverged()
    for weights in (read(table, range(len(gradient))), dense.numpy()):
        assert np.abs(weights - 0.5).max() < 0.2
        assert (weights[0] != 0.5).all()
        assert (weights[10:] == 0.5).all()


def test_ftrl_saves_up_no_gradient_whose_square_was_lost(device, make_table):
    table = make_table(1, default_initializer=HALF)
    optimizer = OPTIMIZERS["Ftrl"](table.parameters())
    step(table, optimizer, [1], [[1e-24]])
    assert contents(table).values.tolist() == [[0.5, 0, 0]]
    step(table, optimizer, [1], [[1e-18]])
    assert_close(read(table, [1]), [[0.49]])


@pytest.mark.cuda
def test_a_gpu_flushes_denormal_numbers_and_the_host_does_not(cuda, make_table):
    table = make_table(1)
    step(table, flow.optim.Adagrad(table.parameters()), [1], [[1e-20]])
    assert contents(table).values[0, 1] == 0
    assert np.float32(1e-20) ** 2 > 0


@pytest.mark.cuda
@pytest.mark.parametrize("bfloat16", [False, True])
def test_both_back_ends_pack_tiny_weights_alike(bfloat16, cuda):
    rows, results = np.float32(2.0 ** -np.arange(10, 150))[:, None] * np.float32([1, -1.3, 1.7, -1]), []
    for kernels in map(backend, ("cpu", "cuda")):
        order, overflow = kernels.upload(np.arange(len(rows))), kernels.upload(np.zeros(1, np.bool_))
        packed, unpacked = kernels.empty((len(rows), 2), np.float32), kernels.empty(rows.shape, np.float32)
        kernels.pack_rows(kernels.upload(rows), order, order, 4, bfloat16, 7, packed, overflow)
        kernels.unpack_rows(packed, order, 4, bfloat16, unpacked)
        results.append(np.hstack([fetch(packed), fetch(unpacked)]).view(np.uint32))
    assert_equal(*results)

"""Products through cuBLAS, against float64 products of the same rounded factors."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import one_embedding as flow
from one_embedding import nn, train
from one_embedding.kernels.arrays import cupy, multiply_matrices
from one_embedding.kernels.cuda import cublas
from one_embedding.ops.layers.linear import fused_linear
from tests.cuda.emulation import stand_in, streams
from tests.support import assert_close, assert_equal

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cuda")]
NARROW = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16}


def rounded(array, name):
    return array.astype(NARROW[name]).astype(np.float64)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (5, 13, 7), (193, 64, 1), (70, 367, 130), (12, 1, 200), (1, 9, 3)])
def test_a_layer_rounds_its_operands_and_nothing_else(sizes, relu, name):
    rows, inputs, outputs = sizes
    x, weight, bias, g = normal(rows, inputs), normal(outputs, inputs) / 7, normal(outputs), normal(rows, outputs) / 3
    leaves = [flow.tensor(array, device="cuda", requires_grad=True) for array in (x, weight, bias)]
    with flow.autocast("cuda", getattr(flow, name)):
        y = fused_linear(*leaves, relu)
    y.backward(flow.tensor(g, device="cuda"))
    g = g * (y.numpy() > 0) if relu else g
    x, weight, narrow_g = (rounded(array, name) for array in (x, weight, g))
    expected = x @ weight.T + bias
    assert y.dtype is flow.float32
    assert_close(y.numpy(), expected.clip(0) if relu else expected, rtol=1e-5, atol=2e-5)
    for leaf, gradient in zip(leaves, [narrow_g @ weight, narrow_g.T @ x, g.sum(0)], strict=True):
        assert_close(leaf.grad.numpy(), gradient, rtol=1e-5, atol=5e-5)


LAYOUTS = [
    lambda x: x,
    lambda x: x.swapaxes(-1, -2).copy().swapaxes(-1, -2),
    lambda x: cupy().concatenate([x, x], -1)[..., : x.shape[-1]],
    lambda x: cupy().stack([x, x], -1)[..., 1],
    lambda x: x[::-1].copy()[::-1],
]


@pytest.mark.parametrize("dtype", [*NARROW.values(), np.float32, np.float64, np.int32])
@pytest.mark.parametrize(
    "shapes",
    [
        ((3, 4), (4, 5)), ((1, 4), (4, 1)), ((3, 1), (1, 5)), ((2, 3, 4), (2, 4, 5)), ((3, 4), (2, 4, 5)),
        ((2, 1, 4), (1, 4, 5)), ((2, 1, 3, 4), (3, 4, 1)), ((3, 0), (0, 5)), ((0, 3, 4), (4, 5)),
    ],
    ids=str,
)  # fmt: skip
def test_factors_may_have_any_layout(shapes, dtype, rng):
    a, b = (rng.integers(-4, 5, shape) for shape in shapes)  # every type holds their products exactly
    for left, right in itertools.product(LAYOUTS, repeat=2):
        found = multiply_matrices(left(cupy().asarray(a.astype(dtype))), right(cupy().asarray(b.astype(dtype))))
        assert found.dtype == dtype
        assert_equal(found.get().astype(np.int64), a @ b)


@pytest.mark.parametrize("name", NARROW)
def test_narrow_tensors_are_summed_in_float32(name):
    x = flow.ones(3, 5000, dtype=getattr(flow, name), device="cuda", requires_grad=True)
    y = x @ x.detach().t()
    y.backward(flow.ones_like(y))
    assert y.dtype is x.grad.dtype is x.dtype
    assert_equal(y.float().numpy(), rounded(np.full((3, 3), 5000.0), name).astype(np.float32))
    assert (x.grad == 3).all()


def test_a_graph_holds_its_products(rng):
    class Scoring(nn.Graph):
        def __init__(self):
            super().__init__()
            self.layers = nn.FusedMLP(5, [9], 3, skip_final_activation=True).cuda()

        def build(self, x):
            with flow.autocast("cuda", flow.bfloat16):
                y = self.layers(x).to(flow.bfloat16)
            return (y @ y.t()).float()

    graph = Scoring()
    for x in flow.randn(4, 6, 5).cuda():
        with streams.counting() as queued:
            found = graph(x)
        assert_equal(found.numpy(), graph.build(x).numpy())
    assert "3 replays" in repr(graph)
    assert (queued["graph"], queued["gemm"]) == (1, 0) or flow.cuda.get_device_name() != "stand-in"


def test_bfloat16_tensors_are_not_widened():
    with stand_in.installed():
        x = flow.ones(4, 3, dtype=flow.bfloat16).cuda()
        with streams.counting() as queued:
            x @ x.t()
    assert queued == {"gemm": 1}


def test_what_cublas_cannot_do_raises():
    x = cupy().zeros((2, 2), np.float32)
    matrix, out = cublas.Matrices(x, False, 2, 0), cublas.Matrices(x.copy(), False, 2, 0)
    with pytest.raises(RuntimeError, match="status 7"):
        cublas.gemm(2, 2, 2, matrix._replace(between_columns=1), matrix, out, 1)
    with pytest.raises(ValueError, match=r"below 2\*\*31"):
        cublas.gemm(2**32 + 2, 2, 2, matrix, matrix, out, 1)


def test_training_in_bfloat16_is_near_float32(tmp_path, rng):
    log = {"label": rng.integers(2, size=300), "user": rng.integers(40, size=300), "x": rng.random(300)}
    options = {"hidden": [16], "epochs": 1, "valid": 0, "batch_size": 64, "device": "cuda"}
    wide, narrow = (
        train.fit(log, tmp_path / precision, precision=precision, **options)["train_loss"]
        for precision in ("float32", "bfloat16")
    )
    assert 0 < abs(narrow - wide) < 1e-3

"""What the table of cases cannot express: shared memory, printing and refusals."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import stats

import one_embedding as flow
from tests.support import assert_equal


def test_from_numpy_shares_memory_and_tensor_copies():
    array = np.zeros(2)
    shared, copied = flow.from_numpy(array), flow.tensor(array)
    array[0] = 1
    assert (shared.tolist(), copied.tolist()) == ([1, 0], [0, 0])


def test_large_ids_never_pass_through_floats():
    big = flow.tensor([2**63 - 2, 2**53 + 1])
    assert (big + 1).tolist() == [2**63 - 1, 2**53 + 2]
    assert (big // 1).tolist() == flow.cat([big]).floor().tolist() == big.tolist()
    with pytest.raises(OverflowError):
        flow.tensor([1, 2**63])


def test_numbers_and_arrays_work_on_the_left():
    x = flow.tensor([1.0, 2.0])
    assert [(2 - x).tolist(), (2 / x).tolist(), (2**x).tolist()] == [[1, 0], [2, 1], [2, 4]]
    assert_equal((np.float32([3, 4]) * x).numpy(), [3, 8])


def test_auc_equals_the_rank_statistic(rng):
    labels, scores = rng.integers(0, 2, 500), rng.integers(-5, 5, 500).astype(np.float32)
    wins = stats.mannwhitneyu(scores[labels == 1], scores[labels == 0]).statistic
    auc = flow.roc_auc_score(flow.tensor(labels), flow.tensor(scores)).item()
    assert auc == pytest.approx(wins / labels.sum() / (1 - labels).sum())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x + x.new_ones(4), RuntimeError, "add"),
        (lambda x: x @ x, RuntimeError, r"\(2, 3\) and \(2, 3\)"),
        (lambda x: x @ x.T.double(), RuntimeError, "one dtype"),
        (lambda x: x.reshape(4, 2), RuntimeError, "reshape"),
        (lambda x: x.T.view(6), RuntimeError, "Use reshape"),
        (lambda x: x.sum(2), IndexError, "out of range"),
        (lambda x: x[5], IndexError, "out of bounds"),
        (lambda x: x[:, flow.tensor([0, 3])], IndexError, "out of bounds"),
        (lambda x: x[::-1], RuntimeError, "step"),
        (lambda x: x[x], IndexError, "integers or booleans"),
        (lambda x: x.gather(1, flow.tensor([[-1]]).to(x.device)), IndexError, "out of range"),
        (lambda x: x.long().mean(), RuntimeError, "floating-point"),
        (lambda x: x.long() // 0, ZeroDivisionError, "zero"),
        (lambda x: x.item(), RuntimeError, "6 elements"),
        (lambda x: flow.exp([1.0]), TypeError, "exp: x must be a tensor"),
        (lambda x: flow.tensor(["a"]), TypeError, "cannot hold"),
        (lambda x: x.to("gpu"), RuntimeError, "not a device"),
        (lambda x: flow.roc_auc_score(x * 3, x), ValueError, "0 or 1"),
        (lambda x: flow.nn.functional.binary_cross_entropy_with_logits(x, x[0]), ValueError, "shape"),
    ],
)
def test_misuse_is_named(call, error, message, device):
    with pytest.raises(error, match=message):
        call(flow.ones(2, 3, device=device))


@pytest.mark.skipif(flow.cuda.is_available(), reason="there is a GPU")
def test_an_absent_gpu_is_a_clear_error():
    layer = flow.nn.Linear(2, 2)
    with pytest.raises(RuntimeError, match="No CUDA device"):
        layer.to("cuda")
    assert layer.weight.device == flow.device("cpu")


@pytest.mark.parametrize(
    "normalise",
    [
        lambda x: flow.nn.functional.batch_norm(x, None, None, training=True),
        lambda x: flow.nn.functional.layer_norm(x, x.shape[1:]),
    ],
)
def test_normalising_keeps_its_digits_far_from_zero(normalise, rng, device):
    x = flow.randn(3000, 200, device=device) + 100
    assert (normalise(x) - normalise(x.double())).abs().max() < 1e-3


def test_filling_and_resizing_in_place(device):
    x = flow.arange(6, device=device)
    assert (x.resize_(2, 2).tolist(), x.nelement(), x[1].storage_offset()) == ([[0, 1], [2, 3]], 4, 2)
    assert x.resize_as_(x.new_ones(9))[:4].tolist() == [0, 1, 2, 3]
    assert (x.fill_(7).tolist(), x[1:].zero_().sum().item(), x[0].item()) == ([7] * 9, 0, 7)


def test_tensor_types_make_convert_and_recognise():
    x = flow.LongTensor([1, 2])
    assert (x.type(), flow.FloatTensor(2, 3).shape) == ("oneflow.LongTensor", (2, 3))
    assert (isinstance(x, flow.LongTensor), isinstance(x, flow.IntTensor)) == (True, False)
    assert (
        x.type(flow.HalfTensor).dtype
        is x.type("oneflow.HalfTensor").dtype
        is flow.cast(x, flow.half).dtype
        is flow.half
    )


def test_bfloat16_computes_as_in_torch(device):
    def results(library, device):
        x = library.tensor([[0.1, -3.7], [300.0, 1e-3]], device=device).bfloat16().requires_grad_()
        outputs = [x + x, x * 3, x @ x, x.sum(0), x.sigmoid(), x.softmax(1), x.max(), x + x.half(), x.long()]
        (x.square().mean()).backward()
        return [(str(y.dtype).split(".")[1], y.tolist()) for y in (*outputs, x.grad)]

    assert results(flow, device) == results(torch, "cpu")


def test_print_options_shorten_and_round():
    x = flow.arange(9) / 3
    flow.set_printoptions(precision=1, threshold=5, edgeitems=2)
    try:
        assert repr(x) == "tensor([0. , 0.3, ..., 2.3, 2.7], dtype=oneflow.float32)"
    finally:
        flow.set_printoptions(profile="default")
    assert "0.3333" in repr(x)


def test_importing_loads_no_heavy_library():
    code = "import sys, one_embedding; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert loaded & {"numba", "scipy", "pyarrow", "cupy", "ml_dtypes", "PIL", "one_embedding.nn"} == set()

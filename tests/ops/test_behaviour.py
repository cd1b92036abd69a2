"""What the table of cases cannot express: shared memory, printing and refusals."""

import numpy as np
import pytest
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

"""In every dtype that an operator takes on the CPU, a GPU takes it too, and returns the same dtypes."""

from unittest import mock

import numpy as np
import pytest

import one_embedding as flow
from tests import support

from .cases import CASES
from .test_against_torch import arguments_for, as_tensors, gradients, our_forms

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cuda"), pytest.mark.filterwarnings("ignore")]
DTYPES = [flow.bfloat16, flow.float16, flow.complex64, flow.bool, flow.uint8, flow.int64]


def converted(value, dtype, leaves):
    if isinstance(value, dict):
        return {key: converted(item, dtype, leaves) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(converted(item, dtype, leaves) for item in value)
    if not isinstance(value, flow.Tensor) or not value.is_floating_point():
        return value
    result = value.detach().to(dtype)
    if value.requires_grad and (dtype.is_floating_point or dtype.is_complex):
        leaves.append(result.requires_grad_())
    return result


def dtypes_found(case, sample, dtype):
    form, leaves = our_forms(case.name, sample)[0], []
    args = converted(as_tensors(arguments_for(form, case, sample), flow, []), dtype, leaves)
    options = args.pop() if isinstance(args[-1], dict) else {}
    result = case.then(form(*args, **options))
    outputs = list(result) if isinstance(result, tuple) else [result]
    return [getattr(x, "dtype", type(x)) for x in outputs + gradients(flow, outputs, leaves, create_graph=False)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_gpu_gives_the_dtypes_of_the_cpu(case, rounds):
    for sample in case.samples[: rounds(2, None)]:
        for dtype in DTYPES:
            try:
                with mock.patch.object(support, "device", "cpu"):
                    expected = dtypes_found(case, sample, dtype)
            except (TypeError, ValueError, RuntimeError, IndexError, OverflowError):
                continue  # the operator does not take this dtype, or these values in it
            assert dtypes_found(case, sample, dtype) == expected, (dtype, sample)


def test_choosing_between_bfloat16_and_a_number():
    x = flow.tensor([[1.5, -2.0], [0.0, 3.0]], device="cuda").bfloat16()
    for result, values in (
        (flow.where(x > 0, x, 0), [[1.5, 0], [0, 3]]),
        (flow.where(x > 0, 0.5, x), [[0.5, -2], [0, 0.5]]),
        (x.tril(), [[1.5, 0], [0, 3]]),
        (x.triu(1), [[0, -2], [0, 0]]),
    ):
        assert (result.dtype, result.tolist()) == (flow.bfloat16, values)


@pytest.mark.parametrize("name", ["logical_and", "logical_or", "logical_xor"])
def test_a_complex_number_is_true_if_either_part_is(name):
    a, b = np.array([0, 1j, 1, 0], np.complex64), np.array([0, 0, 2j, 3], np.complex64)
    x, y = flow.tensor(a).cuda(), flow.tensor(b).cuda()
    assert getattr(flow, name)(x, y).tolist() == getattr(np, name)(a, b).tolist()
    assert getattr(flow, name)(x.real, 1j).tolist() == getattr(np, name)(a.real, 1j).tolist()

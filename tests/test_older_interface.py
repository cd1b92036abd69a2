"""`typing`, `global_function` and `experimental`."""

import numpy as np
import pytest

import one_embedding as flow
import one_embedding.typing as tp
from one_embedding import experimental
from tests.support import floats, ids

ONES = np.ones((2, 3), np.float32)


def test_annotations_turn_arrays_into_tensors_and_back():
    @flow.global_function()
    def plain(x: tp.Numpy.Placeholder((2, 3))) -> tp.Numpy:
        return x.sum(1)

    @flow.global_function()
    def listed(x: tp.ListNumpy.Placeholder((5, 3)), y: tp.ListListNumpy.Placeholder((5, 3))) -> tp.ListListNumpy:
        return [x.sum(), flow.cat(y).sum()]

    @flow.global_function()
    def nested(x: tp.Numpy.Placeholder((1,), flow.int32)) -> tp.Callback[tp.Bundle[tp.ListNumpy]]:
        return {"both": (x, -x)}

    assert repr(plain(ONES)) == repr(np.float32([3, 3]))
    assert listed([ONES], [[ONES, ONES[:1]]]) == [[6, 9]]
    assert nested(np.int32([4]))(repr) == repr({"both": ([np.int32([4])], [np.int32([-4])])})
    for call, error in [
        (lambda: plain(ONES[:1]), ValueError),
        (lambda: plain(np.float64(ONES)), TypeError),
        (lambda: listed([ONES.repeat(3, 0)], [[ONES]]), ValueError),
        (lambda: listed(ONES, [[ONES]]), TypeError),
    ]:
        with pytest.raises(error, match=r"^x "):
            call()


def test_only_a_training_function_records_and_the_check_can_be_turned_off():
    weight = flow.ones(1, requires_grad=True)
    predict, train = (flow.global_function(kind)(lambda x: (x * weight).requires_grad) for kind in ("predict", "train"))
    with pytest.raises(TypeError, match="annotation"):
        predict(ONES)
    experimental.enable_typing_check(False)
    try:
        assert (predict(ONES), train(ONES)) == (False, True)
    finally:
        experimental.enable_typing_check()


def test_distinct_values_and_their_sums(device):
    keys = ids([7, 3, 7, 9])
    assert [x.tolist() for x in experimental.unique_with_counts(keys)] == [[7, 3, 9], [0, 1, 0, 2], [2, 1, 1], [3]]
    results = experimental.indexed_slices_reduce_sum(keys, floats([[1], [2], [4], [8]]))
    assert [x.tolist() for x in results] == [[7, 3, 9], [[5], [2], [8]], [3]]
    assert experimental.square_sum(floats([3, 4])).tolist() == [25]


def test_slices_and_pieces(device):
    x = floats(np.arange(9))
    pieces = experimental.dynamic_binary_split(x, 1, 3)
    assert list(map(len, pieces)) == [2, 4, 3]
    assert experimental.dynamic_binary_concat(pieces, x).equal(x)
    experimental.logical_slice_assign(x, floats([-1, -2]), [(1, 4, 2)])
    assert experimental.logical_slice(x, [(None, 4, None)]).tolist() == [0, -1, 2, -2]


def test_a_named_variable_is_read_and_written():
    weight = flow.ones(2, requires_grad=True)
    reference, value = experimental.ssp_variable_proxy(weight, name="weight")
    experimental.set_interface_blob_value("weight", np.float32([2, 3]))
    assert (weight.tolist(), value.tolist()) == ([2, 3], [1, 1])
    experimental.eager_assign_121(reference, flow.zeros(2))
    assert experimental.get_interface_blob_value("weight").tolist() == [0, 0]


PYTHON = """
import numpy as np
def forward(inputs): return np.exp(inputs[0])
def backward(saved): return saved[0] * saved[1]
"""
CUDA = """
using i64 = long long;
extern "C" __global__ void forward(const float* x, float* y, i64 n) {
  i64 i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] * 2;
}
extern "C" __global__ void backward(const float* y, const float* g, float* out, i64 n) {
  i64 i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = g[i] * 2;
}
"""


def test_a_python_kernel_is_differentiated(tmp_path, device):
    (tmp_path / "grow_py_kernel.py").write_text(PYTHON)
    (tmp_path / "grow_py_api.py").write_text("def thrice(x): return 3 * op(x)")
    module = experimental.custom_op_module("grow", tmp_path).py_api().py_kernel().build_load()
    x = floats([0, 1]).requires_grad_()
    y = module.api.thrice(x)
    y.sum().backward()
    assert y.tolist() == x.grad.tolist() == pytest.approx([3, 3 * np.e])


@pytest.mark.cuda
def test_a_cuda_kernel_is_differentiated(tmp_path, cuda):
    (tmp_path / "twice_gpu_kernel.cu").write_text(CUDA)
    x = floats(np.arange(300)).requires_grad_()
    y = experimental.CustomOpModule("twice", tmp_path).gpu_kernel().build_load()(x)
    y.backward(x.detach())
    assert y.tolist() == x.grad.tolist() == [*range(0, 600, 2)]


def test_what_needs_oneflows_headers_is_refused(tmp_path):
    (tmp_path / "op_gpu_kernel.cu").write_text('#include "oneflow/core/framework/framework.h"')
    module = experimental.CustomOpModule("op", tmp_path)
    for call in (module.cpp_def, module.cpp_kernel, module.gpu_kernel().build_load):
        with pytest.raises(NotImplementedError, match=r"C\+\+ headers"):
            call()

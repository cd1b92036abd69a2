"""A stand-in for the cuBLAS library: C functions with the prototypes of cublas_api.h, which see only addresses.

Matrices are read by columns. What cuBLAS's manual rules out gets its status, and what a GPU would let pass, such as
reading beyond an array, fails the test.
"""

import ctypes
import types
import weakref
from ctypes import c_double, c_float, c_int, c_longlong, c_size_t, c_void_p

import ml_dtypes
import numpy as np

from . import streams

INVALID_VALUE, NOT_SUPPORTED = 7, 15
R_32F, R_64F, R_16F, R_16BF = 0, 1, 2, 14
DTYPES = {R_32F: np.float32, R_64F: np.float64, R_16F: np.float16, R_16BF: ml_dtypes.bfloat16}
COMPUTE_32F, COMPUTE_64F, DISALLOW_REDUCED_PRECISION_REDUCTION = 68, 70, 16
# The type of the sums, of both factors, and of the result.
SUPPORTED = {
    (COMPUTE_64F, R_64F, R_64F),
    *((COMPUTE_32F, factors, result) for factors in (R_32F, R_16F, R_16BF) for result in (factors, R_32F)),
}
allocations = weakref.WeakValueDictionary()  # by each address that an array has given out
_handles = []


def _exported(*parameters):
    """Arguments go through a real C call. An exception cannot, so it is raised afterwards."""

    def export(function):
        def call(*arguments):
            errors = []

            def guarded(*values):
                try:
                    return function(*values) or 0
                except BaseException as error:
                    errors.append(error)
                    return -1

            assert len(arguments) == len(parameters)
            status = ctypes.CFUNCTYPE(c_int, *parameters)(guarded)(*arguments)
            if errors:
                raise errors[0]
            return status

        return call

    return export


@_exported(ctypes.POINTER(c_void_p))
def cublasCreate_v2(handle):
    assert streams.get_current_stream().captured is None, "Making a handle would end a capture."
    _handles.append(types.SimpleNamespace(stream=streams.NULL.ptr, workspace=None, mode=0))
    handle[0] = len(_handles)


@_exported(c_void_p, c_int)
def cublasSetMathMode(handle, mode):
    _handles[handle - 1].mode = mode


@_exported(c_void_p, c_void_p)
def cublasSetStream_v2(handle, stream):
    vars(_handles[handle - 1]).update(stream=stream, workspace=None)


@_exported(c_void_p, c_void_p, c_size_t)
def cublasSetWorkspace_v2(handle, address, size):
    assert allocations[address].owner().nbytes >= size
    _handles[handle - 1].workspace = address


def _matrices(address, code, rows, columns, leading, stride, count):
    """NumPy checks that they lie within their allocation."""
    owner, size = allocations[address].owner(), np.dtype(DTYPES[code]).itemsize
    assert owner.dtype in (DTYPES[code], np.uint8) and address % size == 0
    memory, strides = owner.ravel("K").view(np.uint8), (stride * size, size, leading * size)
    return np.ndarray((count, rows, columns), DTYPES[code], memory, address - owner.ctypes.data, strides)


def _gemm(handle, turns_a, turns_b, m, n, k, alpha, a, b, beta, c, count, compute, algorithm):
    """Each of `a`, `b` and `c` is an address, a type, a leading dimension and a stride."""
    shapes = (k, m) if turns_a else (m, k), (n, k) if turns_b else (k, n), (m, n)
    if {turns_a, turns_b} - {0, 1} or any(x[2] < max(rows, 1) for x, (rows, _) in zip((a, b, c), shapes, strict=True)):
        return INVALID_VALUE
    if a[1] != b[1] or (compute, a[1], c[1]) not in SUPPORTED or algorithm != -1:
        return NOT_SUPPORTED
    state, stream = _handles[handle - 1], streams.get_current_stream()
    assert state.stream == stream.ptr
    assert state.mode == DISALLOW_REDUCED_PRECISION_REDUCTION, "Partial sums could be rounded to 16 bits."
    assert stream.captured is None or state.workspace, "cuBLAS would allocate inside the graph."
    number = c_double if compute == COMPUTE_64F else c_float
    alpha, beta = (number.from_address(address).value for address in (alpha, beta))
    left, right, out = (_matrices(*x[:2], *shape, *x[2:], count) for x, shape in zip((a, b, c), shapes, strict=True))
    assert not np.may_share_memory(out, left) and not np.may_share_memory(out, right)

    @np.errstate(all="ignore")
    def multiply():
        first, second = left.mT if turns_a else left, right.mT if turns_b else right
        sums = alpha * (first.astype(number) @ second.astype(number))
        out[...] = sums + beta * out.astype(number) if beta else sums

    used = [allocations[address] for address in (a[0], b[0], c[0], state.workspace) if address]
    return streams.queue("gemm", multiply, used)


_SIZES, _MATRIX = [c_int] * 5, [c_void_p, c_int, c_int]
_BATCH = [*_MATRIX, c_longlong]


@_exported(c_void_p, *_SIZES, c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int)
def cublasGemmEx(*x):
    return _gemm(*x[:7], (*x[7:10], 0), (*x[10:13], 0), x[13], (*x[14:17], 0), 1, *x[17:])


@_exported(c_void_p, *_SIZES, c_void_p, *_BATCH, *_BATCH, c_void_p, *_BATCH, c_int, c_int, c_int)
def cublasGemmStridedBatchedEx(*x):
    return _gemm(*x[:7], x[7:11], x[11:15], x[15], x[16:20], *x[20:])

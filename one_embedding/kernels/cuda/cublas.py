"""cuBLAS's matrix product, called through its C interface.

CuPy's bindings refuse every call on a capturing stream, and cannot give cuBLAS a workspace. cuBLAS itself may be
captured: factors such as alpha are read from the host at once, and with a workspace of ours it allocates nothing.
"""

import ctypes
import functools
import threading
from ctypes import c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np

from .. import arrays, capture
from ..arrays import Array, cupy

# From library_types.h and cublas_api.h.
TYPE_CODES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
_COMPUTE_32F, _COMPUTE_64F, _DEFAULT_ALGORITHM, _NO_NARROW_SUMS, _ALLOCATION_FAILED = 68, 70, -1, 16, 3
_WORKSPACE_BYTES = 32 << 20  # what NVIDIA advises for Hopper. It bears on the choice of kernel, so it never varies
_lock = threading.Lock()  # the handle's stream and workspace are set for each call


class Matrices(NamedTuple):
    """One matrix or a batch, as cuBLAS sees it: by columns. Distances count elements."""

    array: Array
    is_transposed: bool
    between_columns: int
    between_matrices: int

    def arguments(self, is_batch: bool) -> list[Any]:
        own = [c_void_p(self.array.data.ptr), c_int(TYPE_CODES[self.array.dtype.name]), _int(self.between_columns)]
        return [*own, c_longlong(self.between_matrices)] if is_batch else own


def _int(size: int) -> c_int:
    if size >= 2**31:
        raise ValueError(f"cuBLAS takes dimensions below 2**31, but got {size:,}. Multiply the matrices in parts.")
    return c_int(size)


def _check(status: int) -> None:
    if status == _ALLOCATION_FAILED:
        raise MemoryError("The GPU has no room for cuBLAS. Use smaller batches, or keep the table in a cached store.")
    if status:
        raise RuntimeError(f"cuBLAS failed with status {status}. `one-embedding doctor` checks the installation.")


@functools.cache
def _handle(library: Any) -> c_void_p:
    """One for the process, and never destroyed, since that would wait for the device."""
    handle = c_void_p()
    _check(library.cublasCreate_v2(ctypes.byref(handle)))
    _check(library.cublasSetMathMode(handle, c_int(_NO_NARROW_SUMS)))
    return handle


@functools.lru_cache(maxsize=4)
def _workspace_of(xp: Any, stream: int) -> Array:
    return xp.empty(_WORKSPACE_BYTES, np.uint8)


def _workspace(stream: int) -> Array:
    if (recording := capture.state.recording) is None:
        return _workspace_of(cupy(), stream)
    return recording.kept("workspace", lambda: cupy().empty(_WORKSPACE_BYTES, np.uint8))


def gemm(m: int, n: int, k: int, a: Matrices, b: Matrices, c: Matrices, count: int) -> None:
    """On the current stream, set `count` matrices of `(m, n)` to products over `k` terms. No size may be zero."""
    library, stream, is_batch = arrays.cublas(), cupy().cuda.get_current_stream().ptr, count > 1
    number, sums = (c_double, _COMPUTE_64F) if c.array.dtype == np.float64 else (c_float, _COMPUTE_32F)
    alpha, beta, workspace = number(1), number(0), _workspace(stream)
    arguments = [
        c_int(a.is_transposed), c_int(b.is_transposed), _int(m), _int(n), _int(k),
        ctypes.byref(alpha), *a.arguments(is_batch), *b.arguments(is_batch), ctypes.byref(beta), *c.arguments(is_batch),
        *([_int(count)] if is_batch else []), c_int(sums), c_int(_DEFAULT_ALGORITHM),
    ]  # fmt: skip
    with _lock:
        handle = _handle(library)
        _check(library.cublasSetStream_v2(handle, c_void_p(stream)))  # first, since it forgets the workspace
        _check(library.cublasSetWorkspace_v2(handle, c_void_p(workspace.data.ptr), c_size_t(workspace.nbytes)))
        _check((library.cublasGemmStridedBatchedEx if is_batch else library.cublasGemmEx)(handle, *arguments))

"""The two array libraries behind one interface. This is the only module that imports CuPy.

A process uses one GPU, as each of OneFlow's ranks does: the first that it names, or else the one of its local rank.
"""

import ctypes
import functools
import importlib
import math
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from . import capture
from .threads import MULTIPLIES_PER_BYTE, is_in_task, run_products, serial_blas, split

Array: TypeAlias = Any  # a NumPy or CuPy array; CuPy is optional, so its type cannot be named
_HOST_TYPES = (np.ndarray, np.generic)
_MATRICES_TO_SHARE = 16
_JOINED_BY_COPIES = 8
_INSTALL = "pip install 'cupy-cuda13x[ctk]', or 'cupy-cuda12x[ctk]' if nvidia-smi shows CUDA 12"


class _Selection(threading.local):
    gpu: int | None = None  # CUDA keeps its current device for each thread


_selected = _Selection()
_gpu: int | None = None
preferred_gpu = 0  # taken modulo the number of GPUs
_faults: dict[object, tuple[Array, Callable[[int, int], Exception]]] = {}


@functools.cache
def _library() -> Any:
    try:
        module = importlib.import_module("cupy")
    except ImportError as error:
        problem = "CuPy is not installed" if error.name == "cupy" else f"CuPy does not load ({str(error).strip()})"
        raise _unavailable(f"{problem}. Install the build for your driver: {_INSTALL}") from error
    try:
        module.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        if "InsufficientDriver" not in str(error):
            raise _unavailable(f"{error}") from error
        if not (driver := module.cuda.runtime.driverGetVersion() // 1000):
            raise _unavailable(f"there is no NVIDIA driver. Install one, and then: {_INSTALL}") from error
        mend = f"Uninstall it, and: pip install 'cupy-cuda{driver}x[ctk]'" if driver >= 12 else "Upgrade the driver"
        raise _unavailable(f"this CuPy is for a newer CUDA than the driver's, {driver}. {mend}") from error
    return module


def _unavailable(cause: str) -> RuntimeError:
    on_cpu = 'Or use the device "cpu", which `one-embedding run --cpu` does for a whole script.'
    return RuntimeError(f"No CUDA device is available: {cause}. {on_cpu}")


def cupy(gpu: int | None = None) -> Any:
    """Return CuPy, set to this process's GPU, or raise if it cannot reach one."""
    global _gpu
    module = _library()
    if _gpu is None:
        if (gpu or 0) >= gpu_count():
            raise RuntimeError(f"There is no cuda:{gpu}: this machine has {gpu_count()} GPU(s).")
        _gpu = current_gpu() if gpu is None else gpu
    if gpu not in (None, _gpu):
        raise RuntimeError(f"This process uses cuda:{_gpu}, so it cannot use cuda:{gpu}. Run one for each GPU.")
    if _selected.gpu != _gpu:
        module.cuda.Device(_gpu).use()
        _selected.gpu = _gpu
    return module


def gpu_memory(gpu: int | None = None) -> tuple[int, int]:
    """Return the free and the total bytes of this process's GPU."""
    free, total = cupy(gpu).cuda.runtime.memGetInfo()
    return free, total


def current_gpu() -> int:
    return (preferred_gpu and preferred_gpu % max(gpu_count(), 1)) if _gpu is None else _gpu


def nccl() -> Any:
    major = cupy().cuda.runtime.runtimeGetVersion() // 1000
    library = importlib.import_module("cupy.cuda.nccl")
    if not library.available:
        raise RuntimeError(f"Ranks on several GPUs need NCCL. Install it: pip install nvidia-nccl-cu{major}")
    return library


@functools.cache
def cublas() -> Any:
    """Return the C library that CuPy would load."""
    finder = importlib.import_module("cuda.pathfinder")
    try:
        return ctypes.CDLL(finder.load_nvidia_dynamic_lib("cublas").abs_path)
    except finder.DynamicLibNotFoundError as error:
        raise RuntimeError(f"Matrix products on a GPU need cuBLAS. Install it: {_INSTALL}") from error


def gpu_count() -> int:
    try:
        return int(_library().cuda.runtime.getDeviceCount())
    except RuntimeError:
        return 0


def device_type(array: Array) -> str:
    return "cpu" if isinstance(array, _HOST_TYPES) else "cuda"


def library_of(device: str) -> Any:
    return np if device == "cpu" else cupy()


def namespace(array: Array) -> Any:
    """Return `numpy` or `cupy`, whichever owns `array`."""
    return np if isinstance(array, _HOST_TYPES) else cupy()


def special(array: Array) -> Any:
    """Return the special functions (erf and its kin) that accept `array`."""
    return importlib.import_module("scipy.special" if isinstance(array, _HOST_TYPES) else "cupyx.scipy.special")


def fetch(array: Array) -> np.ndarray:
    """Read an array on the host, in the midst of a change that must not be interrupted."""
    capture.refuse("reads a value on the host")
    return np.asarray(array) if isinstance(array, _HOST_TYPES) else array.get()


def to_host(array: Array) -> np.ndarray:
    """Read an array on the host. That waits for the device, so the faults that it has found are raised here."""
    capture.refuse("reads a value on the host")
    if not isinstance(array, _HOST_TYPES):
        raise_faults()
    return fetch(array)


def defer_fault(source: object, fault: Array, explain: Callable[[int, int], Exception]) -> None:
    """Keep a device's `(kind, value)` for the next wait. Kind zero is no fault, and a source's first one counts."""

    def keep() -> None:
        earlier, _ = _faults.get(source, (fault, None))
        _faults[source] = namespace(fault).where(earlier[0] != 0, earlier, fault), explain

    capture.on_every_replay(keep)


def raise_faults() -> None:
    while _faults:
        _, (fault, explain) = _faults.popitem()
        kind, value = fetch(fault).tolist()
        if kind:
            raise explain(kind, value)


def pinned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return host memory that a GPU can copy to and from while it computes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, cupy().cuda.alloc_pinned_memory(max(size, 1)))


def is_pinned(array: Array) -> bool:
    owner = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return type(owner).__name__ == "PinnedMemoryPointer"


def to_device(array: Array, device: str, index: int | None, non_blocking: bool = False) -> Array:
    """Other host memory is copied aside at once. Pinned memory is read in place, so that is waited for unless asked."""
    if (recording := capture.state.recording) is not None:
        if device == device_type(array):
            return array
        return recording.download(array, to_host) if device == "cpu" else recording.upload(array)
    if device == "cpu":
        return to_host(array)
    return cupy(index).asarray(array, blocking=is_pinned(array) and not non_blocking)


def concatenate(arrays: list[Array], axis: int) -> Array:
    """CuPy joins many arrays by sending a table of their addresses, which a CUDA graph would not send again."""
    xp = namespace(arrays[0])
    while capture.state.recording is not None and len(arrays) > _JOINED_BY_COPIES:
        arrays = [xp.concatenate(arrays[:_JOINED_BY_COPIES], axis), *arrays[_JOINED_BY_COPIES:]]
    return xp.concatenate(arrays, axis)


def _multiply_on_host(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Share a product among our threads. On BLAS's, its last bits would depend on what other callers are doing."""
    if a.shape[-1] == 1:  # NumPy would leave BLAS for a slow loop
        return np.multiply(a, b, order="C")
    if is_in_task():
        return a @ b
    batch = a.shape[:-2] if a.shape[:-2] == b.shape[:-2] else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])
    traffic = math.prod(shape) * a.shape[-1] // MULTIPLIES_PER_BYTE + a.nbytes + b.nbytes
    # Cut between whole matrices if there are enough, and otherwise across the longest dimension.
    axis = shape.index(max(batch if math.prod(batch) >= _MATRICES_TO_SHARE else shape))
    ranges = split(shape[axis], traffic // max(shape[axis], 1), tasks_per_thread=1)
    if len(ranges) == 1:
        with serial_blas():
            return a @ b
    if batch:
        a, b = np.broadcast_to(a, batch + a.shape[-2:]), np.broadcast_to(b, batch + b.shape[-2:])
    out = np.empty(shape, np.result_type(a, b))

    def multiply(start: int, stop: int) -> None:
        part = (slice(None),) * axis + (slice(start, stop),)
        left = a if axis == len(batch) + 1 else a[part]
        right = b if axis == len(batch) else b[part]
        np.matmul(left, right, out=out[part])

    run_products(multiply, ranges)
    return out


def multiply_matrices(a: Array, b: Array) -> Array:
    """Return `a @ b` for matrices or batches of them."""
    if isinstance(a, np.ndarray):
        return _multiply_on_host(a, b)
    from .cuda.products import product  # which is built on this module

    return product(a, b)


def multiply_rows(a: Array, b: Array) -> Array:
    """Return the dot products of real vectors along the last dimension."""
    if isinstance(a, np.ndarray) and a.shape[-1] > 1:
        with serial_blas():
            return np.vecdot(a, b)
    return (a * b).sum(-1)

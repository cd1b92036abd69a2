"""The two array libraries behind one interface. This is the only module that imports CuPy."""

import importlib
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a NumPy or CuPy array; CuPy is optional, so its type cannot be named
_HOST_TYPES = (np.ndarray, np.generic)


def cupy() -> Any:
    """Return CuPy, or raise if it cannot reach a GPU."""
    try:
        module = importlib.import_module("cupy")
        module.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(f'No CUDA device is available ({error}). Use the device "cpu".') from error
    return module


def gpu_count() -> int:
    try:
        return int(cupy().cuda.runtime.getDeviceCount())
    except RuntimeError:
        return 0


def device_type(array: Array) -> str:
    return "cpu" if isinstance(array, _HOST_TYPES) else "cuda"


def namespace(array: Array) -> Any:
    """Return `numpy` or `cupy`, whichever owns `array`."""
    return np if isinstance(array, _HOST_TYPES) else importlib.import_module("cupy")


def special(array: Array) -> Any:
    """Return the special functions (erf and its kin) that accept `array`."""
    return importlib.import_module("scipy.special" if isinstance(array, _HOST_TYPES) else "cupyx.scipy.special")


def to_host(array: Array) -> np.ndarray:
    """Read an array on the host. Every wait for a device goes through here."""
    return np.asarray(array) if isinstance(array, _HOST_TYPES) else array.get()


def to_device(array: Array, device: str, index: int = 0) -> Array:
    if device == "cpu":
        return to_host(array)
    module = cupy()
    with module.cuda.Device(index):
        return module.asarray(array)

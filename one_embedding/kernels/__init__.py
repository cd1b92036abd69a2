"""Compute kernels on arrays. Every back end offers the same calls, so callers never ask where they run.

A kernel writes into buffers that its caller owns. Lists of distinct keys are padded to the batch's size and come with
`count`, a one-element array, and optimizer settings are arrays too, so that no caller has to read a number back.
"""

import functools
import importlib
from typing import Any

from .arrays import Array, device_type


@functools.cache
def backend(device: str) -> Any:
    """Return the kernels of a device type, importing them (and their compiler) on first use."""
    return importlib.import_module(f"{__name__}.{device}")


def kernels_for(array: Array) -> Any:
    """Return the kernels of the device that holds `array`."""
    return backend(device_type(array))

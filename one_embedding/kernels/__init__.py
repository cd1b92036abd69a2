"""Compute kernels on arrays. Every back end offers the same calls, so callers never ask where they run.

A kernel writes into buffers that its caller owns. Lists of distinct keys are padded to the batch's size and come with
`count`, a one-element array, and optimizer settings are arrays too, so that no caller has to read a number back.
`protocols.py` lists the calls.
"""

from __future__ import annotations

import functools
import importlib
from typing import TYPE_CHECKING, Any, Literal, overload

from .arrays import Array, device_type

if TYPE_CHECKING:
    from . import cpu, cuda
    from .protocols import HostKernels, Kernels

    # These make mypy check each back end against its protocol.
    _cpu: HostKernels = cpu
    _cuda: Kernels = cuda


@overload
def backend(device: Literal["cpu"]) -> HostKernels: ...
@overload
def backend(device: str) -> Kernels: ...
@functools.cache
def backend(device: str) -> Any:
    """Return the kernels of a device type, importing them (and their compiler) on first use."""
    return importlib.import_module(f"{__name__}.{device}")


def kernels_for(array: Array) -> Kernels:
    """Return the kernels of the device that holds `array`."""
    return backend(device_type(array))

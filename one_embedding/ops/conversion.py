"""Copies, and changes of dtype and device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..core import devices, dtypes
from ..core.base import TensorBase
from ..core.recording import record
from ..kernels import arrays
from .boundary import op
from .common import cast_to, checked

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = ["cast", "clone", "is_floating_point", "numel"]  # fmt: skip


@op
def clone(input: Tensor) -> Tensor:
    """Return a contiguous copy that stays in the graph."""
    return record("clone", checked(input)._array.copy(order="C"), (input, lambda g: g))


@op
def contiguous(input: Tensor) -> Tensor:
    """Return the tensor itself if its elements lie in order, and otherwise a copy in which they do."""
    return input if input._array.flags.c_contiguous else clone(input)


@op
def cast(x: Tensor, dtype: dtypes.dtype, pin_memory: bool = False) -> Tensor:
    """Return the tensor in another dtype, and in pinned memory if asked."""
    return cast_to(x, dtype).pin_memory() if pin_memory else cast_to(x, dtype)


def destination(*args: Any, device: Any = None, dtype: Any = None) -> tuple[devices.device | None, dtypes.dtype | None]:
    """Read the arguments of `to`: a device, a dtype, both, or a tensor that has them."""
    for arg in args:
        if isinstance(arg, TensorBase):
            device, dtype = arg.device, arg.dtype
        elif isinstance(arg, dtypes.dtype):
            dtype = arg
        elif isinstance(arg, str | devices.device):
            device = arg
        elif isinstance(arg, int) and not isinstance(arg, bool):
            device = devices.device("cuda", arg)
        elif arg is not None:
            raise TypeError(f"to: expected a device, a dtype or a tensor, but got {arg!r}.")
    return None if device is None else devices.device(device), dtype


@op
def to(
    input: Tensor,
    *args: Any,
    device: Any = None,
    dtype: Any = None,
    other: Tensor | None = None,
    copy: bool = False,
    non_blocking: bool = False,
) -> Tensor:
    """Return the tensor on another device or in another dtype: itself if nothing changes, unless `copy`.

    With `non_blocking`, a pinned tensor is read in the background, and must not change until the next wait.
    """
    if len(args) == 1 and args[0] is TensorBase._concrete:  # how a Graph's code asks for the tensor behind a proxy
        return input
    if args and isinstance(args[-1], bool):
        *places, copy = args
        args = tuple(places)
    device, dtype = destination(*args, other, device=device, dtype=dtype)
    result = input if dtype is None else cast_to(input, dtype)
    origin = input.device
    if device is not None and device != origin and "cuda" in (device.type, origin.type):
        result = record("to", devices.move(result._array, device, non_blocking), (result, lambda g: to(g, origin)))
    return clone(result) if copy and result is input else result


@op
def pin_memory(input: Tensor) -> Tensor:
    """Return a CPU tensor in memory that a GPU can read while it computes."""
    if checked(input).device.type != "cpu":
        raise RuntimeError(f"Only a CPU tensor can be pinned, but this one is on {input.device}.")
    if arrays.is_pinned(input._array):
        return input
    array = arrays.pinned_empty(input._array.shape, input._array.dtype)
    array[...] = input._array
    return record("pin_memory", array, (input, lambda g: g))


def numel(input: Tensor) -> int:
    """Return the number of elements."""
    return checked(input).shape.numel()


@op
def is_floating_point(input: Tensor) -> bool:
    """Say whether the dtype is a real floating-point one."""
    return input.dtype.is_floating_point

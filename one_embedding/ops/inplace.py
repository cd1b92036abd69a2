"""Writes to existing tensors, and what they do to the graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import devices, dtypes
from ..core.base import TensorBase, wrap
from ..core.grad_mode import GradMode, is_grad_enabled
from ..core.graph import Storage
from ..core.recording import needs_grad
from ..core.undoing import announce_write
from .boundary import DTypeError, ShapeError, op
from .common import NUMBERS, Ints, Value, cast_to, checked, counting, shape_of, xp_of
from .conversion import clone, to
from .indexing import assign, parse_index, replaced
from .strides import memory_of

if TYPE_CHECKING:
    from .._tensor import Tensor


def is_part_of_trained_leaf(x: Tensor) -> bool:
    view = checked(x)._view
    owner = x if view is None else view.base
    return needs_grad(owner) and owner.is_leaf


def _check_writable(target: Tensor) -> None:
    if is_part_of_trained_leaf(target):
        raise RuntimeError(
            "A leaf tensor that requires grad, or a view of one, cannot be changed in place. "
            "Do it under no_grad(), or use the out-of-place form."
        )
    array = target._array
    repeats = array.size and any(
        stride == 0 and size > 1 for stride, size in zip(array.strides, array.shape, strict=True)
    )
    if repeats or (isinstance(array, np.ndarray) and not array.flags.writeable):
        raise RuntimeError("This tensor is expanded or read-only, so it cannot be changed in place. clone() it first.")


def _become(target: Tensor, result: Tensor) -> Tensor:
    """Give `target` the values and the history of `result`, which has its shape and dtype."""
    owner, history, view = target, result, target._view
    if view is not None and (needs_grad(result) or needs_grad(view.base)):
        owner = view.base
        if owner.dtype is not target.dtype:
            raise RuntimeError("A part of a complex tensor that requires grad cannot be changed in place.")
        places = view.replay(wrap(counting(owner.numel(), owner).reshape(owner.shape)))._array
        history = replaced(owner.reshape(-1), (Ellipsis,), (places,), result).reshape(owner.shape)
    announce_write(target)
    target._array[...] = result._array
    target._storage.version += 1
    if needs_grad(history):
        owner._set_node(history._node)
    return target


@functools.cache
def in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Turn an operator into the method that stores its result in its first argument."""

    def method(target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        _check_writable(target)
        arguments = [target, *args]
        if any(map(needs_grad, [*arguments, *kwargs.values()])):  # backward may need the old values
            arguments = [
                clone(checked(value)) if isinstance(value, TensorBase) and value._storage is target._storage else value
                for value in arguments
            ]
        result = function(*arguments, **kwargs)
        if result.shape != target.shape:
            raise ShapeError(f"a result of shape {tuple(result.shape)} does not fit {tuple(target.shape)}.")
        if not dtypes.can_cast(result.dtype, target.dtype):
            raise DTypeError(f"a {result.dtype} result cannot be stored in a {target.dtype} tensor.")
        return _become(target, cast_to(result, target.dtype))

    method.__module__ = function.__module__  # which tells how it works on global tensors
    named: Any = op(method)
    named.__name__ = named.__qualname__ = f"{function.__name__}_"
    named.__doc__, named.__wrapped__ = f"`{function.__name__}`, in place.", function
    return named


def maybe_inplace(function: Callable[..., Tensor], wanted: bool) -> Callable[..., Tensor]:
    return in_place(function) if wanted else function


@op
def setitem(target: Tensor, index: Any, value: Any) -> None:
    """Write a number, an array or a tensor at an index, with broadcasting."""
    _check_writable(target)
    basic, picks = parse_index(target, index)
    if isinstance(value, TensorBase):
        value = to(checked(value), target)
    elif not isinstance(value, NUMBERS):
        value = wrap(devices.move(np.asarray(value, target._array.dtype), target.device))
    if needs_grad(target) or needs_grad(value):
        _become(target, replaced(target, basic, picks, value))
    else:
        announce_write(target)
        assign(target._array, basic, picks, value._array if isinstance(value, TensorBase) else value)
        target._storage.version += 1


@op
def copy_(input: Tensor, other: Tensor | np.ndarray) -> Tensor:
    """Take another tensor's or array's values, from any device and dtype. A leaf, such as a weight, stays one."""
    with GradMode(is_grad_enabled() and not (input.is_leaf and input.requires_grad)):
        setitem(input, Ellipsis, other)
    return input


@op
def fill_(input: Tensor, value: Value) -> Tensor:
    """Set every element to one value."""
    setitem(input, Ellipsis, value)
    return input


@op
def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(input, 0)


@op
def resize_(input: Tensor, *sizes: Any, size: Ints | None = None) -> Tensor:
    """Take another shape over the same memory. If that is too small, move to a copy that is padded with zeros."""
    shape = shape_of(sizes, size)
    if shape == input.shape:
        return input
    if input.requires_grad or min(shape, default=0) < 0:
        raise RuntimeError(
            f"cannot resize to {shape}: sizes must not be negative, and the tensor must not require grad."
        )
    count, memory = math.prod(shape), memory_of(input).reshape(-1)[input.storage_offset() :]
    if count > len(memory):
        memory = xp_of(input).concatenate([memory, xp_of(input).zeros(count - len(memory), memory.dtype)])
        input._storage = Storage(memory)
    input._array, input._view = memory[:count].reshape(shape), None
    return input


@op
def resize_as_(input: Tensor, other: Tensor) -> Tensor:
    """`resize_` to another tensor's shape."""
    return resize_(input, other.shape)


def store_in(out: Tensor | None, result: Tensor) -> Tensor:
    """Return the result, in `out` if there is one."""
    if out is None:
        return result
    if not dtypes.can_cast(result.dtype, checked(out).dtype):
        raise DTypeError(f"a {result.dtype} result cannot be stored in a {out.dtype} tensor.")
    return copy_(resize_(out, result.shape), result)

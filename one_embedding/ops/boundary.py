"""What happens when a program, rather than another operator, calls an operator."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ..core.base import TensorBase, tensors_in
from ..core.grad_mode import F
from ..core.placements import derived_sbp
from ..kernels import capture


class ShapeError(RuntimeError, ValueError):
    """Shapes or arguments do not fit an operator. OneFlow raises the first of these, and NumPy the second."""


class DTypeError(RuntimeError, TypeError):
    """An operator does not take a dtype. OneFlow raises the first of these, and NumPy the second."""


class IndexOutOfRange(IndexError, RuntimeError):
    """PyTorch raises the first of these for some operators, and the second for others."""


class _Nesting(threading.local):
    inside = False


_nesting = _Nesting()
_SAYS: dict[type[Exception], type[Exception]] = {ValueError: ShapeError, TypeError: DTypeError}


def op(function: F) -> F:
    """Give an operator checked tensor arguments, IEEE results with no warnings, named errors and global results."""
    code, hints = function.__code__, function.__annotations__
    tensors = [pair for pair in enumerate(code.co_varnames[: code.co_argcount]) if hints.get(pair[1]) == "Tensor"]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _nesting.inside:
            return function(*args, **kwargs)
        for position, name in tensors:
            if (position < len(args) or name in kwargs) and not isinstance(
                value := args[position] if position < len(args) else kwargs[name], TensorBase
            ):
                found = type(value).__name__
                raise TypeError(f"{call.__name__}: {name} must be a tensor, but got {found}. Convert it with tensor().")
        if capture.state.recording is not None:
            for tensor in tensors_in((args, kwargs)):
                capture.state.recording.borrow(tensor._storage.array)
        _nesting.inside = True
        try:
            with np.errstate(all="ignore"):
                result = function(*args, **kwargs)
        except (ValueError, IndexError, TypeError, RuntimeError) as error:
            raise _named(call.__name__, error).with_traceback(error.__traceback__) from error.__cause__
        finally:
            _nesting.inside = False
        return inherit_sbp(result, (*args, *kwargs.values()))

    return cast(F, call)


def _named(name: str, error: Exception) -> Exception:
    kinds = (
        IndexOutOfRange,
        IndexError,
        NotImplementedError,
        ShapeError,
        DTypeError,
        ValueError,
        TypeError,
        RuntimeError,
    )
    kind = next(kind for kind in kinds if isinstance(error, kind))
    if kind is RuntimeError and type(error) is not RuntimeError:
        return error  # the device's own
    return _SAYS.get(kind, kind)(f"{name}: {str(error).removeprefix(f'{name}: ')}")


def inherit_sbp(result: Any, arguments: Sequence[Any]) -> Any:
    """Make the tensors in `result` global if an argument is."""
    source: Any = None
    for argument in arguments:
        listed = type(argument) in (list, tuple) and argument and isinstance(argument[0], TensorBase)
        for value in argument if listed else (argument,):
            if getattr(value, "_sbp", None) and (source is None or source._sbp[0]._dim is None):
                source = value
    if source is not None:
        for tensor in tensors_in(result):
            if tensor._sbp is None and not any(tensor is argument for argument in arguments):
                tensor._sbp = derived_sbp(source._sbp, source.shape, tensor.shape)
    return result

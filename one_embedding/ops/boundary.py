"""What happens when a program, rather than another operator, calls an operator."""

from __future__ import annotations

import functools
from typing import Any, cast

import numpy as np

from ..core import placements
from ..core.base import TensorBase, tensors_in
from ..core.grad_mode import F
from ..core.locality import state
from ..kernels import capture
from .ranks.dispatch import across_ranks


class ShapeError(RuntimeError, ValueError):
    """Shapes or arguments do not fit an operator. OneFlow raises the first of these, and NumPy the second."""


class DTypeError(RuntimeError, TypeError):
    """An operator does not take a dtype. OneFlow raises the first of these, and NumPy the second."""


class IndexOutOfRange(IndexError, RuntimeError):
    """PyTorch raises the first of these for some operators, and the second for others."""


_SAYS: dict[type[Exception], type[Exception]] = {ValueError: ShapeError, TypeError: DTypeError}


def op(function: F) -> F:
    """Give an operator checked tensor arguments, IEEE results with no warnings, named errors and global results."""
    code, hints = function.__code__, function.__annotations__
    tensors = [pair for pair in enumerate(code.co_varnames[: code.co_argcount]) if hints.get(pair[1]) == "Tensor"]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if state.inside:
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
        run = function if state.watcher is None else state.watcher.around(call.__name__, function)
        try:
            with np.errstate(all="ignore"):
                if placements.in_use:
                    return across_ranks(call.__name__, run, args, kwargs)
                state.inside = True
                return run(*args, **kwargs)
        except (ValueError, IndexError, TypeError, RuntimeError) as error:
            raise _named(call.__name__, error).with_traceback(error.__traceback__) from error.__cause__
        finally:
            state.inside = False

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
        return error  # a CUDA error, which keeps its class
    return _SAYS.get(kind, kind)(f"{name}: {str(error).removeprefix(f'{name}: ')}")

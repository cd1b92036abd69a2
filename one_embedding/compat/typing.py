"""OneFlow's older interface: functions whose annotations say which NumPy arrays they take and give."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, get_args, get_origin

import numpy as np

from .._tensor import Tensor
from ..core import dtypes
from ..core.base import map_tensors
from ..core.grad_mode import GradMode
from ..ops.boundary import ShapeError
from ..ops.common import axis_of, listed, one_of
from ..ops.creation import tensor
from ..transport.world import WORLD

__all__ = ["Bundle", "Callback", "ListListNumpy", "ListNumpy", "Numpy", "global_function"]

T = TypeVar("T")
checks_annotations = True


class Numpy:
    """As a return annotation, an array. For an argument, see `Placeholder`."""

    _depth = 0

    @classmethod
    def Placeholder(
        cls, shape: Sequence[int], dtype: dtypes.dtype = dtypes.float32, batch_axis: int | None = 0
    ) -> type:
        """Annotate an argument: an array of exactly this shape, or lists of arrays that are no larger.

        `batch_axis` is the dimension along which ranks share it.
        """
        if batch_axis is not None:
            axis_of(batch_axis, len(shape))
        return type(cls.__name__, (cls,), {"shape": listed(shape), "dtype": dtype, "batch_axis": batch_axis})


class ListNumpy(Numpy):
    """A list of arrays, one for each rank. The function's body sees this rank's as a tensor."""

    _depth = 1


class ListListNumpy(Numpy):
    """A list of arrays for each rank. The function's body sees this rank's as a list of tensors."""

    _depth = 2


class Bundle(Generic[T]):
    """As a return annotation, any nesting of lists, tuples and dicts of `T`."""


class Callback(Generic[T]):
    """As a return annotation, a function that takes a callback and hands it the `T`."""


def _is_arrays(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Numpy)


def _tensor_for(name: str, array: Any, kind: Any) -> Tensor:
    if not isinstance(array, np.ndarray) or array.dtype != kind.dtype._numpy:
        raise TypeError(
            f"{name} must be a NumPy array of {kind.dtype}, but got {getattr(array, 'dtype', type(array))}."
        )
    smaller = kind._depth and array.ndim == len(kind.shape) and np.less_equal(array.shape, kind.shape).all()
    if array.shape != kind.shape and not smaller:
        raise ShapeError(f"{name} has the shape {array.shape}, which does not fit {kind.shape}.")
    return tensor(array)


def _argument(name: str, value: Any, annotation: Any) -> Any:
    if get_origin(annotation) is tuple:
        return tuple(_argument(name, *pair) for pair in zip(value, get_args(annotation), strict=True))
    if not (_is_arrays(annotation) and hasattr(annotation, "shape")):
        if checks_annotations:
            raise TypeError(f"The argument {name} needs an annotation such as Numpy.Placeholder(shape).")
        return tensor(value) if isinstance(value, np.ndarray) else value
    if annotation._depth:
        if not isinstance(value, list | tuple) or len(value) != WORLD.size:
            raise TypeError(f"{name} must be a list with one entry for each of {WORLD.size} rank(s).")
        value = value[WORLD.rank]
    if annotation._depth == 2:
        return [_tensor_for(name, array, annotation) for array in value]
    return _tensor_for(name, value, annotation)


def _result(value: Any, annotation: Any) -> Any:
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Callback:
        converted = _result(value, inner[0])
        return lambda callback: callback(converted)
    if origin is Bundle:
        return map_tensors(lambda x: _result(x, inner[0]), value)
    if origin is dict and isinstance(value, dict):
        return {key: _result(item, inner[1]) for key, item in value.items()}
    if origin in (list, tuple) and isinstance(value, list | tuple):
        kinds = inner * len(value) if origin is list else inner
        return origin(_result(*pair) for pair in zip(value, kinds, strict=True))
    arrays = map_tensors(lambda x: x.numpy().copy(), value)
    if _is_arrays(annotation) and isinstance(value, list | tuple if annotation._depth == 2 else Tensor):
        return [arrays] if annotation._depth else arrays
    if checks_annotations and not (value is None and annotation in (None, inspect.Signature.empty)):
        raise TypeError(
            f"The function returned a {type(value).__name__}, which its annotation {annotation} does not describe."
        )
    return arrays


def global_function(
    type: str = "predict", function_config: None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function of tensors take and give NumPy arrays. Only under "train" does it record gradients."""
    trains = one_of("global_function: type", type, "predict", "train") == "train"
    if function_config is not None:
        raise NotImplementedError("global_function takes no function_config. For such settings, use nn.Graph.")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(function, eval_str=True)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            for name, value in bound.arguments.items():
                bound.arguments[name] = _argument(name, value, signature.parameters[name].annotation)
            with GradMode(trains):
                return _result(function(*bound.args, **bound.kwargs), signature.return_annotation)

        return call

    return decorate

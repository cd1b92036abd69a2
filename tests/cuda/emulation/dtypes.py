"""Where CuPy's dtypes differ from NumPy's. The installed CuPy's own tables choose each loop, which takes no GPU."""

import functools

import cupy
import cupyx.scipy.special
import numpy as np
from cupy._sorting.search import _where_ufunc

BINARY_OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "true_divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "power", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
    "lshift": "left_shift", "rshift": "right_shift",
}  # fmt: skip
UFUNC_NAMES = {
    **{f"__{side}{name}__": ufunc for name, ufunc in BINARY_OPERATORS.items() for side in ("", "r", "i")},
    "__neg__": "negative", "__abs__": "absolute", "__invert__": "invert", "__eq__": "equal", "__ne__": "not_equal",
    "__lt__": "less", "__le__": "less_equal", "__gt__": "greater", "__ge__": "greater_equal",
}  # fmt: skip
WEAK = (int, float, complex)


@functools.cache
def _ufunc_named(name):
    for module in (cupy, cupyx.scipy.special):
        if isinstance(found := vars(module).get(UFUNC_NAMES.get(name, name)), cupy.ufunc):
            return found
    return None


def _as_ufunc(name, args):
    """Return the ufunc that CuPy runs for a call, if any, and its inputs."""
    if name == "where" and len(args) == 3:
        return _where_ufunc, (True, *args[1:])
    if name in ("tril", "triu"):
        return _where_ufunc, (True, args[0], args[0])
    ufunc = _ufunc_named(name)
    return ufunc, ufunc and args[: ufunc.nin]


def _weak_types(types, given):
    """As in NumPy, a Python number gives way to an array unless it is of a higher kind."""
    ranks = [{"b": 0, "i": 1, "u": 1}.get(dtype.kind, 2) for dtype in types]
    of_numbers = [rank for rank, kind in zip(ranks, given, strict=True) if kind in WEAK]
    of_arrays = [rank for rank, kind in zip(ranks, given, strict=True) if kind not in WEAK]
    if not of_numbers or not of_arrays or max(of_numbers) > max(of_arrays):
        return None
    return tuple(kind if kind in WEAK else False for kind in given)


@functools.cache
def _result_type(ufunc, types, given):
    loop = ufunc._ops._guess_routine_from_in_types(types, _weak_types(types, given))
    if loop is None:
        raise TypeError(f"Wrong type ({types}) of arguments for {ufunc.name}")
    return np.dtype(loop.out_types[0])


def as_cupy_would(function, args, kwargs):
    """Call a NumPy function, but raise if CuPy has no loop for the dtypes, and return the dtype that its loop gives."""
    ufunc, inputs = _as_ufunc(function.__name__, args)
    if ufunc is None or "dtype" in kwargs or not all(isinstance(x, (np.ndarray, np.generic, *WEAK)) for x in inputs):
        return function(*args, **kwargs)
    types = tuple(x.dtype if hasattr(x, "dtype") else np.dtype(type(x)) for x in inputs)
    dtype = _result_type(ufunc, types, tuple(map(type, inputs)))
    result = function(*args, **kwargs)
    is_written_in_place = any(result is given for given in (*args, *kwargs.values()))
    if is_written_in_place or not isinstance(result, np.ndarray | np.generic):
        return result
    return result.astype(dtype, copy=False)

"""A strict stand-in for CuPy, on NumPy.

Its arrays refuse to mix with NumPy's, and it offers only names and arguments that the installed CuPy has. It counts the
calls that would wait for a GPU and those that it would queue, fills fresh memory with garbage, and like CuPy never
returns a scalar.

CuPy's pool hands a freed block at once to the next array of the stream that allocated it. So freeing an array that
another stream may still be working on fails the test, unless its own stream waits for that work. So does freeing pinned
memory that a copy has yet to reach.
"""

import contextlib
import ctypes
import functools
import inspect
import os
import sys
import threading
import traceback
import types
import weakref
from unittest import mock

import cupy as real
import cupyx.scipy.special as real_special
import numpy as np
import scipy.special

from one_embedding.kernels import arrays

from . import cublas, dtypes, kernels, nccl, streams

WAITING_FUNCTIONS = {"flatnonzero", "nonzero", "unique", "isin", "bincount", "argwhere", "compress", "repeat"}
LIBRARY_CALLS = {"matmul", "__matmul__", "dot", "einsum", "tensordot"}
WRITERS = {"__setitem__", "fill", "at", "copyto"}
FROM_NOTHING = {"zeros", "ones", "full", "empty", "arange", "linspace", "eye"}
memory = types.SimpleNamespace(used=0, limit=float("inf"))
# CuPy's scan takes three kernels on a long array. Any other call counts as one.
LAUNCHES = {"_garbage": 0, "may_share_memory": 0, "cumsum": 3}
_allocations, _freed_early = {}, []


def _note_early_free():
    _freed_early.append("".join(traceback.format_stack(limit=9)))


class _PrivatePool(threading.local):
    is_in_use = False


_private_pool, _default_allocator = _PrivatePool(), object()


@contextlib.contextmanager
def using_allocator(allocator):
    """A recording has a pool of its own, from which nothing else is ever allocated."""
    before, _private_pool.is_in_use = _private_pool.is_in_use, allocator is not _default_allocator
    try:
        yield
    finally:
        _private_pool.is_in_use = before


class _Hold:
    """Arrays of the program's share one for each allocation. The stand-in's own references to memory have none."""


class Allocation:
    def __init__(self, owner):
        if memory.used + owner.nbytes > memory.limit:
            raise real.cuda.memory.OutOfMemoryError(owner.nbytes, memory.used)
        memory.used += owner.nbytes
        self.last_use, self._pool = (streams.NULL, 0), streams.get_current_stream()
        self._is_reused = not _private_pool.is_in_use
        self.owner, self._hold = weakref.ref(owner), lambda: None
        weakref.finalize(owner, self._free, id(owner), owner.nbytes)

    def hold(self):
        hold = self._hold() or _Hold()
        self._hold = weakref.ref(hold)
        return hold

    def is_held(self):
        return not self._is_reused or self._hold() is not None

    def _free(self, key, size):
        memory.used -= size
        del _allocations[key]
        if size and self._is_reused and streams.may_overtake(self._pool, *self.last_use):
            _note_early_free()


def _allocation_of(array):
    while hasattr(array.base, "__array_interface__"):  # `as_strided` puts an object of its own in between
        array = array.base
    if id(array) not in _allocations:
        _allocations[id(array)] = Allocation(array)
    return _allocations[id(array)]


def _wait():
    streams.get_current_stream().synchronize()


def _copy_later(source, out):
    """Like CuPy, this does not keep the pinned memory alive."""
    assert (out.shape, out.dtype, out.flags.c_contiguous) == (source.shape, source.dtype, True)
    out.reshape(-1).view(np.uint8)[...] = 0x55
    owner, address = out, out.ctypes.data
    while not isinstance(owner, PinnedMemoryPointer):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj

    def land():
        if _still_allocated := watch.detach():
            ctypes.memmove(address, source.ctypes.data, source.nbytes)

    watch = weakref.finalize(owner, _note_early_free)
    watch.atexit = False
    streams.when_done(land)


def _unwrap(value, seen, host_allowed=False):
    if isinstance(value, ndarray):
        seen.append(_allocation_of(value._data))
        return value._data
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple) and not (value and all(type(item) is int for item in value)):
        return (list if isinstance(value, list) else tuple)(_unwrap(item, seen, host_allowed) for item in value)
    return value


def _wrap(value, seen):
    if isinstance(value, np.ndarray | np.generic):
        array = object.__new__(ndarray)
        array._data = np.asarray(value)
        seen.append(_allocation_of(array._data))
        array._hold = seen[-1].hold()
        return array
    return (
        (list if type(value) is list else tuple)(_wrap(item, seen) for item in value)
        if isinstance(value, list | tuple)
        else value
    )


def _with_zero_indices(value):
    if isinstance(value, tuple):
        return tuple(map(_with_zero_indices, value))
    return np.zeros_like(value) if isinstance(value, np.ndarray) and value.dtype.kind == "i" else value


def _captured(steps, function, args, kwargs):
    """Keep a call for the graph's launches. Until then nothing is written, and its result is garbage."""
    name = function.__name__
    if name in LIBRARY_CALLS or (hasattr(np.linalg, name) and function is getattr(np.linalg, name)):
        raise NotImplementedError("calling cuBLAS API during stream capture is currently unsupported")
    assert name not in ("concatenate", "stack") or len(args[0]) <= 8, "CuPy would copy their addresses from the host."
    call = np.errstate(all="ignore")(functools.partial(function, *args, **kwargs))
    if name in WRITERS or "out" in kwargs or (name.startswith("__i") and name != "__invert__"):
        steps.append(call)
        return None if name in WRITERS else kwargs.get("out", args[0])
    harmless = [*args[:1], *_with_zero_indices(args[1:])]
    result = np.errstate(all="ignore")(function)(*(args if name == "may_share_memory" else harmless), **kwargs)
    if name in ("_garbage", "may_share_memory") or any(
        isinstance(arg, np.ndarray) and np.may_share_memory(arg, result) for arg in args
    ):
        return result
    result = _garbage(np.shape(result), result.dtype)
    steps.append(lambda: np.copyto(result, call()))
    return result


def _run(function, *args, host_allowed=False, **kwargs):
    seen = []
    inputs = _unwrap(args, seen, host_allowed), {name: _unwrap(value, seen) for name, value in kwargs.items()}
    before = len(seen)
    if (captured := streams.get_current_stream().captured) is not None:
        assert not host_allowed, "A capturing stream takes no copy from the host."
        steps, result = len(captured), _wrap(_captured(captured, function, *inputs), seen)
        captured.allocations += seen if len(captured) > steps else []
        return result
    with np.errstate(all="ignore"):
        result = _wrap(dtypes.as_cupy_would(function, *inputs), seen)
    is_view = isinstance(result, ndarray) and seen[-1] in seen[:before] and "out" not in kwargs
    if not is_view or function.__name__.startswith("__i"):
        streams.use(seen)
        streams.count(function.__name__, LAUNCHES.get(function.__name__, 1))
    return result


@functools.cache
def _signature(function):
    with contextlib.suppress(ValueError, TypeError):
        return inspect.signature(function)
    documented = (function.__doc__ or "").split("\n")[0].partition("(")[2].rpartition(")")[0]
    with contextlib.suppress(SyntaxError, NameError):
        return inspect.signature(eval(f"lambda {documented}: None")) if documented else None


def _accepts(function, *args, **kwargs):
    if not isinstance(function, real.ufunc) and (signature := _signature(function)):
        signature.bind(*args, **kwargs)


def _has_mask(index):
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(part, ndarray) and part.dtype == bool for part in parts)


class ndarray:
    __array_ufunc__ = None
    __hash__ = None
    device = types.SimpleNamespace(id=0)

    def __getattr__(self, name):
        declared = getattr(real.ndarray, name)
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides"):
            return getattr(self._data, name)
        if name == "flags":
            return types.SimpleNamespace(c_contiguous=self._data.flags.c_contiguous)
        if name == "data":
            cublas.allocations[self._data.ctypes.data] = _allocation_of(self._data)
            return types.SimpleNamespace(ptr=self._data.ctypes.data)
        if name in ("real", "imag"):
            return _run(getattr(np, name), self)
        if name == "T":
            return self.transpose()
        if name.startswith("__"):
            raise AttributeError(name)

        def method(*args, **kwargs):
            _accepts(declared, self, *args, **kwargs)
            if name in ("item", "tolist", "tobytes"):
                return getattr(self.get(), name)(*args)
            stable = {"kind": "stable"} if name == "argsort" else {}
            return _run(getattr(np.ndarray, name), self, *args, **kwargs, **stable)

        return method

    def get(self, out=None, blocking=True):
        copy = _run(np.ndarray.copy, self)._data.copy()
        if blocking:
            _wait()
            return copy if out is None else np.copyto(out, copy, "no") or out
        assert arrays.is_pinned(out), "A copy to pageable memory waits."
        _copy_later(copy, out)
        return out

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __len__(self):
        return len(self._data)

    def __getitem__(self, index):
        if _has_mask(index):
            _wait()
        # NumPy copies where CuPy views one element.
        parts = index if isinstance(index, tuple) else (index,)
        whole = parts if any(part is Ellipsis for part in parts) else (*parts, Ellipsis)
        return _run(np.ndarray.__getitem__, self, whole)

    def __iter__(self):
        return (self[position] for position in range(len(self)))

    def __setitem__(self, index, value):
        if _has_mask(index) and isinstance(value, ndarray):
            _wait()
        _run(np.ndarray.__setitem__, self, index, value)

    def __deepcopy__(self, memo):
        return self.copy()

    def __dlpack__(self, **options):
        return self._data

    def __dlpack_device__(self):
        return 2, 0


def _add_operators():
    def forward(name):
        def operator(self, *other):
            result = _run(getattr(np.ndarray, name), self, *other)
            return self if name.startswith("__i") and other else result

        return operator

    both_sides = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
    names = [f"{side}{name}" for name in both_sides for side in ("", "r", "i")]
    for name in [*names, "matmul", "neg", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"]:
        setattr(ndarray, f"__{name}__", forward(f"__{name}__"))
    for kind in (bool, int, float):
        setattr(ndarray, f"__{kind.__name__}__", lambda self, kind=kind: kind(self.item()))


_add_operators()


class Function:
    def __init__(self, name, function, declared):
        self._name, self._function, self._declared = name, function, declared

    def __call__(self, *args, **kwargs):
        _accepts(self._declared, *args, **kwargs)
        seen = []
        _unwrap(args, seen)
        if not seen and self._name not in FROM_NOTHING and not isinstance(self._declared, real.ufunc):
            raise TypeError(f"cupy.{self._name} needs a CuPy array.")
        if self._name in WAITING_FUNCTIONS:
            _wait()
        result = _run(self._function, *args, **kwargs)
        return bool(result._data) if self._name == "may_share_memory" and isinstance(result, ndarray) else result

    def at(self, array, index, values):
        assert array.dtype.name in ("int32", "uint32", "uint64", "float16", "float32", "float64")
        _run(self._function.at, array, index, values)


def _garbage(shape, dtype=float):
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[...] = 0x7F if array.dtype.kind in "iu" else 1 if array.dtype == bool else 0xFF
    return array


def asarray(a, dtype=None, order=None, *, blocking=False):
    if isinstance(a, ndarray):
        same = np.asarray(a._data, dtype, order) is a._data
        return a if same else _run(np.array, a, dtype, order=order or "K")
    if blocking:
        _wait()
    return _run(np.array, a, dtype, order=order or "K", host_allowed=True)


def from_dlpack(array):
    return _wrap(array.__dlpack__(), [])


class PinnedMemoryPointer(bytearray):
    pass


class RawModule:
    def __init__(self, code, options):
        self._module = kernels.Module(code, options)

    def get_function(self, name):
        def launch(grid, block, args):
            seen = []
            values = _unwrap(list(args), seen)
            streams.queue(name, functools.partial(self._module.launch, name, *grid, *block, values), seen)

        return launch


class Device:
    def __init__(self, number=0):
        assert number == 0
        self.pci_bus_id = os.environ.get("STAND_IN_BUS", str(os.getpid()))  # by default, each rank has its own GPU

    def use(self):
        pass

    def synchronize(self):
        streams.NULL.synchronize()


def _namespace(declared, **members):
    assert all(hasattr(declared, name) for name in members)
    return types.SimpleNamespace(**members)


class _Submodule:
    def __init__(self, working, declared):
        self._working, self._declared = working, declared

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Function(name, getattr(self._working, name), getattr(self._declared, name))


class _Cupy(types.ModuleType):
    ndarray, RawModule = ndarray, RawModule
    asarray, from_dlpack = staticmethod(asarray), staticmethod(from_dlpack)
    linalg, fft = _Submodule(np.linalg, real.linalg), _Submodule(np.fft, real.fft)
    lib = _namespace(real.lib, stride_tricks=_Submodule(np.lib.stride_tricks, real.lib.stride_tricks))
    cuda = _namespace(
        real.cuda,
        MemoryPool=lambda: _namespace(real.cuda.MemoryPool, malloc=None),
        using_allocator=using_allocator,
        get_allocator=lambda: _default_allocator,
        Device=Device,
        Event=streams.Event,
        Stream=streams.Stream,
        get_current_stream=streams.get_current_stream,
        alloc_pinned_memory=PinnedMemoryPointer,
        runtime=_namespace(
            real.cuda.runtime,
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda number: {
                "name": b"stand-in",
                "major": 9,
                "minor": 0,
                "totalGlobalMem": 2**33,
                "multiProcessorCount": 1,
            },
            memGetInfo=lambda: (2**33 - memory.used, 2**33),
        ),
    )

    def get_default_memory_pool(self):
        return _namespace(real.cuda.MemoryPool, free_all_blocks=lambda: None)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Function(name, _garbage if name == "empty" else getattr(np, name), getattr(real, name))


cupy = _Cupy("cupy")
_special = _Submodule(scipy.special, real_special)


@contextlib.contextmanager
def installed():
    with mock.patch.multiple(arrays, _library=lambda: cupy, _gpu=None, nccl=lambda: nccl, cublas=lambda: cublas):
        sys.modules["cupyx.scipy.special"], before = _special, sys.modules.get("cupyx.scipy.special")
        try:
            _freed_early.clear()
            yield
            if _freed_early:
                raise streams.StreamRace(f"An array was freed while a stream had work on it:\n{_freed_early[0]}")
        finally:
            _freed_early.clear()
            del sys.modules["cupyx.scipy.special"]
            sys.modules.update({"cupyx.scipy.special": before} if before else {})

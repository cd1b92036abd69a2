"""`Tensor`: the operators as methods."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from .core import devices, dtypes, engine
from .core.base import Size, TensorBase
from .core.devices import DeviceLike
from .core.graph import Storage
from .kernels.arrays import is_pinned, to_host
from .ops import (
    activation,
    arithmetic,
    comparison,
    conversion,
    creation,
    indexing,
    inplace,
    joining,
    products,
    reduction,
    sampling,
    unary,
)
from .ops import shape as shapes
from .ops.common import axis_of, sizes_of
from .ops.creation import DType

_OPERANDS = (TensorBase, int, float, np.generic, np.ndarray)


def _operator(function: Callable[[Any, Any], Tensor], reflected: bool = False) -> Callable[[Any, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return method


def _cast(dtype: dtypes.dtype) -> Callable[[Any], Tensor]:
    def method(self: Tensor) -> Tensor:
        return self.to(dtype)

    method.__doc__ = f"Return the tensor as {dtype}."
    return method


class Tensor(TensorBase):
    """An array with a device and a gradient history. `Tensor(2, 3)` and `Tensor(data)` give float32."""

    __array_priority__ = 1000  # so that `array * tensor` comes here

    def __init__(self, *args: Any, device: DeviceLike | None = None) -> None:
        if args and all(isinstance(arg, builtins.int | Size) for arg in args):
            made = creation.empty(*args, device=device)
        elif len(args) <= 1:
            made = creation.tensor(args[0] if args else [], dtype=dtypes.float32, device=device)
        else:
            raise TypeError("Tensor() takes sizes, or one list or array of values.")
        self._array, self._storage = made._array, made._storage

    def numpy(self) -> np.ndarray:
        """Return the values as an array, which shares the memory of a CPU tensor."""
        return to_host(self._array).view()

    def item(self) -> Any:
        """Return the one value as a Python number."""
        if self.numel() != 1:
            raise RuntimeError(f"A tensor of {self.numel()} elements is not one number. Reduce it, or use tolist().")
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def size(self, idx: builtins.int | None = None) -> Any:
        """Return the shape, or the size of one dimension."""
        return self.shape if idx is None else self.shape[axis_of(idx, self.ndim)]

    def dim(self) -> builtins.int:
        return self.ndim

    def numel(self) -> builtins.int:
        return builtins.int(self._array.size)

    def element_size(self) -> builtins.int:
        return self.dtype.bytes

    def stride(self) -> tuple[builtins.int, ...]:
        return tuple(step // self.dtype.bytes for step in self._array.strides)

    def is_contiguous(self) -> builtins.bool:
        return builtins.bool(self._array.flags.c_contiguous)

    def is_floating_point(self) -> builtins.bool:
        return self.dtype.is_floating_point

    @property
    def is_cuda(self) -> builtins.bool:
        return self.device.type == "cuda"

    @property
    def T(self) -> Tensor:
        return self.permute(list(reversed(range(self.ndim))))

    def backward(
        self, gradient: Tensor | None = None, retain_graph: builtins.bool = False, create_graph: builtins.bool = False
    ) -> None:
        """Add this tensor's gradients to the leaves that it was computed from."""
        engine.backward([self], [gradient], retain_graph, create_graph)

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def cuda(self, device: DeviceLike | builtins.int | None = None, non_blocking: builtins.bool = False) -> Tensor:
        place = devices.device("cuda", device) if isinstance(device, builtins.int) else device or "cuda"
        return self.to(place, non_blocking=non_blocking)

    def is_pinned(self) -> builtins.bool:
        return is_pinned(self._array)

    def __dlpack__(self, **options: Any) -> Any:
        if self.requires_grad:
            raise BufferError("A tensor that requires grad cannot be shared through DLPack. Use detach().")
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]:
        return self._array.__dlpack_device__()

    def type_as(self, target: Tensor) -> Tensor:
        return self.to(target.dtype)

    def view_as(self, other: Tensor) -> Tensor:
        return self.view(other.shape)

    def reshape_as(self, other: Tensor) -> Tensor:
        return self.reshape(other.shape)

    def expand_as(self, other: Tensor) -> Tensor:
        return self.expand(other.shape)

    def new_tensor(
        self, data: Any, dtype: DType = None, device: DeviceLike | None = None, requires_grad: builtins.bool = False
    ) -> Tensor:
        """Copy data into a tensor of this one's dtype and device."""
        return creation.tensor(
            data, dtype=dtype or self.dtype, device=device or self.device, requires_grad=requires_grad
        )

    def new_zeros(
        self, *size: Any, dtype: DType = None, device: DeviceLike | None = None, requires_grad: builtins.bool = False
    ) -> Tensor:
        """Return zeros of this tensor's dtype and device."""
        return creation.zeros(
            sizes_of(size), dtype=dtype or self.dtype, device=device or self.device, requires_grad=requires_grad
        )

    def new_ones(
        self, *size: Any, dtype: DType = None, device: DeviceLike | None = None, requires_grad: builtins.bool = False
    ) -> Tensor:
        """Return ones of this tensor's dtype and device."""
        return creation.ones(
            sizes_of(size), dtype=dtype or self.dtype, device=device or self.device, requires_grad=requires_grad
        )

    def __len__(self) -> builtins.int:
        if self.ndim == 0:
            raise TypeError("A 0-d tensor has no length, and cannot be iterated. Use item().")
        return len(self._array)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, value: Any) -> builtins.bool:
        return builtins.bool((self == value).any())

    def __bool__(self) -> builtins.bool:
        return builtins.bool(self.item())

    def __int__(self) -> builtins.int:
        return builtins.int(self.item())

    def __float__(self) -> builtins.float:
        return builtins.float(self.item())

    def __index__(self) -> builtins.int:
        if self.numel() != 1:
            raise TypeError("Only an integer tensor of one element can be an index.")
        return operator.index(self.item())

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.ndim == 0 or spec else repr(self)

    def __repr__(self) -> str:
        parts = [np.array2string(self.numpy(), separator=", ", precision=4, prefix="tensor(")]
        parts += [f"device='{self.device}'"] * self.is_cuda + [f"dtype={self.dtype}"]
        parts += [f"grad_fn={self.grad_fn}"] if self.grad_fn else ["requires_grad=True"] * self.requires_grad
        return f"tensor({', '.join(parts)})"

    def __getstate__(self) -> dict[str, Any]:
        if not self.is_leaf:
            raise RuntimeError("Only a leaf tensor can be copied or pickled. Use detach() or clone().")
        if self._rows is not None:
            raise TypeError("An embedding table cannot be copied or pickled. Use state_dict() or save_snapshot().")
        return {**vars(self), "_storage": None, "_view": None, "_hooks": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _storage=Storage())

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    ndimension = dim
    nelement = numel

    clone = conversion.clone
    contiguous = conversion.contiguous
    to = conversion.to
    pin_memory = conversion.pin_memory
    bool = _cast(dtypes.bool)
    byte = _cast(dtypes.uint8)
    int = _cast(dtypes.int32)
    long = _cast(dtypes.int64)
    half = _cast(dtypes.float16)
    float = _cast(dtypes.float32)
    double = _cast(dtypes.float64)

    add = arithmetic.add
    sub = arithmetic.sub
    mul = arithmetic.mul
    div = arithmetic.div
    floor_divide = arithmetic.floor_divide
    fmod = arithmetic.fmod
    pow = arithmetic.pow
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    clamp = arithmetic.clamp
    masked_fill = arithmetic.masked_fill
    clip = arithmetic.clamp

    neg = unary.neg
    abs = unary.abs
    sign = unary.sign
    floor = unary.floor
    ceil = unary.ceil
    round = unary.round
    square = unary.square
    sqrt = unary.sqrt
    rsqrt = unary.rsqrt
    reciprocal = unary.reciprocal
    exp = unary.exp
    expm1 = unary.expm1
    log = unary.log
    log1p = unary.log1p
    sin = unary.sin
    cos = unary.cos
    tanh = unary.tanh
    sigmoid = unary.sigmoid
    erf = unary.erf

    relu = activation.relu
    gelu = activation.gelu
    silu = activation.silu
    softplus = activation.softplus
    softmax = activation.softmax
    log_softmax = activation.log_softmax

    eq = comparison.eq
    ne = comparison.ne
    lt = comparison.lt
    le = comparison.le
    gt = comparison.gt
    ge = comparison.ge
    logical_and = comparison.logical_and
    logical_or = comparison.logical_or
    logical_xor = comparison.logical_xor
    logical_not = comparison.logical_not
    bitwise_and = comparison.bitwise_and
    bitwise_or = comparison.bitwise_or
    bitwise_xor = comparison.bitwise_xor
    bitwise_not = comparison.bitwise_not
    isnan = comparison.isnan
    isinf = comparison.isinf
    isfinite = comparison.isfinite
    equal = comparison.equal
    allclose = comparison.allclose

    sum = reduction.sum
    sum_to_size = reduction.sum_to_size
    mean = reduction.mean
    var = reduction.var
    std = reduction.std
    norm = reduction.norm
    amax = reduction.amax
    amin = reduction.amin
    argmax = reduction.argmax
    argmin = reduction.argmin
    max = reduction.max
    min = reduction.min
    all = reduction.all
    any = reduction.any
    cumsum = reduction.cumsum

    reshape = shapes.reshape
    view = shapes.view
    flatten = shapes.flatten
    squeeze = shapes.squeeze
    unsqueeze = shapes.unsqueeze
    permute = shapes.permute
    transpose = shapes.transpose
    t = shapes.t
    expand = shapes.expand
    repeat = shapes.repeat
    tril = shapes.tril
    triu = shapes.triu
    narrow = joining.narrow
    select = joining.select
    split = joining.split
    chunk = joining.chunk
    unbind = joining.unbind
    index_select = indexing.index_select
    gather = indexing.gather
    scatter_add = indexing.scatter_add
    matmul = products.matmul
    dot = products.dot
    mm = products.mm
    bmm = products.bmm

    copy_ = inplace.copy_
    fill_ = inplace.fill_
    zero_ = inplace.zero_
    uniform_ = sampling.uniform_
    normal_ = sampling.normal_
    add_ = inplace.inplace(arithmetic.add)
    sub_ = inplace.inplace(arithmetic.sub)
    mul_ = inplace.inplace(arithmetic.mul)
    div_ = inplace.inplace(arithmetic.div)
    pow_ = inplace.inplace(arithmetic.pow)
    clamp_ = inplace.inplace(arithmetic.clamp)
    masked_fill_ = inplace.inplace(arithmetic.masked_fill)
    neg_ = inplace.inplace(unary.neg)
    abs_ = inplace.inplace(unary.abs)
    floor_ = inplace.inplace(unary.floor)
    sqrt_ = inplace.inplace(unary.sqrt)
    exp_ = inplace.inplace(unary.exp)
    sigmoid_ = inplace.inplace(unary.sigmoid)
    tanh_ = inplace.inplace(unary.tanh)
    relu_ = inplace.inplace(activation.relu)
    clip_ = clamp_

    __add__ = _operator(arithmetic.add)
    __radd__ = _operator(arithmetic.add, reflected=True)
    __iadd__ = _operator(inplace.inplace(arithmetic.add))
    __sub__ = _operator(arithmetic.sub)
    __rsub__ = _operator(arithmetic.sub, reflected=True)
    __isub__ = _operator(inplace.inplace(arithmetic.sub))
    __mul__ = _operator(arithmetic.mul)
    __rmul__ = _operator(arithmetic.mul, reflected=True)
    __imul__ = _operator(inplace.inplace(arithmetic.mul))
    __truediv__ = _operator(arithmetic.div)
    __rtruediv__ = _operator(arithmetic.div, reflected=True)
    __itruediv__ = _operator(inplace.inplace(arithmetic.div))
    __floordiv__ = _operator(arithmetic.floor_divide)
    __rfloordiv__ = _operator(arithmetic.floor_divide, reflected=True)
    __ifloordiv__ = _operator(inplace.inplace(arithmetic.floor_divide))
    __mod__ = _operator(arithmetic.fmod)
    __rmod__ = _operator(arithmetic.fmod, reflected=True)
    __imod__ = _operator(inplace.inplace(arithmetic.fmod))
    __pow__ = _operator(arithmetic.pow)
    __rpow__ = _operator(arithmetic.pow, reflected=True)
    __ipow__ = _operator(inplace.inplace(arithmetic.pow))
    __matmul__ = _operator(products.matmul)
    __and__ = _operator(comparison.bitwise_and)
    __rand__ = _operator(comparison.bitwise_and, reflected=True)
    __iand__ = _operator(inplace.inplace(comparison.bitwise_and))
    __or__ = _operator(comparison.bitwise_or)
    __ror__ = _operator(comparison.bitwise_or, reflected=True)
    __ior__ = _operator(inplace.inplace(comparison.bitwise_or))
    __xor__ = _operator(comparison.bitwise_xor)
    __rxor__ = _operator(comparison.bitwise_xor, reflected=True)
    __ixor__ = _operator(inplace.inplace(comparison.bitwise_xor))
    __eq__ = _operator(comparison.eq)  # type: ignore[assignment]
    __ne__ = _operator(comparison.ne)  # type: ignore[assignment]
    __lt__ = _operator(comparison.lt)
    __le__ = _operator(comparison.le)
    __gt__ = _operator(comparison.gt)
    __ge__ = _operator(comparison.ge)
    __neg__ = unary.neg
    __abs__ = unary.abs
    __invert__ = comparison.bitwise_not
    __getitem__ = indexing.getitem
    __setitem__ = inplace.setitem
    __hash__ = object.__hash__


TensorBase._concrete = Tensor


def is_tensor(obj: Any) -> bool:
    """Say whether `obj` is a tensor."""
    return isinstance(obj, Tensor)

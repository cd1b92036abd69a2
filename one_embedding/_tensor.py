"""`Tensor`: how it is made, read and shown."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from ._methods import Methods
from .core import devices, dtypes, engine, locality, placements
from .core.base import TensorBase
from .core.boxing import converted
from .core.devices import DeviceLike
from .core.graph import Storage
from .core.layouts import WHOLE, Layout
from .core.lending import expect_unannounced_writes
from .core.placements import Placement, Sbp
from .core.printing import values_as_text
from .kernels.arrays import is_pinned, to_host
from .ops import complex_numbers
from .ops.common import axis_of, widened
from .ops.special import polygamma
from .ops.tensor_types import TYPE_NAMES, TensorType, construct


class Tensor(Methods):
    """An array with a device and a gradient history. `Tensor(2, 3)` and `Tensor(data)` give the default dtype."""

    __array_priority__ = 1000  # so that `array * tensor` comes here

    def __init__(
        self, *args: Any, device: DeviceLike | None = None, placement: Placement = None, sbp: Sbp = None
    ) -> None:
        made = construct(args, dtypes.get_default_dtype(), device=device, placement=placement, sbp=sbp)
        self._array, self._storage, self._layout = made._array, made._storage, made._layout

    def numpy(self) -> np.ndarray:
        """Return the values as an array, which shares the memory of a CPU tensor. All ranks gather a global one."""
        if locality.state.watcher is not None:
            locality.state.watcher.read(self)
        whole = self if self._layout is None or locality.state.inside else converted(self.detach(), WHOLE)
        return to_host(whole._array).view()

    def item(self) -> Any:
        """Return the one value as a Python number."""
        if self.numel() != 1:
            raise RuntimeError(f"A tensor of {self.numel()} elements is not one number. Reduce it, or use tolist().")
        return self.numpy().item()

    def tolist(self) -> Any:
        """Return the values as nested lists."""
        return self.numpy().tolist()

    def size(self, idx: builtins.int | None = None) -> Any:
        """Return the shape, or the size of one dimension."""
        return self.shape if idx is None else self.shape[axis_of(idx, self.ndim)]

    def dim(self) -> builtins.int:
        """Return the number of dimensions."""
        return self.ndim

    def element_size(self) -> builtins.int:
        """Return the bytes of one element."""
        return self.dtype.bytes

    def stride(self, dim: builtins.int | None = None) -> Any:
        """Return how many elements apart neighbours lie along each dimension, or along one."""
        steps = tuple(step // self.dtype.bytes for step in self._array.strides)
        return steps if dim is None else steps[axis_of(dim, self.ndim)]

    def is_contiguous(self) -> builtins.bool:
        """Say whether the elements lie in order, with no gaps."""
        return builtins.bool(self._array.flags.c_contiguous)

    @property
    def is_cuda(self) -> builtins.bool:
        """Whether the tensor is on a GPU."""
        return self.device.type == "cuda"

    def get_device(self) -> builtins.int:
        """Return the number of the tensor's GPU."""
        if not self.is_cuda:
            raise RuntimeError("get_device: this tensor is on the CPU, which has no number.")
        return self.device.index

    @property
    def is_global(self) -> builtins.bool:
        """Whether the tensor has a placement and an sbp."""
        return self._layout is not None

    @property
    def is_local(self) -> builtins.bool:
        """Whether the tensor is not global."""
        return self._layout is None

    @property
    def is_lazy(self) -> builtins.bool:
        """Always false: a Graph computes with real values too."""
        return False

    @property
    def sbp(self) -> tuple[placements.sbp, ...]:
        """How a global tensor is spread over each axis of its ranks."""
        return self._global_layout().sbp

    def _global_layout(self) -> Layout:
        if self._layout is None:
            raise RuntimeError("A local tensor has no placement and no sbp. Use to_global(), or its device.")
        return self._layout

    @property
    def placement(self) -> placements.placement:
        """The device type and the ranks of a global tensor."""
        return placements.placement(self.device.type, self._global_layout().place.ranks)

    @property
    def real(self) -> Tensor:
        """A view of the real part."""
        return complex_numbers.real(self)

    @property
    def imag(self) -> Tensor:
        """A view of the imaginary part."""
        return complex_numbers.imag(self)

    @property
    def mT(self) -> Tensor:
        """A view with the last two dimensions swapped."""
        return self.transpose(-1, -2)

    @property
    def mH(self) -> Tensor:
        """The conjugate of `mT`."""
        return self.conj().mT

    @property
    def T(self) -> Tensor:
        """A view with the dimensions reversed."""
        return self.permute(list(reversed(range(self.ndim))))

    def backward(
        self, gradient: Tensor | None = None, retain_graph: builtins.bool = False, create_graph: builtins.bool = False
    ) -> None:
        """Add this tensor's gradients to the leaves that it was computed from."""
        engine.backward([self], [gradient], retain_graph, create_graph)

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        """Set `requires_grad`, and return the tensor."""
        self.requires_grad = requires_grad
        return self

    def cpu(self) -> Tensor:
        """Return the tensor on the CPU."""
        return self.to("cpu")

    def cuda(self, device: DeviceLike | builtins.int | None = None, non_blocking: builtins.bool = False) -> Tensor:
        """Return the tensor on the GPU."""
        place = devices.device("cuda", device) if isinstance(device, builtins.int) else device or "cuda"
        return self.to(place, non_blocking=non_blocking)

    def is_pinned(self) -> builtins.bool:
        """Say whether a GPU can read the memory while it computes."""
        return is_pinned(self._array)

    def __dlpack__(self, **options: Any) -> Any:
        if self.requires_grad:
            raise BufferError("A tensor that requires grad cannot be shared through DLPack. Use detach().")
        expect_unannounced_writes(self._storage)
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]:
        return self._array.__dlpack_device__()

    def type(self, dtype: Any = None, non_blocking: builtins.bool = False) -> Any:
        """Return the name of the tensor's type, or convert it to a dtype, a type such as `FloatTensor` or its name."""
        if dtype is None:
            return f"oneflow.{'cuda.' if self.is_cuda else ''}{TYPE_NAMES[self.dtype]}Tensor"
        if isinstance(dtype, dtypes.dtype):
            return self.to(dtype)
        kind = TensorType.named(dtype) if isinstance(dtype, str) else dtype
        return self.to(kind.device_type, kind.dtype, non_blocking=non_blocking)

    def polygamma(self, n: builtins.int) -> Tensor:
        """Return the n-th derivative of `digamma`."""
        return polygamma(n, self)

    def type_as(self, target: Tensor) -> Tensor:
        """Return the tensor in another's dtype."""
        return self.to(target.dtype)

    def view_as(self, other: Tensor) -> Tensor:
        """`view` in another tensor's shape."""
        return self.view(other.shape)

    def reshape_as(self, other: Tensor) -> Tensor:
        """`reshape` to another tensor's shape."""
        return self.reshape(other.shape)

    def expand_as(self, other: Tensor) -> Tensor:
        """`expand` to another tensor's shape."""
        return self.expand(other.shape)

    def __len__(self) -> builtins.int:
        if self.ndim == 0:
            raise TypeError("A 0-d tensor has no length, and cannot be iterated. Use item().")
        return self.shape[0]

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

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> builtins.int:
        if self.numel() != 1:
            raise TypeError("Only an integer tensor of one element can be an index.")
        return operator.index(self.item())

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.ndim == 0 or spec else repr(self)

    def __repr__(self) -> str:
        parts = [values_as_text(widened(self.detach()).numpy())]
        if self.is_global:
            parts.append(f"placement={self.placement}, sbp={self.sbp}")
        elif self.is_cuda:
            parts.append(f"device='{self.device}'")
        parts.append(f"dtype={self.dtype}")
        if self.grad_fn:
            parts.append(f"grad_fn={self.grad_fn}")
        elif self.requires_grad:
            parts.append("requires_grad=True")
        return f"tensor({', '.join(parts)})"

    def __getstate__(self) -> dict[str, Any]:
        if not self.is_leaf:
            raise RuntimeError("Only a leaf tensor can be copied or pickled. Use detach() or clone().")
        if self._rows is not None:
            raise TypeError("An embedding table cannot be copied or pickled. Use state_dict() or save_snapshot().")
        return {**vars(self), "_storage": None, "_view": None, "_hooks": None, "_replicas": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _storage=Storage(state["_array"]))

    def __copy__(self) -> Self:
        twin = object.__new__(self.__class__)
        vars(twin).update(vars(self))
        return twin

    ndimension = dim
    nelement = Methods.numel

    __hash__ = object.__hash__


TensorBase._concrete = Tensor


def is_tensor(obj: Any) -> bool:
    """Say whether `obj` is a tensor."""
    return isinstance(obj, Tensor)

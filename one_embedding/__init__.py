"""Click-through-rate training with huge embedding tables. `import one_embedding as flow` stands in for OneFlow."""

import importlib
import typing as _typing

from ._namespaces import public_names
from ._tensor import Tensor as Tensor
from ._tensor import is_tensor as is_tensor
from .core import dtypes as _dtypes
from .core.base import Size as Size
from .core.devices import device as device
from .core.dtypes import *
from .core.generator import *
from .core.grad_mode import *
from .core.placements import placement as placement
from .core.printing import set_printoptions as set_printoptions
from .kernels.determinism import are_deterministic_algorithms_enabled as are_deterministic_algorithms_enabled
from .kernels.determinism import use_deterministic_algorithms as use_deterministic_algorithms
from .kernels.threads import get_num_threads as get_num_threads
from .kernels.threads import set_num_threads as set_num_threads
from .ops.arithmetic import *
from .ops.comparison import *
from .ops.complex_numbers import *
from .ops.contraction import *
from .ops.conversion import *
from .ops.creation import *
from .ops.diagonals import *
from .ops.gathering import *
from .ops.joining import *
from .ops.layers import activation as _activation
from .ops.layers.softmaxes import *
from .ops.linalg import *
from .ops.metrics import *
from .ops.products import *
from .ops.rearranging import *
from .ops.reduction import *
from .ops.sampling import *
from .ops.scans import *
from .ops.scattering import *
from .ops.searching import *
from .ops.shape import *
from .ops.sorting import *
from .ops.special import *
from .ops.spectrograms import *
from .ops.statistics import *
from .ops.strides import *
from .ops.tensor_types import *
from .ops.trigonometry import *
from .ops.unary import *
from .ops.where import *
from .version import __version__ as __version__

if _typing.TYPE_CHECKING:
    from . import (
        _C,
        amp,
        autograd,
        boxing,
        comm,
        compat,
        cuda,
        env,
        experimental,
        fft,
        linalg,
        nn,
        one_embedding,
        optim,
        sbp,
        typing,
        utils,
    )
    from .one_embedding import *
    from .serialization import *
    from .typing import global_function

half, float, double = _dtypes.float16, _dtypes.float32, _dtypes.float64
char, short, int, long = _dtypes.int8, _dtypes.int16, _dtypes.int32, _dtypes.int64
cfloat, cdouble = _dtypes.complex64, _dtypes.complex128
relu, gelu, silu, selu, mish = _activation.relu, _activation.gelu, _activation.silu, _activation.selu, _activation.mish
softplus, softsign = _activation.softplus, _activation.softsign
floor_, sin_ = Tensor.floor_, Tensor.sin_

_OWN = public_names(globals(), "__version__")
_NAMESPACES = (
    "_C", "amp", "autograd", "boxing", "comm", "compat", "cuda", "env", "experimental", "fft", "linalg", "nn",
    "one_embedding", "optim", "sbp", "typing", "utils",
)  # fmt: skip
_SOURCES = {"load": "serialization", "save": "serialization", "global_function": "typing"}


def __getattr__(name: str) -> _typing.Any:
    """Import namespaces and the tables when they are first used, which halves the time that this import takes."""
    if name in _NAMESPACES:
        return importlib.import_module(f".{name}", __name__)
    if name == "__all__":
        return sorted([*_OWN, *_NAMESPACES, *_SOURCES, *__getattr__("one_embedding").__all__])
    if name not in _SOURCES and (name.startswith("_") or name not in __getattr__("one_embedding").__all__):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_SOURCES.get(name, 'one_embedding')}", __name__), name)


def __dir__() -> list[str]:
    return __getattr__("__all__")

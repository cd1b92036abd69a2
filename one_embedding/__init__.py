"""Click-through-rate training with huge embedding tables. `import one_embedding as flow` stands in for OneFlow."""

import importlib as _importlib
import typing as _typing

from ._aliases import add_aliases as _add_aliases
from ._namespaces import public_names as _public_names
from ._tensor import Tensor as Tensor
from ._tensor import is_tensor as is_tensor
from .core import dtypes as _dtypes
from .core.base import Size as Size
from .core.devices import device as device
from .core.dtypes import *
from .core.generator import *
from .core.grad_mode import *
from .core.placements import placement as placement
from .core.precision import autocast as autocast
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
from .ops.coordinates import *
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
    from . import autograd, compat, nn, one_embedding, optim, torch, train, utils
    from .compat import _C as _C
    from .compat import amp as amp
    from .compat import boxing as boxing
    from .compat import comm as comm
    from .compat import cuda as cuda
    from .compat import distributions as distributions
    from .compat import env as env
    from .compat import experimental as experimental
    from .compat import fft as fft
    from .compat import linalg as linalg
    from .compat import sbp as sbp
    from .compat import typing as typing
    from .compat.spellings import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d, new_ones
    from .compat.typing import global_function
    from .one_embedding import *
    from .serialization import *

half, float, double = _dtypes.float16, _dtypes.float32, _dtypes.float64
char, short, int, long = _dtypes.int8, _dtypes.int16, _dtypes.int32, _dtypes.int64
cfloat, cdouble = _dtypes.complex64, _dtypes.complex128
relu, gelu, silu, selu, mish = _activation.relu, _activation.gelu, _activation.silu, _activation.selu, _activation.mish
softplus, softsign, quick_gelu = _activation.softplus, _activation.softsign, _activation.quick_gelu
floor_, sin_ = Tensor.floor_, Tensor.sin_

_OWN = _public_names(globals(), "__version__")
_IN_COMPAT = (
    "_C",
    "amp",
    "boxing",
    "comm",
    "cuda",
    "distributions",
    "env",
    "experimental",
    "fft",
    "linalg",
    "sbp",
    "typing",
)
_NAMESPACES = (*_IN_COMPAT, "autograd", "compat", "nn", "one_embedding", "optim", "utils")
_UNLISTED = ("torch", "train")  # not in `__all__`, so that `import *` needs neither PyTorch nor the trainer
_SOURCES = {"load": "serialization", "save": "serialization", "global_function": "typing"}
_SOURCES |= dict.fromkeys(["new_ones", *(f"adaptive_avg_pool{rank}d" for rank in (1, 2, 3))], "compat.spellings")

_add_aliases({f"{__name__}.{name}": f"{__name__}.compat.{name}" for name in _IN_COMPAT})


def __getattr__(name: str) -> _typing.Any:
    """Import namespaces and the tables when they are first used, which halves the time that this import takes."""
    if name in _NAMESPACES or name in _UNLISTED:
        return _importlib.import_module(f".{name}", __name__)
    if name == "slice":  # not in `__all__`, so that `import *` leaves Python's own alone
        return _importlib.import_module(".ops.coordinates", __name__).slice
    if name == "__all__":
        return sorted([*_OWN, *_NAMESPACES, *_SOURCES, *__getattr__("one_embedding").__all__])
    if name not in _SOURCES and (name.startswith("_") or name not in __getattr__("one_embedding").__all__):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_importlib.import_module(f".{_SOURCES.get(name, 'one_embedding')}", __name__), name)


def __dir__() -> list[str]:
    return __getattr__("__all__")

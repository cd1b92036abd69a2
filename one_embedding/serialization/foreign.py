"""Checkpoints that OneFlow and PyTorch wrote. Their pickles may name only containers, tensors and arrays."""

import contextlib
import functools
import io
import math
import pickle
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._tensor import Tensor
from ..core import dtypes
from ..core.base import Size
from ..core.devices import DeviceLike
from ..ops.creation import leaf
from ..ops.tensor_types import TYPE_NAMES
from ..store.errors import DamagedFileError

ONEFLOW_INDEX = "pickled_data"
_ONEFLOW_TYPES = {
    "kBool": "bool", "kUInt8": "uint8", "kInt8": "int8", "kChar": "int8", "kInt32": "int32", "kInt64": "int64",
    "kFloat16": "float16", "kBFloat16": "bfloat16", "kFloat": "float32", "kDouble": "float64",
}  # fmt: skip
_FLAWS: tuple[type[Exception], ...] = (
    pickle.UnpicklingError,
    EOFError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    OverflowError,
    FileNotFoundError,
    RecursionError,
)


class _Deferred:
    """What a pickle builds in the place of an object: inert arguments and state, for us to check afterwards."""

    path: str
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _array(arguments: Any, state: Any) -> np.ndarray:
    _, shape, dtype, is_fortran, content = state
    return np.frombuffer(content, dtype).reshape(shape, order="F" if is_fortran else "C").copy()


def _dtype(arguments: Any, state: Any) -> np.dtype:
    return dtypes.from_numpy_dtype(arguments[0])._numpy.newbyteorder(state[1])


_PLAIN: dict[str, Callable[..., Any]] = {
    "numpy.ndarray": lambda arguments, state: None,
    "numpy.dtype": _dtype,
    "numpy.core.multiarray._reconstruct": _array,
    "numpy.core.multiarray.scalar": lambda arguments, state: np.frombuffer(arguments[1], arguments[0])[0],
    "_codecs.encode": lambda arguments, state: arguments[0].encode("latin1"),
}


class _Reader(pickle.Unpickler):
    def __init__(self, content: bytes, makers: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(io.BytesIO(content))
        self._makers, self._made = {**_PLAIN, **makers}, dict[int, Any]()

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if path == "collections.OrderedDict":
            return OrderedDict
        if path not in self._makers:
            raise pickle.UnpicklingError(
                f"it names {path!r}, and only tensors, arrays and plain data are read. Save a state_dict()"
            )
        return type(name, (_Deferred,), {"path": path})

    def persistent_load(self, pid: Any) -> Any:
        return pid

    def built(self, value: Any) -> Any:
        if id(value) not in self._made:  # once each, or shared parts could make a small file huge
            if isinstance(value, _Deferred):
                self._made[id(value)] = self._makers[value.path](self.built(value.arguments), self.built(value.state))
            elif isinstance(value, dict):
                self._made[id(value)] = type(value)((key, self.built(item)) for key, item in dict.items(value))
            else:
                self._made[id(value)] = type(value)(map(self.built, value)) if type(value) in (list, tuple) else value
        return self._made[id(value)]


@contextlib.contextmanager
def _reading(path: Path, *more_flaws: type[Exception]) -> Iterator[None]:
    try:
        yield
    except _FLAWS + more_flaws as error:
        raise DamagedFileError(f"Cannot read the checkpoint {path}: {error}.") from error


def load_oneflow(folder: Path, device: DeviceLike | None) -> Any:
    def read_tensor(arguments: Any, state: Any) -> Tensor:
        if not re.fullmatch(r"\w[\w.-]*", state["path"]):
            raise ValueError(f"{state['path']!r} is not a folder within it")
        meta, values = (folder / state["path"] / "meta").read_text(), folder / state["path"] / "out"
        dtype = dtypes.from_numpy_dtype(_ONEFLOW_TYPES[re.findall(r"data_type: *(\w+)", meta)[0]])._numpy
        shape = [int(size) for size in re.findall(r"dim: *(\d+)", meta)]
        if values.stat().st_size != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{values} does not hold {dtype} values of the shape {shape}")
        return leaf(np.fromfile(values, dtype).reshape(shape), device)

    makers: dict[str, Any] = dict.fromkeys(("oneflow.Tensor", "oneflow.nn.Parameter"), read_tensor)
    with _reading(folder):
        reader = _Reader(
            (folder / ONEFLOW_INDEX).read_bytes(), makers | {"oneflow.Size": lambda arguments, state: Size(*arguments)}
        )
        content = reader.load()
        if content["protocol_version"] != 1:
            raise ValueError(f"its protocol is {content['protocol_version']}, not 1")
        return reader.built(content["data"])


def load_pytorch(file: Path, device: DeviceLike | None) -> Any:
    import zipfile

    types = {f"{name}Storage": dtype for dtype, name in TYPE_NAMES.items()}
    with _reading(file, zipfile.BadZipFile, RuntimeError), zipfile.ZipFile(file) as archive:
        root = archive.namelist()[0].partition("/")[0]

        @functools.cache
        def storage(kind: str, key: str) -> Tensor:
            return leaf(np.frombuffer(bytearray(archive.read(f"{root}/data/{key}")), types[kind]._numpy))

        def read_tensor(arguments: Any, state: Any) -> Tensor:
            (_, kind, key, *_), offset, size, stride = arguments[:4]
            return storage(kind.__name__, key).as_strided(size, stride, offset).detach().to(device)

        makers = {f"torch.{kind}": _PLAIN["numpy.ndarray"] for kind in types}
        makers["torch._utils._rebuild_tensor_v2"] = read_tensor
        makers["torch._utils._rebuild_parameter"] = lambda arguments, state: arguments[0]
        reader = _Reader(archive.read(f"{root}/data.pkl"), makers)
        content = reader.load()
        return reader.built(content)

"""Checkpoints that OneFlow and PyTorch wrote."""

import contextlib
import functools
import math
import pickle
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._io.documents import PLAIN_NAME
from .._io.errors import DamagedFileError
from .._tensor import Tensor
from ..core import dtypes
from ..core.base import Size
from ..core.devices import DeviceLike
from ..ops.creation import leaf
from ..ops.tensor_types import TYPE_NAMES
from .pickles import read_pickle

ONEFLOW_INDEX = "pickled_data"
_ONEFLOW_TYPES = {
    "kBool": "bool", "kUInt8": "uint8", "kInt8": "int8", "kChar": "int8", "kInt32": "int32", "kInt64": "int64",
    "kFloat16": "float16", "kBFloat16": "bfloat16", "kFloat": "float32", "kDouble": "float64",
}  # fmt: skip
# What follows from a file whose values are not of the kinds that its format says.
FLAWS = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)
_MAX_INFLATION = 100


@contextlib.contextmanager
def _reading(path: Path, *more_flaws: type[Exception]) -> Iterator[None]:
    flaws: tuple[type[Exception], ...] = (*FLAWS, pickle.UnpicklingError, EOFError, FileNotFoundError, *more_flaws)
    try:
        yield
    except flaws as error:
        raise DamagedFileError(f"Cannot read the checkpoint {path}: {error}.") from error


def load_oneflow(folder: Path, device: DeviceLike | None) -> Any:
    def read_tensor(arguments: Any, state: Any) -> Tensor:
        if not PLAIN_NAME.fullmatch(state["path"]):
            raise ValueError(f"{state['path']!r} is not a folder within it")
        meta, values = (folder / state["path"] / "meta").read_text(), folder / state["path"] / "out"
        dtype = dtypes.from_numpy_dtype(_ONEFLOW_TYPES[re.findall(r"data_type: *(\w+)", meta)[0]])._numpy
        shape = [int(size) for size in re.findall(r"dim: *(\d+)", meta)]
        if values.stat().st_size != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{values} does not hold {dtype} values of the shape {shape}")
        return leaf(np.fromfile(values, dtype).reshape(shape), device)

    makers: dict[str, Any] = dict.fromkeys(("oneflow.Tensor", "oneflow.nn.Parameter"), read_tensor)
    with _reading(folder):
        makers["oneflow.Size"] = lambda arguments, state: Size(*arguments)
        content = read_pickle((folder / ONEFLOW_INDEX).read_bytes(), makers)
        if content["protocol_version"] != 1:
            raise ValueError(f"its protocol is {content['protocol_version']}, not 1")
        return content["data"]


def load_pytorch(file: Path, device: DeviceLike | None) -> Any:
    import zipfile

    types = {f"{name}Storage": dtype for dtype, name in TYPE_NAMES.items()}
    with _reading(file, zipfile.BadZipFile, zlib.error, RuntimeError), zipfile.ZipFile(file) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > max(_MAX_INFLATION * file.stat().st_size, 1 << 28):
            raise ValueError(f"it would unpack to over {_MAX_INFLATION} times its size. Save it without compression")
        root = archive.namelist()[0].partition("/")[0]

        @functools.cache
        def storage(kind: str, key: str) -> Tensor:
            return leaf(np.frombuffer(bytearray(archive.read(f"{root}/data/{key}")), types[kind]._numpy))

        def read_tensor(arguments: Any, state: Any) -> Tensor:
            (_, kind, key, *_), offset, size, stride = arguments[:4]
            return storage(kind.__name__, key).as_strided(size, stride, offset).detach().to(device)

        makers: dict[str, Any] = {f"torch.{kind}": lambda arguments, state: None for kind in types}
        makers["torch._utils._rebuild_tensor_v2"] = read_tensor
        makers["torch._utils._rebuild_parameter"] = lambda arguments, state: arguments[0]
        return read_pickle(archive.read(f"{root}/data.pkl"), makers)

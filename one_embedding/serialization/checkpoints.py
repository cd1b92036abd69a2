"""Our checkpoints, which hold data only."""

import math
import os
import shutil
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
import xxhash

from .._tensor import Tensor
from ..core import devices, dtypes, placements
from ..core.base import Size, tensors_in
from ..ops.creation import leaf
from ..store import catalog, files
from ..store.errors import DamagedFileError
from ..store.held import HeldSnapshot
from ..store.paths import PathLike, children, shard_name
from .foreign import ONEFLOW_INDEX, load_oneflow, load_pytorch

VERSION = 1
_KIND = "one-embedding checkpoint"
_INDEX = "checkpoint.json"
_ARRAYS = "tensors.safetensors"
_DATA_PREFIX = "checkpoint-data-"
_SNAPSHOT = "saved"
_SEQUENCES: dict[str, Any] = {"size": Size, "tuple": tuple, "list": list}


class _Packer:
    """Turns an object into JSON, and sets its arrays and tables aside."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.tables: list[HeldSnapshot] = []

    def _array(self, array: Any) -> str:
        if array.dtype.kind not in "biuf":
            raise TypeError(f"save: cannot store an array of {array.dtype}. Convert it with tolist().")
        name = str(len(self.arrays))
        self.arrays[name] = np.asarray(array, order="C")
        return name

    def pack(self, value: Any) -> Any:
        if isinstance(value, HeldSnapshot):
            self.tables.append(value)
            return {"table": len(self.tables) - 1}
        if isinstance(value, Tensor):
            array, details = value.numpy(), {"device": str(value.device), "requires_grad": value.requires_grad}
            if array.dtype.kind in "biuf":
                return {"tensor": self._array(array), **details}
            return {
                "tensor_bytes": self._array(array[..., None].copy().view(np.uint8)),
                "dtype": array.dtype.name,
                **details,
            }
        if isinstance(value, np.ndarray | np.number | np.bool_):
            return {"array" if isinstance(value, np.ndarray) else "number": self._array(value)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, dtypes.dtype):
            return {"dtype": value._name}
        if isinstance(value, Mapping):
            kind = "ordered_dict" if isinstance(value, OrderedDict) else "dict"
            return {kind: [[self.pack(key), self.pack(item)] for key, item in value.items()]}
        for kind, sequence in _SEQUENCES.items():
            if isinstance(value, sequence):
                return {kind: [self.pack(item) for item in value]}
        raise TypeError(
            f"save: cannot store a {type(value).__name__}. A checkpoint holds tensors, arrays, numbers and strings, "
            "in dicts, lists and tuples. For a module or an optimizer, save its state_dict()."
        )


def _unpack(node: Any, arrays: dict[str, np.ndarray], data: Path, device: devices.DeviceLike | None) -> Any:
    def unpack(child: Any) -> Any:
        return _unpack(child, arrays, data, device)

    if not isinstance(node, dict):
        return node
    kind, value = next(iter(node.items()))
    if kind in ("tensor", "tensor_bytes"):
        array = (
            arrays[value]
            if kind == "tensor"
            else arrays[value].view(dtypes.from_numpy_dtype(node["dtype"])._numpy)[..., 0]
        )
        return leaf(array, device or node["device"], requires_grad=node["requires_grad"])
    if kind in ("array", "number"):
        return arrays[value] if kind == "array" else arrays[value][()]
    if kind == "table":
        return HeldSnapshot(catalog.open_snapshot(data / f"table-{int(value)}", _SNAPSHOT))
    if kind in ("dict", "ordered_dict"):
        return (dict if kind == "dict" else OrderedDict)((unpack(key), unpack(item)) for key, item in value)
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](map(unpack, value))
    readers: dict[str, Any] = {"float": float, "dtype": dtypes.from_numpy_dtype}
    return readers[kind](value)


def save(obj: Any, path: PathLike, global_dst_rank: int | None = None) -> None:
    """Write `obj`, with the rows of any table in it, to the folder `path`. A crash leaves the old or the new.

    Global tensors are stored whole. `global_dst_rank` names the rank that writes them.
    """
    import safetensors.numpy

    placements.check_rank("save", global_dst_rank or 0)
    packer = _Packer()
    tree = packer.pack(obj)
    folder = Path(path)
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"save: {folder} is a file, but a checkpoint is a folder. Choose another path.")
    data = folder / f"{_DATA_PREFIX}{files.new_id()}"
    try:
        files.make_folder(data)
        content = safetensors.numpy.save(packer.arrays)
        files.replace_file(data / _ARRAYS, content)
        for number, held in enumerate(packer.tables):
            table, shards = data / f"table-{number}", len(held.snapshot.shards)
            catalog.commit(
                table, _SNAPSHOT, held.snapshot, [table / shard_name(rank, shards) for rank in range(shards)]
            )
        body = {"data": data.name, "digest": xxhash.xxh3_64_hexdigest(content), "object": tree}
        files.write_document(folder / _INDEX, _KIND, VERSION, body)
    except BaseException:
        if not _points_to(folder, data):
            shutil.rmtree(data, ignore_errors=True)
        raise
    for older in children(folder):
        if older.name.startswith(_DATA_PREFIX) and older != data:
            shutil.rmtree(older, ignore_errors=True)


def _points_to(folder: Path, data: Path) -> bool:
    """Say whether the index was replaced, as it may have been by a save that failed at its last step."""
    return (folder / _INDEX).exists() and data.name.encode() in (folder / _INDEX).read_bytes()


def load(
    path: PathLike,
    global_src_rank: int | None = None,
    map_location: devices.DeviceLike | placements.Placement = None,
    *,
    support_pytorch_format: bool = True,
) -> Any:
    """Read a checkpoint of ours or OneFlow's, or a state dict that PyTorch saved.

    Tensors go to `map_location`, or else ours to the devices that they were on and the others to the CPU. With a
    placement there, or with `global_src_rank`, they become global, and whole on every rank.
    """
    placements.check_rank("load", global_src_rank or 0)
    place = map_location if isinstance(map_location, placements.placement) else None
    source, device = Path(path), cast(Any, map_location if place is None else place.type)
    if (source / _INDEX).is_file():
        loaded = _load_ours(source, device)
    elif (source / ONEFLOW_INDEX).is_file():
        loaded = load_oneflow(source, device)
    elif source.is_file() and support_pytorch_format:
        loaded = load_pytorch(source, device)
    else:
        raise FileNotFoundError(
            f"load: {source} is not a checkpoint folder: it has no {_INDEX} and no {ONEFLOW_INDEX}."
        )
    if place is not None or global_src_rank is not None:
        for tensor in tensors_in(loaded):
            tensor._sbp = (placements.broadcast,) * (1 if place is None else place.ranks.ndim)
    return loaded


def _load_ours(path: Path, map_location: devices.DeviceLike | None) -> Any:
    import safetensors.numpy

    index = path / _INDEX
    body = files.read_document(index, _KIND, VERSION)
    try:
        data = index.parent / f"{_DATA_PREFIX}{bytes.fromhex(body['data'].removeprefix(_DATA_PREFIX)).hex()}"
        content = (data / _ARRAYS).read_bytes()
        if xxhash.xxh3_64_hexdigest(content) != body["digest"]:
            raise DamagedFileError(f"{data / _ARRAYS} is damaged: its checksum does not match.")
        return _unpack(body["object"], safetensors.numpy.load(content), data, map_location)
    except (FileNotFoundError, KeyError, TypeError, ValueError, StopIteration) as error:
        raise DamagedFileError(f"The checkpoint {os.fspath(path)} is damaged or incomplete: {error}") from error

"""Our checkpoints, which hold data only."""

import contextlib
import math
import os
import shutil
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import xxhash

from .._io import documents, files
from .._io.errors import DamagedFileError
from .._io.files import PathLike, children
from .._io.locks import LOCK_NAME, locked
from .._tensor import Tensor
from ..core import devices, dtypes, placements
from ..core.base import Size, map_tensors, tensors_in
from ..core.layouts import WHOLE, Layout
from ..ops.creation import leaf
from ..store.snapshots import catalog
from ..store.snapshots.held import HeldSnapshot
from ..store.snapshots.snapshot import Snapshot
from ..transport.group import ALONE, Group
from ..transport.world import WORLD
from .foreign import FLAWS, ONEFLOW_INDEX, load_oneflow, load_pytorch

VERSION = 1
_KIND = "one-embedding checkpoint"
_INDEX = "checkpoint.json"
_ARRAYS = "tensors.safetensors"
_DATA_PREFIX = "checkpoint-data-"
_SNAPSHOT = "saved"
_SEQUENCES: dict[str, Any] = {"size": Size, "tuple": tuple, "list": list}


class _OwnCheckpoint(NamedTuple):
    body: dict[str, Any]  # of the index
    arrays: bytes


class _ForeignCheckpoint(NamedTuple):
    values: Any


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


def _unpack(
    node: Any,
    arrays: dict[str, np.ndarray],
    open_table: Callable[[int], Snapshot],
    device_for: Callable[[str], devices.DeviceLike],
) -> Any:
    """Undo `_Packer.pack`. `device_for` says where a tensor goes, given the device that it was saved from."""

    def unpack(child: Any) -> Any:
        return _unpack(child, arrays, open_table, device_for)

    if not isinstance(node, dict):
        return node
    (kind, value), *_ = node.items()
    if kind in ("tensor", "tensor_bytes"):
        array = (
            arrays[value]
            if kind == "tensor"
            else arrays[value].view(dtypes.from_numpy_dtype(node["dtype"])._numpy)[..., 0]
        )
        if node["requires_grad"] and array.dtype.kind in "biu":
            raise ValueError(f"a tensor of {array.dtype} cannot require gradients")
        return leaf(array, device_for(node["device"]), requires_grad=node["requires_grad"])
    if kind in ("array", "number"):
        return arrays[value] if kind == "array" else arrays[value][()]
    if kind == "table":
        return HeldSnapshot(open_table(int(value)))
    if kind in ("dict", "ordered_dict"):
        return (dict if kind == "dict" else OrderedDict)((unpack(key), unpack(item)) for key, item in value)
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](map(unpack, value))
    readers: dict[str, Any] = {"float": float, "dtype": dtypes.from_numpy_dtype}
    return readers[kind](value)


def _is_joint(obj: Any) -> bool:
    """Say whether the ranks hold `obj` between them."""
    if isinstance(obj, Mapping | list | tuple):
        return any(map(_is_joint, obj.values() if isinstance(obj, Mapping) else obj))
    return obj.snapshot.is_part if isinstance(obj, HeldSnapshot) else isinstance(obj, Tensor) and obj.is_global


def save(obj: Any, path: PathLike, global_dst_rank: int | None = None) -> None:
    """Write `obj`, with the rows of any table in it, to the folder `path`. A crash leaves the old or the new.

    With `global_dst_rank`, or if `obj` holds global tensors or sharded tables, all ranks must call it. That rank, or
    the first, writes all but the tables, of which each rank writes its shard. Global tensors are stored whole.
    """
    placements.check_rank("save", global_dst_rank or 0)
    packer, folder = _Packer(), Path(path)
    tree = packer.pack(obj)
    if WORLD.size > 1 and (global_dst_rank is not None or _is_joint(obj)):
        _write(packer, tree, folder, WORLD, writer=global_dst_rank or 0)
    else:
        _check_not_a_file(folder)
        with locked(folder):  # or ranks that each save the same weights would clear each other's data
            _write(packer, tree, folder, ALONE, writer=0)


def _check_not_a_file(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"save: {folder} is a file, but a checkpoint is a folder. Choose another path.")


def _write(packer: _Packer, tree: Any, folder: Path, group: Group, writer: int) -> None:
    """Fill a new data folder, point the index at it, which commits the save, and then remove the older data.

    The rank `writer` writes everything but the other ranks' shards of tables.
    """
    import safetensors.numpy

    writes = group.rank == writer
    data = folder / f"{_DATA_PREFIX}{group.all_gather_object('save', files.new_id())[0]}"
    try:
        with group.together("save"):
            if writes:
                _check_not_a_file(folder)
                files.make_folder(data)
                files.replace_file(data / _ARRAYS, content := safetensors.numpy.save(packer.arrays))
                for number, held in enumerate(packer.tables):
                    if not held.snapshot.is_part:
                        catalog.commit_under(data / f"table-{number}", _SNAPSHOT, held.snapshot)
        for number, held in enumerate(packer.tables):
            if held.snapshot.is_part:
                catalog.commit_under(data / f"table-{number}", _SNAPSHOT, held.snapshot)
        with group.together("save"):
            if writes:
                body = {"data": data.name, "digest": xxhash.xxh3_64_hexdigest(content), "object": tree}
                documents.write_document(folder / _INDEX, _KIND, VERSION, body)
    except BaseException:
        if writes and not _points_to(folder, data):
            shutil.rmtree(data, ignore_errors=True)
        raise
    with group.together("save"):
        for older in children(folder) if writes or packer.tables else ():
            if older.name.startswith(_DATA_PREFIX) and older != data:
                shutil.rmtree(older, ignore_errors=True)
        if writes:
            with contextlib.suppress(OSError):
                files.remove_drafts(folder / _INDEX)


def is_checkpoint(folder: Path) -> bool:
    return (folder / _INDEX).is_file()


def remove(folder: Path) -> None:
    """Remove what saves wrote in a folder, and the folder if nothing else is in it. No save may be under way."""
    for name in (_INDEX, LOCK_NAME):
        (folder / name).unlink(missing_ok=True)
    files.remove_drafts(folder / _INDEX)
    for data in folder.glob(f"{_DATA_PREFIX}*"):
        shutil.rmtree(data)
    with contextlib.suppress(OSError):
        folder.rmdir()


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
    placement there, or with `global_src_rank`, they become global, and whole on every rank. All ranks must make
    a call with `global_src_rank`.
    """
    placements.check_rank("load", global_src_rank or 0)
    place = map_location if isinstance(map_location, placements.placement) else None
    device = cast(Any, map_location if place is None else place.type)
    loaded = load_values(Path(path), device, WORLD, global_src_rank, support_pytorch_format)
    if place is not None or global_src_rank is not None:
        place = place or placements.placement.all("cpu")
        for tensor in tensors_in(loaded):
            tensor._layout = Layout(place, (placements.broadcast,) * place.ranks.ndim, WHOLE)
    return loaded


def load_values(
    path: Path, device: devices.DeviceLike | None, group: Group, reader: int | None, pytorch_too: bool = True
) -> Any:
    """`load` with local tensors. If one rank is the `reader`, all call it, and the others open only tables' shards."""

    def read() -> _OwnCheckpoint | _ForeignCheckpoint:
        if is_checkpoint(path):
            return _read_ours(path)
        if (path / ONEFLOW_INDEX).is_file():
            return _ForeignCheckpoint(load_oneflow(path, None))
        if path.is_file() and pytorch_too:
            return _ForeignCheckpoint(load_pytorch(path, None))
        raise FileNotFoundError(f"load: {path} is not a checkpoint folder: it has no {_INDEX} and no {ONEFLOW_INDEX}.")

    joint = reader is not None and group.size > 1
    found = group.on_one_rank("load", read, reader or 0) if joint else read()
    if isinstance(found, _ForeignCheckpoint):
        return map_tensors(lambda x: x.to(device), found.values)
    index, arrays = found

    def open_table(number: int) -> Snapshot:
        table = _data_folder(path, index) / f"table-{number}"
        return catalog.open_together(table, _SNAPSHOT, group) if joint else catalog.open_snapshot(table, _SNAPSHOT)

    def device_for(saved_from: str) -> devices.DeviceLike:
        own = saved_from if group.size == 1 else saved_from.partition(":")[0]  # each rank has its own GPU
        return device or own

    with _explaining_damage(path):
        return _unpack(index["object"], read_arrays(arrays, path), open_table, device_for)


def read_arrays(content: bytes, folder: Path) -> dict[str, np.ndarray]:
    import safetensors.numpy

    try:
        return safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError) as error:  # the second is for a dtype that NumPy lacks
        raise DamagedFileError(f"The weights in {folder} are damaged: {error}") from error


@contextlib.contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, *FLAWS) as error:
        raise DamagedFileError(f"The checkpoint {os.fspath(path)} is damaged or incomplete: {error}") from error


def _data_folder(path: Path, body: dict[str, Any]) -> Path:
    return path / f"{_DATA_PREFIX}{bytes.fromhex(body['data'].removeprefix(_DATA_PREFIX)).hex()}"


def _read_ours(path: Path) -> _OwnCheckpoint:
    body = documents.read_document(path / _INDEX, _KIND, VERSION)
    with _explaining_damage(path):
        arrays = _data_folder(path, body) / _ARRAYS
        if xxhash.xxh3_64_hexdigest(content := arrays.read_bytes()) != body["digest"]:
            raise DamagedFileError(f"{arrays} is damaged: its checksum does not match.")
    return _OwnCheckpoint(body, content)

"""Options that say where a table's rows live."""

import math
import os
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from ..store.errors import OptionError
from ..store.memory import MemoryStore
from ..store.paths import TablePath, shard_name
from ..store.protocols import Store
from ..store.rows import RowLayout
from .tables import Options, whole_number


def _amount(name: str, value: Any, zero_allowed: bool = False) -> Any:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf or (value == 0 and not zero_allowed):
        raise OptionError(f"{name} must be a number {'of at least' if zero_allowed else 'above'} 0, but got {value!r}.")
    return value


def _checked_path(path: Any) -> str | list[str]:
    entries = list(path) if isinstance(path, list | tuple) else [path]
    if not entries or not all(isinstance(entry, str | os.PathLike) and os.fspath(entry) for entry in entries):
        raise OptionError(f"persistent_path must be a path, or a list with one for each rank, but got {path!r}.")
    return [os.fspath(entry) for entry in entries] if isinstance(path, list | tuple) else os.fspath(path)


def check_block_size(physical_block_size: Any) -> None:
    if physical_block_size not in (512, 4096):
        raise OptionError(f"physical_block_size must be 512 or 4096, but got {physical_block_size!r}.")


def _store_options(
    caches: list[Options], path: Any, capacity: int, size_factor: Any, storage_dim: Any, physical_block_size: Any
) -> Options:
    check_block_size(physical_block_size)
    table = {"path": _checked_path(path), "physical_block_size": physical_block_size, "capacity_hint": capacity}
    return {
        "kv_store": {"caches": caches, "persistent_table": table},
        "size_factor": whole_number("size_factor", size_factor, 1),
        "storage_dim": -1 if storage_dim == -1 else whole_number("storage_dim", storage_dim, 1),
    }


def make_device_mem_store_options(
    persistent_path: TablePath,
    capacity: int,
    size_factor: int = 1,
    storage_dim: int = -1,
    physical_block_size: int = 4096,
) -> Options:
    """Keep every row in the device's memory, and snapshots under `persistent_path`.

    `capacity` is a hint: the table grows past it. Rows widen for the optimizer's state whatever `size_factor` says.
    """
    rows = int(_amount("capacity", capacity))
    caches = [{"policy": "full", "capacity": rows, "value_memory_kind": "device"}]
    return _store_options(caches, persistent_path, rows, size_factor, storage_dim, physical_block_size)


@dataclass(frozen=True)
class StorePlan:
    """Store options, checked."""

    path: TablePath
    shard: Path
    capacity: int
    stated_width: int

    @classmethod
    def read(cls, options: Any, dim: int) -> "StorePlan":
        try:
            caches, table = options["kv_store"]["caches"], options["kv_store"]["persistent_table"]
            path, capacity = _checked_path(table["path"]), table.get("capacity_hint", 0)
            storage_dim, size_factor = options.get("storage_dim", -1), options.get("size_factor", 1)
            policies = [cache["policy"] for cache in caches]
        except (KeyError, TypeError, AttributeError) as error:
            raise OptionError("store_options must come from make_device_mem_store_options or its kin.") from error
        if policies != ["full"]:
            raise OptionError(f"store_options has the caches {policies}, which is no known store.")
        width = (
            whole_number("size_factor", size_factor, 1) * dim
            if storage_dim == -1
            else whole_number("storage_dim", storage_dim, dim)
        )
        capacity = whole_number("capacity", capacity, 0)
        if isinstance(path, str):
            root = Path(path).absolute()  # a later chdir must not move the table
            return cls(root, root / shard_name(0, 1), capacity, width)
        if len(path) != 1:
            raise OptionError(
                f"persistent_path lists {len(path)} folders, but there is 1 rank. Give one for each rank."
            )
        shard = Path(path[0]).absolute()
        return cls([shard], shard, capacity, width)

    def make_store(self, folder: Path, layout: RowLayout) -> Store:
        return MemoryStore(layout, folder, self.capacity)

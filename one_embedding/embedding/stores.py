"""Options that say where a table's rows live."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from ..store.errors import OptionError
from ..store.protocols import Backing, Store
from ..store.rows import RowLayout
from ..store.snapshots.paths import TablePath, shard_name
from ..store.tiers.log import LogEngine
from ..store.tiers.memory import MemoryStore
from ..store.tiers.rocks import RocksRows, load_rocksdict
from ..store.tiers.tiered import CacheBudget, TieredStore
from ..transport.world import WORLD
from .tables import Options, whole_number

# The backings on disk. Each is made from a row layout and a working folder, which is wiped on opening and on closing.
ENGINES: dict[str, Callable[[RowLayout, Path], Backing]] = {"log": LogEngine, "rocksdb": RocksRows}
# What lies at the bottom of each list of caches. None is the disk.
_BACKINGS = {
    ("full device",): "device",
    ("lru device", "full host"): "host",
    ("lru device",): None,
    ("lru host",): None,
    ("lru device", "lru host"): None,
}


def _amount(name: str, value: Any, zero_allowed: bool = False) -> Any:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf or (value == 0 and not zero_allowed):
        raise OptionError(f"{name} must be a number {'of at least' if zero_allowed else 'above'} 0, but got {value!r}.")
    return value


def checked_path(path: Any, name: str = "persistent_path") -> str | list[str]:
    entries = list(path) if isinstance(path, list | tuple) else [path]
    if not entries or not all(isinstance(entry, str | os.PathLike) and os.fspath(entry) for entry in entries):
        raise OptionError(f"{name} must be a path, or a list with one for each shard, but got {path!r}.")
    return [os.fspath(entry) for entry in entries] if isinstance(path, list | tuple) else os.fspath(path)


def check_block_size(physical_block_size: Any) -> None:
    if physical_block_size not in (512, 4096):
        raise OptionError(f"physical_block_size must be 512 or 4096, but got {physical_block_size!r}.")


def _store_options(
    caches: list[Options], path: Any, capacity: int, size_factor: Any, storage_dim: Any, physical_block_size: Any
) -> Options:
    check_block_size(physical_block_size)
    table = {"path": checked_path(path), "physical_block_size": physical_block_size, "capacity_hint": capacity}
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
    return _store_options([_full("device", rows)], persistent_path, rows, size_factor, storage_dim, physical_block_size)


def _full(kind: str, rows: int) -> Options:
    return {"policy": "full", "capacity": rows, "value_memory_kind": kind}


def _cache(kind: str, megabytes: float) -> Options:
    return {"policy": "lru", "cache_memory_budget_mb": megabytes, "value_memory_kind": kind}


def make_cached_host_mem_store_options(
    cache_budget_mb: float,
    persistent_path: TablePath,
    capacity: int,
    size_factor: int = 1,
    storage_dim: int = -1,
    physical_block_size: int = 4096,
) -> Options:
    """Keep every row in host memory, behind a cache on the device of at most `cache_budget_mb` MiB."""
    rows = int(_amount("capacity", capacity))
    caches = [_cache("device", _amount("cache_budget_mb", cache_budget_mb)), _full("host", rows)]
    return _store_options(caches, persistent_path, rows, size_factor, storage_dim, physical_block_size)


def make_cached_ssd_store_options(
    cache_budget_mb: float,
    persistent_path: TablePath,
    capacity: int | None = None,
    size_factor: int = 1,
    storage_dim: int = -1,
    physical_block_size: int = 4096,
    host_cache_budget_mb: float = 0,
    *,
    engine: str = "log",
) -> Options:
    """Keep the rows on disk under `persistent_path`, behind a cache on the device, one on the host, or both.

    The "log" engine indexes the keys in memory. "rocksdb" is slower, and keeps its index on disk.
    """
    budgets = {
        "device": _amount("cache_budget_mb", cache_budget_mb, zero_allowed=True),
        "host": _amount("host_cache_budget_mb", host_cache_budget_mb, zero_allowed=True),
    }
    if not any(budgets.values()):
        raise OptionError("cache_budget_mb or host_cache_budget_mb must be above 0.")
    caches = [_cache(kind, megabytes) for kind, megabytes in budgets.items() if megabytes]
    rows = 0 if capacity is None else int(_amount("capacity", capacity))
    options = _store_options(caches, persistent_path, rows, size_factor, storage_dim, physical_block_size)
    if _checked_engine(engine) != "log":  # the default leaves the options as OneFlow's
        options["kv_store"]["persistent_table"]["engine"] = engine
    return options


def _checked_engine(engine: Any) -> str:
    if engine not in list(ENGINES):
        raise OptionError(f"engine must be {' or '.join(map(repr, ENGINES))}, but got {engine!r}.")
    if engine == "rocksdb":
        load_rocksdict()
    return str(engine)


@dataclass(frozen=True)
class StorePlan:
    """Store options, checked."""

    path: TablePath
    shard: Path
    capacity: int
    stated_width: int
    caches: tuple[CacheBudget, ...]
    backing: str  # "device", "host" or one of `ENGINES`

    @classmethod
    def read(cls, options: Any, dim: int) -> "StorePlan":
        try:
            tiers, table = options["kv_store"]["caches"], options["kv_store"]["persistent_table"]
            path, capacity = checked_path(table["path"]), table.get("capacity_hint", 0)
            storage_dim, size_factor = options.get("storage_dim", -1), options.get("size_factor", 1)
            shape = tuple(f"{tier['policy']} {tier['value_memory_kind']}" for tier in tiers)
            caches = tuple(
                CacheBudget(tier["value_memory_kind"], int(_amount("A budget", tier["cache_memory_budget_mb"]) * 2**20))
                for tier in tiers
                if tier["policy"] == "lru"
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise OptionError("store_options must come from make_device_mem_store_options or its kin.") from error
        if shape not in _BACKINGS:
            raise OptionError(f"store_options has the caches {list(shape)}, which is no known store.")
        backing = _BACKINGS[shape] or _checked_engine(table.get("engine", "log"))
        if storage_dim == -1:
            storage_dim = whole_number("size_factor", size_factor, 1) * dim
        own_capacity = -(-whole_number("capacity", capacity, 0) // WORLD.size)
        settings = own_capacity, whole_number("storage_dim", storage_dim, dim), caches, backing
        if isinstance(path, str):
            root = Path(path).absolute()  # a later chdir must not move the table
            return cls(root, root / shard_name(WORLD.rank, WORLD.size), *settings)
        if len(path) != WORLD.size:
            ranks = "is 1 rank" if WORLD.size == 1 else f"are {WORLD.size} ranks"
            raise OptionError(f"persistent_path lists {len(path)} folders, but there {ranks}. Give one for each rank.")
        shards = [Path(folder).absolute() for folder in path]
        return cls(list(dict.fromkeys(shards)), shards[WORLD.rank], *settings)

    def make_store(self, folder: Path, layout: RowLayout, device: str) -> Store:
        if self.backing == "device":
            return MemoryStore(layout, folder, self.capacity, "device", device)
        if self.backing == "host":
            return TieredStore(self.caches, MemoryStore(layout, folder, self.capacity, "host"), device)
        return TieredStore(self.caches, ENGINES[self.backing](layout, folder), device)

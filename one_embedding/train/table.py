"""A run's tables. Keys are hashed with their column's name, so all columns share one table of embeddings."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from ..core import dtypes
from ..embedding import stores
from ..embedding.modules import Embedding
from ..embedding.tables import Options, make_constant_initializer, make_normal_initializer, make_uniform_initializer
from .models import Network
from .options import Machine
from .ranking_model import column_dims

_COUNTERS_PER_VALUE, _MAX_COUNTERS_MB = 4, 256
NO_KEY = 0  # reads as zeros in the table of rates, and gets no row there


def _store_options(machine: Machine, path: Path, capacity: int) -> Options:
    if machine.store == "cached_ssd":
        return stores.make_cached_ssd_store_options(machine.cache_mb, path, engine=machine.engine)
    if machine.store == "cached_host_mem":
        return stores.make_cached_host_mem_store_options(machine.cache_mb, path, capacity)
    return stores.make_device_mem_store_options(path, capacity)


def make_table(
    settings: Any, network: Network | None, machine: Machine, path: Path, capacity: int, values: int
) -> Embedding:
    """`values` is about how many it will meet, repeats included, which sizes the admission counters.

    Without a `network`, a row is just an embedding.
    """
    if settings.init_std is None:  # as in runs before format version 3
        spread = 0.01 if getattr(network, "uses_weights", False) else 0.05
        initializer = make_uniform_initializer(-spread, spread)
    else:
        initializer = make_normal_initializer(0, settings.init_std)
    megabytes = min(2 ** math.ceil(math.log2(max(values * _COUNTERS_PER_VALUE / 2**20, 1))), _MAX_COUNTERS_MB)
    store_options = _store_options(machine, path, capacity)
    return Embedding(
        "ids", column_dims(network, settings.dim), dtypes.float32, dtypes.int64, None, store_options,
        initializer, seed=settings.seed,
        admit_after=settings.admit_after, admission_mb=megabytes, max_rows=settings.max_rows, max_age=settings.max_age,
        eviction_policy=settings.eviction_policy or "lru", row_dtype=getattr(dtypes, settings.row_dtype or "float32"),
    )  # fmt: skip


def make_rates_table(settings: Any, labels: int, machine: Machine, path: Path, capacity: int) -> Embedding:
    """A row is a value's count, and the sum of each label. Its rows are short, so it gets a smaller cache."""
    store_options = _store_options(dataclasses.replace(machine, cache_mb=machine.cache_mb / 4), path, capacity)
    return Embedding(
        "rates", 1 + labels, dtypes.float32, dtypes.int64, None, store_options, make_constant_initializer(0), NO_KEY,
        max_rows=settings.max_rows, max_age=settings.max_age, eviction_policy=settings.eviction_policy or "lru",
    )  # fmt: skip

"""Embedding tables: what OneFlow calls `oneflow.one_embedding`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._io.files import PathLike
from .embedding.keys import hash_keys
from .embedding.modules import Embedding, MultiTableEmbedding, MultiTableMultiColumnEmbedding
from .embedding.optimizers import Ftrl, Optimizer, RowWiseAdagrad, SmartDecayAdam
from .embedding.stores import (
    make_cached_host_mem_store_options,
    make_cached_ssd_store_options,
    make_device_mem_store_options,
)
from .embedding.tables import (
    make_column_options,
    make_constant_initializer,
    make_normal_initializer,
    make_table,
    make_table_options,
    make_trunc_normal_initializer,
    make_uniform_initializer,
)
from .export.offline import make_persistent_table_reader, make_persistent_table_writer, open_table

if TYPE_CHECKING:
    from .serving.model import Model

__all__ = [
    "Embedding",
    "Ftrl",
    "MultiTableEmbedding",
    "MultiTableMultiColumnEmbedding",
    "Optimizer",
    "RowWiseAdagrad",
    "SmartDecayAdam",
    "hash_keys",
    "load_model",
    "make_cached_host_mem_store_options",
    "make_cached_ssd_store_options",
    "make_column_options",
    "make_constant_initializer",
    "make_device_mem_store_options",
    "make_normal_initializer",
    "make_persistent_table_reader",
    "make_persistent_table_writer",
    "make_table",
    "make_table_options",
    "make_trunc_normal_initializer",
    "make_uniform_initializer",
    "open_table",
]


def load_model(path: PathLike, network: Any = None, refresh_every: float | None = None, exact: bool = False) -> "Model":
    """Open a run or a serving export. The result's `predict(columns)` scores raw values, and `labels` names outputs.

    A retrieval model has `recommend` and `similar` instead. With `exact`, they score every item of a large catalogue.

    A model on an export follows the deltas that are applied to it. A call waits for a new version to load, unless
    `refresh_every` gives the seconds at which a thread looks for one. A run of your own module needs that `network`
    again, unless the `serve` extra is installed and the module could be traced.
    """
    from .serving.model import Model

    return Model(Path(path), network, refresh_every, exact)

"""Embedding tables: what OneFlow calls `oneflow.one_embedding`."""

from .embedding.keys import hash_keys
from .embedding.modules import Embedding, MultiTableEmbedding, MultiTableMultiColumnEmbedding
from .embedding.offline import make_persistent_table_reader, make_persistent_table_writer, open_table
from .embedding.optimizers import Ftrl, Optimizer, SmartDecayAdam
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

__all__ = [
    "Embedding",
    "Ftrl",
    "MultiTableEmbedding",
    "MultiTableMultiColumnEmbedding",
    "Optimizer",
    "SmartDecayAdam",
    "hash_keys",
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

"""The CPU kernels, compiled by Numba on first use and cached on disk."""

from .cache import cache_remember, cache_touch, cache_victims
from .dedup import check_ids, deduplicate, group_positions, lowest_tables
from .gather import copy_rows, gather
from .hashing import hash_texts, record_checksums, trim_fields
from .index import index_assign, index_claim, index_erase, index_find, index_grow, new_index
from .initial import initial_values
from .interaction import dot_interaction, dot_interaction_backward
from .linear import linear, linear_backward
from .memory import GrowingArray, empty
from .reading import read_scattered
from .update import reduce_gradients, update_dense, update_rows

__all__ = [
    "GrowingArray",
    "cache_remember",
    "cache_touch",
    "cache_victims",
    "check_ids",
    "copy_rows",
    "deduplicate",
    "dot_interaction",
    "dot_interaction_backward",
    "empty",
    "gather",
    "group_positions",
    "hash_texts",
    "index_assign",
    "index_claim",
    "index_erase",
    "index_find",
    "index_grow",
    "initial_values",
    "linear",
    "linear_backward",
    "lowest_tables",
    "new_index",
    "read_scattered",
    "record_checksums",
    "reduce_gradients",
    "trim_fields",
    "update_dense",
    "update_rows",
]

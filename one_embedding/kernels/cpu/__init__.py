"""The CPU kernels, compiled by Numba on first use and cached on disk.

Hashing, records, file reads, pooling by key and fused normalisation exist only here.
"""

from .admission import admission_check, admission_count, admission_lines
from .bags import pool_bags, pool_keys, spread_bags
from .cache import cache_remember, cache_touch, cache_victims
from .dedup import check_ids, deduplicate, group_positions, lowest_tables
from .gather import copy_rows, gather
from .hashing import hash_texts, trim_fields
from .index import (
    ERASING_LEAVES_MARKS,
    count_found,
    index_assign,
    index_claim,
    index_erase,
    index_find,
    index_scan,
    new_index,
)
from .initial import initial_values
from .interaction import dot_interaction, dot_interaction_backward
from .linear import linear, linear_backward, log_loss
from .memory import GrowingArray, empty
from .narrow import pack_rows, unpack_rows
from .normalisation import standardise, standardise_backward
from .queueing import STEPS_AHEAD, Counter, aside, download, mark, settle, upload, used
from .reading import read_scattered
from .records import decode_records, encode_records, record_checksums
from .update import reduce_bag_gradients, reduce_gradients, scale_by_row, update_dense, update_rows

__all__ = [
    "ERASING_LEAVES_MARKS",
    "STEPS_AHEAD",
    "Counter",
    "GrowingArray",
    "admission_check",
    "admission_count",
    "admission_lines",
    "aside",
    "cache_remember",
    "cache_touch",
    "cache_victims",
    "check_ids",
    "copy_rows",
    "count_found",
    "decode_records",
    "deduplicate",
    "dot_interaction",
    "dot_interaction_backward",
    "download",
    "empty",
    "encode_records",
    "gather",
    "group_positions",
    "hash_texts",
    "index_assign",
    "index_claim",
    "index_erase",
    "index_find",
    "index_scan",
    "initial_values",
    "linear",
    "linear_backward",
    "log_loss",
    "lowest_tables",
    "mark",
    "new_index",
    "pack_rows",
    "pool_bags",
    "pool_keys",
    "read_scattered",
    "record_checksums",
    "reduce_bag_gradients",
    "reduce_gradients",
    "scale_by_row",
    "settle",
    "spread_bags",
    "standardise",
    "standardise_backward",
    "trim_fields",
    "unpack_rows",
    "update_dense",
    "update_rows",
    "upload",
    "used",
]

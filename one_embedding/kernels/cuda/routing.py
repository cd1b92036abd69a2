"""Launchers for what several ranks need."""

import numpy as np

from ..arrays import Array
from .launch import kernel

__all__ = ["admission_add", "counter_owners", "shard_owners"]


def shard_owners(keys: Array, count: Array, mask: int, ranks: int, owners: Array) -> None:
    kernel("routing.cu", "shard_owners")(len(owners), keys, count, mask, ranks, owners, len(owners))


def counter_owners(keys: Array, count: Array, lines: int, ranks: int, owners: Array) -> None:
    kernel("routing.cu", "counter_owners")(len(owners), keys, count, lines, ranks, owners, len(owners))


def admission_add(keys: Array, times: Array, limit: int, counters: Array) -> None:
    words = counters.view(np.uint32)
    kernel("admission.cu", "admission_add")(len(keys), keys, times, len(keys), limit, words, len(counters))

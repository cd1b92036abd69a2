"""Launchers for the kernels of a cache. The CPU's kernels of the same names describe the calls."""

import numpy as np

from ..arrays import Array, cupy
from .launch import kernel

__all__ = ["cache_remember", "cache_touch", "cache_victims"]


def cache_touch(slots: Array, heat: Array, clock: Array) -> None:
    kernel("cache.cu", "cache_touch")(len(slots), slots, len(slots), heat, clock)


def cache_victims(heat: Array, pins: Array, most_hot: int, clock: Array, victims: Array, count: Array) -> None:
    sweep, wanted = cupy().zeros(3, np.int64), len(victims)
    kernel("cache.cu", "cache_sweep")(wanted, heat, len(heat), pins, most_hot, clock, victims, wanted, sweep)
    kernel("cache.cu", "cache_rest")(1, len(heat), clock, wanted, sweep, count)


def cache_remember(keys: Array, salt: int, history: Array, recalled: Array) -> None:
    kernel("cache.cu", "cache_remember")(len(keys), keys, len(keys), salt, history, len(history), recalled)

"""Choosing the rows to forget. The choice depends only on keys and usage, so on neither the store nor the ranks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ...kernels import codes
from ...transport.group import Group
from ..index import KeyIndex

_SLACK = 20  # a full table drops one row in so many, and is then left alone until it has filled again
_SWEEPS_PER_AGE = 8
_NOTHING = np.empty(0, np.int64)
Usage = tuple[np.ndarray, np.ndarray]  # keys, and their rows' usage
_NO_USAGE = _NOTHING, np.empty((0, 2), np.uint32)


@dataclass(frozen=True)
class Limits:
    max_rows: int | None = None
    max_age: int | None = None
    policy: str = "lru"

    def due(self, step: int, rows: int) -> "Limits | None":
        """Return what a table with these limits must evict down to after this step, or None if nothing is due."""
        is_full = self.max_rows is not None and rows > self.max_rows
        is_time = self.max_age is not None and step % max(self.max_age // _SWEEPS_PER_AGE, 1) == 0
        target = self.max_rows - self.max_rows // _SLACK if self.max_rows is not None and is_full else None
        return Limits(target, self.max_age, self.policy) if is_full or is_time else None


def _total(group: Group, count: int) -> int:
    return sum(group.exchange_counts("choosing rows to evict", count))


def _nth_smallest(group: Group, ordered: np.ndarray, wanted: int) -> int:
    """Return the least number that `wanted` of all ranks' sorted values do not exceed."""
    low, high = -(2**63), 2**63 - 1
    while low < high:
        middle = (low + high) // 2
        if _total(group, int(ordered.searchsorted(middle, "right"))) >= wanted:
            high = middle
        else:
            low = middle + 1
    return low


class _Candidates:
    """The rows of least worth so far, of which at least `wanted` are kept."""

    def __init__(self, wanted: int) -> None:
        self._wanted, self._bound = wanted, 2**63 - 1
        self._worth, self._keys = [_NOTHING], [_NOTHING]

    def add(self, worth: np.ndarray, keys: np.ndarray) -> None:
        low = np.flatnonzero(worth <= self._bound)
        self._worth.append(worth[low])
        self._keys.append(keys[low])
        if sum(map(len, self._worth[1:])) > max(self._wanted, len(self._worth[0])):
            worth, keys = np.concatenate(self._worth), np.concatenate(self._keys)
            self._bound = int(np.partition(worth, self._wanted - 1)[self._wanted - 1])
            low = np.flatnonzero(worth <= self._bound)
            self._worth, self._keys = [worth[low]], [keys[low]]

    def remove(self, unwanted: KeyIndex) -> None:
        worth, keys = np.concatenate(self._worth), np.concatenate(self._keys)
        kept = unwanted.find(keys) < 0
        self._worth, self._keys = [worth[kept]], [keys[kept]]

    def least(self, group: Group, wanted: int) -> np.ndarray:
        """Return this rank's keys among the `wanted` least of all ranks. At equal worth, lower keys go first."""
        worth, keys = np.concatenate(self._worth), np.concatenate(self._keys)
        edge = _nth_smallest(group, np.sort(worth), wanted)
        below, tied = keys[worth < edge], np.sort(keys[worth == edge])
        last_tied = _nth_smallest(group, tied, wanted - _total(group, len(below)))
        return np.concatenate([below, tied[tied <= last_tied]])


def _worth(usage: np.ndarray, policy: str) -> np.ndarray:
    worth = usage[:, codes.LAST_STEP].astype(np.int64)
    if policy == "lfu":
        worth |= usage[:, codes.UPDATE_COUNT].clip(max=2**31 - 2).astype(np.int64) << 32
    return worth


def victims(
    group: Group, scan: Callable[[], Iterable[Usage]], limits: Limits, step: int, rows: int, updated: Usage = _NO_USAGE
) -> np.ndarray:
    """Return this rank's keys to erase, from one pass over their usage. `rows` counts those of all ranks.

    Ahead of a step, `updated` is what that will make of its keys' usage, and overrides the scan.
    """
    excess = 0 if limits.max_rows is None else max(rows - limits.max_rows, 0)
    oldest = 0 if limits.max_age is None else step - limits.max_age
    updated_keys, updated_usage = updated
    # The scan has outdated usage for the updated keys. They are cheaper to take out afterwards, from the few
    # candidates, so keep that many candidates more.
    old_keys, candidates = [_NOTHING], _Candidates(excess + len(updated_keys))
    with group.together("reading the usage of rows"):
        for keys, usage in scan():
            old = np.flatnonzero(usage[:, codes.LAST_STEP] < oldest) if oldest > 0 else _NOTHING
            old_keys.append(keys[old])
            if excess:
                worth = _worth(usage, limits.policy)
                worth[old] = 2**63 - 1
                candidates.add(worth, keys)
    overridden, expired = KeyIndex(), np.concatenate(old_keys)
    overridden.assign(updated_keys, np.zeros(len(updated_keys), np.int64))
    expired = expired[overridden.find(expired) < 0]
    more = excess - _total(group, len(expired))
    if more <= 0:
        return expired
    candidates.remove(overridden)
    candidates.add(_worth(updated_usage, limits.policy), updated_keys)
    return np.concatenate([expired, candidates.least(group, more)])

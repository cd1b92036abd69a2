"""Each user's items, oldest first. They are grouped through a sort on disk, and read through memory maps."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...store.rows import Rows
from ...store.sorting import sorted_rows
from ..columns import plain
from ..ragged import Ragged, places_in
from .files import Events

_USERS_AT_ONCE, _ITEMS_AT_ONCE = 1 << 16, 1 << 21
_KNOWN, _NEW, _HELD = range(3)
_RECORD = np.dtype([("item", np.int64), ("time", np.float64), ("row", np.int64), ("stage", np.int32)])
COLUMNS = {"key": pa.int64(), "items": pa.large_list(pa.int64())}


class Block(NamedTuple):
    """Some users, with their items in memory."""

    users: np.ndarray
    items: Ragged
    known: np.ndarray  # how many of each one's first items an earlier run has learnt from
    held: np.ndarray  # how many of the last ones are held out


class _Spill:
    """An array of int64 that grows in a file with no name."""

    def __init__(self) -> None:
        self._file, self.size = tempfile.TemporaryFile(), 0  # noqa: SIM115 - `finish` closes it

    def add(self, values: Any) -> None:
        self._file.write(np.ascontiguousarray(values, np.int64).data)
        self.size += len(values)

    def finish(self) -> np.ndarray:
        with self._file as file:
            file.flush()
            return np.asarray(np.memmap(file, np.int64, "r")) if self.size else np.empty(0, np.int64)


@dataclass(frozen=True)
class Histories:
    """The fields are those of a `Block`, for all users, in order of key."""

    users: np.ndarray
    items: Ragged
    known: np.ndarray
    held: np.ndarray

    @classmethod
    def of_blocks(cls, blocks: Iterable[Block]) -> "Histories":
        users, offsets, items, known, held = (_Spill() for _ in range(5))
        offsets.add([0])
        for block in blocks:
            users.add(block.users)
            offsets.add(block.items.offsets[1:] + items.size)
            items.add(block.items.values)
            known.add(block.known)
            held.add(block.held)
        return cls(users.finish(), Ragged(offsets.finish(), items.finish()), known.finish(), held.finish())

    @classmethod
    def of_table(cls, table: Any) -> "Histories":
        none = np.broadcast_to(np.int64(0), len(table))
        return cls(plain(table["key"]).to_numpy(), Ragged.of_arrow(plain(table["items"])), none, none)

    def to_table(self) -> Any:
        return pa.table({"key": self.users, "items": self.items.to_arrow()})

    def of(self, users: np.ndarray) -> Ragged:
        """An unknown user has no items."""
        return self.items.take(places_in(self.users, users))

    def blocks(self) -> Iterator[Block]:
        offsets, start = self.items.offsets, 0
        while start < len(self.users):
            fitting = int(offsets.searchsorted(offsets[start] + _ITEMS_AT_ONCE, "right")) - 1
            stop = max(min(start + _USERS_AT_ONCE, fitting), start + 1)
            items = Ragged(
                offsets[start : stop + 1] - offsets[start], self.items.values[offsets[start] : offsets[stop]]
            )
            yield Block(self.users[start:stop], items, self.known[start:stop], self.held[start:stop])
            start = stop


def _to_sort(batches: Iterable[tuple[np.ndarray, np.ndarray, Any, int]]) -> Iterator[Rows]:
    """Pack users, items, times and a stage into the rows that the store can sort."""
    rows = 0
    for users, items, times, stage in batches:
        records = np.empty(len(users), _RECORD)
        records["item"], records["time"], records["stage"] = items, times, stage
        records["row"], rows = np.arange(rows, rows + len(users)), rows + len(users)
        if len(users):
            yield Rows.unused(users, records.view(np.float32).reshape(len(users), -1))


def _whole_users(batches: Iterable[Rows]) -> Iterator[Rows]:
    """A batch's last user may go on in the next one."""
    waiting: list[Rows] = []
    for rows in batches:
        if (last := int((rows.keys == rows.keys[-1]).argmax())) > 0:
            yield Rows.join([*waiting, rows.take(slice(last))])
            waiting = []
        waiting.append(rows.take(slice(last, None)))
    if waiting:
        yield Rows.join(waiting)


def _block(rows: Rows) -> Block:
    records = np.ascontiguousarray(rows.values).view(_RECORD)[:, 0]
    records = records[np.lexsort([records["row"], records["time"], records["stage"], rows.keys.view(np.uint64)])]
    users, lengths = np.unique(rows.keys.view(np.uint64), return_counts=True)
    items = Ragged.of_lengths(lengths, records["item"])
    known, new, held = (items.where(records["stage"] == stage) for stage in (_KNOWN, _NEW, _HELD))
    if len(known.values):
        known = known.where(~known.are_in(new))  # the new files may hold the old events again
    return Block(users.view(np.int64), known.followed_by(new).followed_by(held), known.lengths, held.lengths)


def group_by_user(events: Iterable[Events], held: Iterable[Events] = (), known: Histories | None = None) -> Histories:
    """A user's `known` items come first, and the `held` ones last. Events of one time keep the order of their rows."""
    known_blocks = () if known is None else known.blocks()
    batches = itertools.chain(
        ((one.users[one.items.owners], one.items.values, 0, _KNOWN) for one in known_blocks),
        ((one.users.keys, one.items.keys, one.times, _NEW) for one in events),
        ((one.users.keys, one.items.keys, one.times, _HELD) for one in held),
    )
    return Histories.of_blocks(map(_block, _whole_users(sorted_rows(_to_sort(batches), _RECORD.itemsize // 4))))

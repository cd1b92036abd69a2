"""What a table needs from the place that keeps its rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from ..kernels.arrays import Array
from .rows import RowLayout, Rows
from .snapshots.segment import Segment
from .snapshots.snapshot import RowSource


@dataclass(frozen=True)
class Located:
    """Where kernels find a batch's rows: key k is `values[slots[k]]`, or has no row if that slot is negative."""

    values: Array
    usage: Array
    slots: Array
    is_copy: bool = False
    pins: Sequence[Any] = ()  # keep the rows in a cache for as long as they live


class Store(Protocol):
    """Keys are distinct and padded, with `count` of them in use. A call that raises has changed no row.

    A `Located` is valid until the next `commit`, `erase`, `drop` or `widen`.
    """

    @property
    def layout(self) -> RowLayout: ...

    @property
    def survives_fork(self) -> bool:
        """Asked in a forked process: whether its copy of the store is whole, and all its own."""

    def __len__(self) -> int: ...

    def locate(self, keys: Array, count: Array, pin: bool) -> Located:
        """Bring rows within the kernels' reach. `pin` says that an update will follow."""

    def claim(self, keys: Array, count: Array, located: Located) -> Located:
        """Give every key a slot. The caller fills the new ones, whose usage is zero, and then commits."""

    def commit(self, keys: Array, found: Located, updated: Located, must_succeed: bool) -> None:
        """Keep the rows that kernels have updated, given the results of `locate` and `claim`, less any slot of -1.

        If it `must_succeed`, rows that the disk refuses stay in memory until `catch_up`.
        """

    def catch_up(self) -> None:
        """Write the rows that a commit had to keep in memory. It comes before the next commit."""

    def erase(self, keys: np.ndarray) -> object:
        """Forget the rows of these keys, which are on the host and not padded."""

    def drop(self, keys: np.ndarray) -> None:
        """`erase` keys that all have rows. It opens, reads and writes no file, so no disk can make it fail."""

    def usages(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield every row's key and usage, on the host."""

    def prefetch(self, keys: Array, count: Array) -> None:
        """Start bringing up rows that will be located soon."""

    def widen(self, layout: RowLayout, tail: Array) -> None:
        """Change to a layout with more state, appending the values `tail` to each row."""

    def moved(self, device: str) -> "Store":
        """Return the store to use from now on, with the same rows, whose kernels run on another device."""

    def seal(self, step: int) -> list[Segment]:
        """Return durable segments that hold every row."""

    def restore(self, source: RowSource) -> None:
        """Fill a new store with the first `layout.width` values of each of the source's rows."""

    def stats(self) -> list[dict[str, Any]]:
        """Describe each tier, fastest first."""

    def close(self) -> None: ...


class Tier(Protocol):
    """What a cache needs below it. Keys are distinct, on the host. One thread may `get` while another `put`s."""

    def get(self, keys: Array, ahead: bool = False) -> Located:
        """Return copies of the rows. `ahead` says that no lookup has asked for them yet."""

    def put(self, rows: Rows) -> None:
        """Store all of the rows, or raise and store none."""


class Backing(Tier, Protocol):
    """The lowest tier. Beyond `get`, `put`, `erase` and `drop`, it is called with no change left in a cache."""

    @property
    def layout(self) -> RowLayout: ...

    def with_more_state(self, layout: RowLayout, tail: Array, rows: int) -> "Backing":
        """Return the tier to use from now on. `rows` is the number of distinct keys, which an engine may not know."""

    def erase(self, keys: np.ndarray) -> np.ndarray:
        """Forget rows, whatever the caches hold, and say which keys had one."""

    def drop(self, keys: np.ndarray) -> None:
        """Forget any rows of these keys, without using a file."""

    def usages(self, rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield every row's key and usage."""

    def seal(self, step: int, rows: int) -> list[Segment]:
        """Return durable segments that hold every row. A tier with a format of its own has a `Chain` write them."""

    def restore(self, source: RowSource) -> None:
        """Fill a new tier with the first `layout.width` values of each of the source's rows."""

    def stats(self) -> list[dict[str, Any]]: ...

    def close(self) -> None: ...


B = TypeVar("B", bound=Backing)


def refilled(new: B, old: B, contents: Iterable[Rows], tail: Array) -> B:
    """Copy a tier's rows into a wider one, and close whichever is then not needed."""
    try:
        for rows in contents:
            new.put(rows._replace(values=np.hstack([rows.values, np.broadcast_to(tail, (len(rows.keys), len(tail)))])))
    except BaseException:
        new.close()
        raise
    old.close()
    return new


def tier_stats(
    tier: str, rows: int, nbytes: int, index_bytes: int, hits: int, misses: int, evictions: int = 0, **more: int
) -> dict[str, Any]:
    counts = {"rows": rows, "bytes": nbytes, "index_bytes": index_bytes, "hits": hits, "misses": misses}
    return {"tier": tier, **{name: int(value) for name, value in {**counts, "evictions": evictions, **more}.items()}}

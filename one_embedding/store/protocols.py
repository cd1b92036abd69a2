"""What a table needs from the place that keeps its rows."""

from dataclasses import dataclass
from typing import Any, Protocol

from ..kernels.arrays import Array
from .rows import RowLayout
from .segment import Segment
from .snapshot import RowSource


@dataclass(frozen=True)
class Located:
    """Where kernels find a batch's rows: key k is `values[slots[k]]`, or has no row if that slot is negative."""

    values: Array
    usage: Array
    slots: Array
    pin: object = None  # keeps the rows in a cache for as long as it lives


class Store(Protocol):
    """Keys are distinct and padded, with `count` of them in use. A call that raises has changed no row.

    A `Located` is valid until the next `commit` or `widen`.
    """

    @property
    def layout(self) -> RowLayout: ...

    def __len__(self) -> int: ...

    def locate(self, keys: Array, count: Array, pin: bool) -> Located:
        """Bring rows within the kernels' reach. `pin` says that an update will follow."""

    def claim(self, keys: Array, count: Array, located: Located) -> Located:
        """Give every key a slot. The caller fills the new ones, whose usage is zero, and then commits."""

    def commit(self, keys: Array, count: Array, located: Located) -> None:
        """Keep the rows that kernels have updated."""

    def prefetch(self, keys: Array, count: Array) -> None:
        """Start bringing up rows that will be located soon."""

    def widen(self, layout: RowLayout, tail: Array) -> None:
        """Change to a layout with more state, appending the values `tail` to each row."""

    def seal(self, step: int) -> list[Segment]:
        """Return durable segments that hold every row."""

    def restore(self, source: RowSource) -> None:
        """Fill a new store with the first `layout.width` values of each of the source's rows."""

    def stats(self) -> list[dict[str, Any]]:
        """Describe each tier, fastest first."""

    def close(self) -> None: ...


def tier_stats(
    tier: str, rows: int, nbytes: int, index_bytes: int, hits: int, misses: int, evictions: int = 0, **more: int
) -> dict[str, Any]:
    counts = {"rows": rows, "bytes": nbytes, "index_bytes": index_bytes, "hits": hits, "misses": misses}
    return {"tier": tier, **{name: int(value) for name, value in {**counts, "evictions": evictions, **more}.items()}}

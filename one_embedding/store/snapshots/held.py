"""Snapshots that live in state dicts."""

import weakref
from typing import Any

from .snapshot import Snapshot

_by_name: "weakref.WeakValueDictionary[str, HeldSnapshot]" = weakref.WeakValueDictionary()


class HeldSnapshot(str):
    """The name of a hidden snapshot, which keeps that snapshot's files open.

    The snapshot has no folder, so the system frees its disk space with the last reference, also after a crash.
    """

    snapshot: Snapshot

    def __new__(cls, snapshot: Snapshot) -> "HeldSnapshot":
        name = f".state-{snapshot.description.snapshot_id}"
        held = super().__new__(cls, name)
        held.snapshot = snapshot
        _by_name[name] = held  # under the plain string, since `held` as a key would keep itself alive
        return held

    def __copy__(self) -> "HeldSnapshot":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "HeldSnapshot":
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise TypeError("A pickle cannot hold a table's rows. Save the state dict with one_embedding.save.")


def held_snapshot(name: object) -> Snapshot | None:
    """Return the hidden snapshot of this name, if one is alive."""
    if isinstance(name, HeldSnapshot):
        return name.snapshot
    held = _by_name.get(name) if isinstance(name, str) else None
    return None if held is None else held.snapshot

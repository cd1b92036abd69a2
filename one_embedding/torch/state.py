"""A table's entry in a PyTorch state dict."""

import dataclasses
import json
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from ..store.rows import Rows
from ..store.snapshots.manifest import Description
from ..store.snapshots.snapshot import RowSource, Snapshot


@dataclasses.dataclass(frozen=True)
class TableState:
    """A hidden snapshot, which costs no memory. Pickling it, as `torch.save` does, reads all rows into tensors."""

    snapshot: Snapshot

    def __deepcopy__(self, memo: Any) -> "TableState":
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.snapshot.is_part:
            shards = self.snapshot.total_shards
            raise TypeError(f"This rank has one of {shards} shards of a table. Save it with save_snapshot(name).")
        saved, count, start = self.snapshot.description, self.snapshot.rows, 0
        whole = Rows.unused(np.empty(count, np.int64), np.empty((count, saved.layout.width), np.float32))
        for rows in self.snapshot.scan():
            for target, part in zip(whole, rows, strict=True):
                target[start : start + len(part)] = part
            start += len(rows.keys)
        entries = {name: torch.from_numpy(part.view(f"i{part.itemsize}")) for name, part in whole._asdict().items()}
        files = {
            name: torch.frombuffer(bytearray(data), dtype=torch.uint8) for name, data in self.snapshot.files.items()
        }
        return OrderedDict, (
            [("description", json.dumps(dataclasses.asdict(saved))), ("files", files), *entries.items()],
        )


class _Unpickled:
    label = "The state dict"

    def __init__(self, state: Mapping[str, Any]) -> None:
        described = json.loads(state["description"])
        self.description = Description(**{**described, "state": tuple(described["state"])})
        self.files = {name: data.cpu().numpy().tobytes() for name, data in state["files"].items()}
        kinds = zip(Rows._fields, (np.int64, np.float32, np.uint32), strict=True)
        self._rows = Rows(*(state[name].cpu().contiguous().numpy().view(kind) for name, kind in kinds))
        self.rows = len(self._rows.keys)
        if [part.shape for part in self._rows] != [
            (self.rows,),
            (self.rows, self.description.layout.width),
            (self.rows, 2),
        ]:
            raise ValueError("The table in this state dict is damaged: its parts do not fit each other.")

    def scan(self) -> Iterator[Rows]:
        size = self.description.layout.batch_rows
        return (self._rows.take(slice(start, start + size)) for start in range(0, self.rows, size))

    replay = scan


def source_of(state: TableState | Mapping[str, Any]) -> RowSource:
    return state.snapshot if isinstance(state, TableState) else _Unpickled(state)

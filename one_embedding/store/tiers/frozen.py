"""Weights read in place from a snapshot: no copy, no lock, and memory only for an index of the keys."""

import dataclasses

import numpy as np

from ..._io.progress import Progress
from ...kernels.arrays import Array
from ...kernels.forks import delaying_forks
from ..protocols import Located
from ..rows import Rows
from ..snapshots.recasting import with_float32_weights
from ..snapshots.snapshot import Snapshot, check_rows
from .placed import PlacedRows


class FrozenRows:
    @delaying_forks()
    def __init__(self, snapshot: Snapshot, progress: Progress) -> None:
        self.dim, self.rows = snapshot.description.dim, snapshot.rows
        self._rows = PlacedRows(snapshot.description.layout)
        self._rows.index.reserve(snapshot.rows)
        progress.start("checking the table", sum(segment.records for segment in snapshot.segments))
        for segment in snapshot.segments:
            self._rows.add_segment(segment)
            progress.advance(segment.records)
        check_rows(snapshot, len(self._rows.index))

    @delaying_forks()
    def get(self, keys: Array, ahead: bool = False) -> Located:
        located = self._rows.get(keys)
        return dataclasses.replace(
            located, values=np.ascontiguousarray(with_float32_weights(located.values, self._rows.layout)[:, : self.dim])
        )

    def put(self, rows: Rows) -> None:
        raise PermissionError("A snapshot that is read in place cannot be changed. Load it into a table.")

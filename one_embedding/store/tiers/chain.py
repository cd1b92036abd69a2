"""Incremental snapshots for the stores that do not keep their rows in segments."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ..rows import RowLayout, Rows
from ..snapshots.segment import NO_KEYS, Segment, remove_files, write_deletions, write_segments
from ..snapshots.snapshot import RowSource, Snapshot

_MAX_RECORDS_PER_ROW = 1.5
_MAX_INCREMENTS = 24
EVERY_ROW = -1  # as a step: all rows have changed since


class Chain:
    """The segments that held the table at its last save or load. Steps stamp the rows that they change."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._base: list[Segment] = []
        self._increments: list[Segment] = []
        self.base_step = self.step = EVERY_ROW
        self._erased: list[np.ndarray] = []  # since `step`
        self._unwritten = 0  # their number

    def reset(self) -> None:
        remove_files(self._base + self._increments)
        self._base, self._increments, self._erased, self._unwritten = [], [], [], 0
        self.base_step = self.step = EVERY_ROW

    def note_erased(self, keys: np.ndarray) -> None:
        if self.step != EVERY_ROW and len(keys):
            self._erased.append(keys)
            self._unwritten += len(keys)
            if self._unwritten > sum(segment.entry.records for segment in self._base + self._increments):
                self.reset()  # a full save is due anyway, and needs no such list

    def _increment(self, layout: RowLayout, erased: list[np.ndarray], changed: Iterator[Rows]) -> list[Segment]:
        """Deletions come first, since a key may have got a new row since."""
        deletions = write_deletions(self._folder, layout, np.unique(np.concatenate([NO_KEYS, *erased])))
        try:
            return deletions + write_segments(self._folder, layout, changed, base=False)
        except BaseException:
            remove_files(deletions)
            raise

    def adopt(self, source: RowSource, layout: RowLayout) -> None:
        """Go on from the snapshot just loaded, if its segments can serve."""
        if not isinstance(source, Snapshot) or source.description.layout != layout or len(source.shards) != 1:
            return
        if any(segment.filesystem != self._folder.stat().st_dev for segment in source.segments):
            return  # they would have to be copied, which is no cheaper than the next save
        with contextlib.suppress(OSError):  # the next save is then a full one
            for segment in source.segments:
                self._base.append(segment.adopted_by(self._folder))
            self.base_step = self.step = source.description.step

    def extend(
        self, layout: RowLayout, rows: int, step: int, changed: int, changed_after: Callable[[int], Iterator[Rows]]
    ) -> list[Segment]:
        """Bring the chain up to `step`, given about how many rows `changed` since `self.step`, and return it."""
        held = self._base + self._increments
        deleted = sum(segment.entry.deletions for segment in held) + self._unwritten
        stale = sum(segment.entry.records for segment in held) + changed + deleted // 8 > _MAX_RECORDS_PER_ROW * rows
        long = sum(not segment.entry.base for segment in self._base) > _MAX_INCREMENTS
        if self.step == EVERY_ROW or stale or long or any(segment.is_suspect() for segment in held):
            base = write_segments(self._folder, layout, changed_after(EVERY_ROW), base=True)
            self.reset()
            self._base, self.base_step = base, step
        elif len(self._increments) >= _MAX_INCREMENTS:
            erased = [*(segment.deleted_keys() for segment in self._increments), *self._erased]
            merged = self._increment(layout, erased, changed_after(self.base_step))
            remove_files(self._increments)
            self._increments = merged
        elif changed or self._erased:
            self._increments += self._increment(layout, self._erased, changed_after(self.step))
        self.step, self._erased, self._unwritten = step, [], 0
        return self._base + self._increments

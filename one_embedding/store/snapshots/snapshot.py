"""A snapshot, opened: its rows, whatever then happens to its folder."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ..._io.errors import DamagedFileError
from ...transport.group import ALONE, Group
from ..index import KeyIndex
from ..rows import Rows
from . import records
from .manifest import Description
from .segment import Segment

_DELETED = 2**62


class RowSource(Protocol):
    """Anything that a table can be loaded from."""

    @property
    def label(self) -> str:
        """Names the source in messages."""

    @property
    def description(self) -> Description: ...

    @property
    def rows(self) -> int: ...

    def scan(self) -> Iterator[Rows]:
        """Yield each row once. Damage raises, at the latest when the rows run out."""

    def replay(self) -> Iterator[Rows]:
        """Like `scan`, but a later batch may replace a key's row. That needs no index of the keys."""


def check_rows(source: RowSource, found: int) -> None:
    if found != source.rows:
        raise DamagedFileError(f"{source.label} is damaged: it has {found} rows, but should have {source.rows}.")


def _last_of_each_key(batch: np.ndarray) -> np.ndarray:
    keys, last, order = records.keys_of(batch), KeyIndex(), np.arange(len(batch))
    last.assign(keys, order)
    return batch if len(last) == len(batch) else batch[last.find(keys) == order]


@dataclass(frozen=True)
class Shard:
    segments: list[Segment]
    rows: int

    def scan(self) -> Iterator[Rows]:
        base = list(itertools.takewhile(lambda segment: segment.entry.base, self.segments))
        newest = self._number_newest(self.segments[len(base) :])
        for segment in base:
            for _, batch in segment.batches():
                yield records.decode(batch[newest.find(records.keys_of(batch)) < 0] if len(newest) else batch)
        first = 0
        for segment in self.segments[len(base) :]:
            for _, batch in segment.batches():
                yield records.decode(batch[newest.find(records.keys_of(batch)) == np.arange(first, first + len(batch))])
                first += len(batch)

    @staticmethod
    def _number_newest(segments: list[Segment]) -> KeyIndex:
        """Number these segments' records in order, and map each key to its last one."""
        newest, first = KeyIndex(), 0
        for segment in segments:
            for _, batch in segment.batches():
                newest.assign(records.keys_of(batch), np.arange(first, first + len(batch)))
                first += len(batch)
            deleted = segment.deleted_keys()
            newest.assign(deleted, np.full(len(deleted), _DELETED))
        return newest


@dataclass(frozen=True)
class Snapshot:
    label: str
    description: Description
    shards: list[Shard]
    files: Mapping[str, bytes] = field(default_factory=dict)  # those that are not rows; the first shard holds them
    group: Group = ALONE  # the ranks that hold it between them. If there are several, each has its one shard

    @property
    def is_part(self) -> bool:
        """Say whether `shards` has only this rank's, while other ranks hold the rest."""
        return self.group.size > 1

    @property
    def total_shards(self) -> int:
        return self.group.size if self.is_part else len(self.shards)

    @property
    def shard_numbers(self) -> list[int]:
        """The place of each of `shards` among all."""
        return [self.group.rank] if self.is_part else list(range(len(self.shards)))

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def segments(self) -> list[Segment]:
        """All shards' segments. Shards share no key, so this order serves as one shard's would."""
        return [segment for shard in self.shards for segment in shard.segments]

    def scan(self) -> Iterator[Rows]:
        found = 0
        for rows in itertools.chain.from_iterable(shard.scan() for shard in self.shards):
            found += len(rows.keys)
            if len(rows.keys):
                yield rows
        check_rows(self, found)

    @property
    def has_deletions(self) -> bool:
        return any(segment.entry.deletions for segment in self.segments)

    def replay(self) -> Iterator[Rows]:
        if self.has_deletions:
            yield from self.scan()
            return
        if all(segment.entry.base for segment in self.segments):
            check_rows(self, sum(segment.records for segment in self.segments))
        for segment in self.segments:
            for _, batch in segment.batches():
                yield records.decode(batch if segment.entry.base else _last_of_each_key(batch))

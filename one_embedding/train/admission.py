"""Which values get rows in a run. A value that has none reads, and trains, its column's shared row.

That row would learn the labels if they had a bearing on which values get rows. So a value is counted in every row that
is read, also one that negative sampling drops, but only in the column that owns it: a history holds what was clicked,
and any other column that shares rows may too.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .._tensor import Tensor
from ..data.batches import own_share
from ..data.epochs import Batch
from ..data.examples import Examples
from ..data.schema import Schema
from ..embedding.lookups import LiveRows
from ..ops.creation import from_numpy
from ..transport.group import Group


class TrainingLookup(NamedTuple):
    """Gives a key its own row once it is admitted, even if that row is yet to be made."""

    rows: LiveRows
    is_counting: bool
    is_filler: bool  # this rank has no rows of the batch, and looks up another rank's only to take part

    @property
    def embedding_dim(self) -> int:
        return self.rows.embedding_dim

    def rows_or(self, keys: Tensor, fallbacks: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.is_counting and self.is_filler:
            self.rows.count(keys[:0])
        return self.rows.admitted_rows_or(keys, fallbacks, count_first=self.is_counting and not self.is_filler)


class Admitter:
    def __init__(self, rows: LiveRows, schema: Schema, settings: Any, group: Group) -> None:
        self._rows, self._schema, self._group = rows, schema, group
        # Several epochs would make rare values look frequent, so theirs are counted once, beforehand.
        self.counts_beforehand = settings.admit_after > 1 and settings.epochs > 1
        counts_in_steps = settings.admit_after > 1 and settings.epochs == 1
        # A lookup can count its own keys, which saves a pass, only if those are the keys to count.
        self._counts_in_lookups = counts_in_steps and settings.negative_rate == 1 and not schema.features
        self._counts_before_steps = counts_in_steps and not self._counts_in_lookups

    def _on_device(self, keys: np.ndarray) -> Tensor:
        return from_numpy(np.ascontiguousarray(keys)).to(self._rows.module.shadow.device)

    def count_all(self, stream: Iterable[Examples]) -> None:
        self._rows.make_room_to_count()
        for examples in stream:
            self._count(examples)

    def _count(self, examples: Examples) -> None:
        schema, own = self._schema, own_share(examples, self._group)
        owned_ids = [name not in schema.features for name in schema.ids]
        owned_bags = np.array([name not in schema.features for name in schema.bags], np.bool_)
        keys = [own.ids[:, owned_ids].reshape(-1), own.bags.keys[owned_bags[own.bags.columns]]]
        self._rows.count(self._on_device(np.concatenate(keys)))

    def before_step(self, batch: Batch) -> None:
        if self._counts_before_steps:
            self._count(batch.examples)
            if batch.dropped is not None:
                self._count(batch.dropped)
        if batch.dropped is not None and batch.cursor.epoch == 0:
            self._give_rows(own_share(batch.dropped, self._group))

    def _give_rows(self, examples: Examples) -> None:
        """Have the step make the missing rows of admitted values, without training them."""
        keys = self._on_device(np.concatenate([examples.ids.reshape(-1), examples.bags.keys]))
        admitted, missing = self._rows.admitted(keys), ~self._rows.has_rows(keys)
        keys = keys[missing if admitted is None else admitted & missing]
        if keys.numel() or self._group.size > 1:
            (self._rows.module(keys).sum() * 0).backward()

    def lookup(self, is_filler: bool) -> TrainingLookup:
        return TrainingLookup(self._rows, self._counts_in_lookups, is_filler)

    def count_rows(self, keys: np.ndarray) -> int:
        """Return how many of these keys have rows."""
        return int(self._rows.has_rows(self._on_device(keys)).sum().item())

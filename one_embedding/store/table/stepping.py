"""One optimizer step on a batch's rows, wherever they are stored. Preparing it changes nothing."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...kernels import codes, kernels_for
from ...kernels.arrays import Array, fetch, namespace
from ..protocols import Located, Store
from ..rows import RowLayout
from ..spec import TableSpec
from .batch import Gradient


class RowRule(NamedTuple):
    code: int
    settings: Array
    state: Mapping[str, float]  # each field's value in a new row

    def first_state(self, dim: int) -> np.ndarray:
        widths = RowLayout(dim, tuple(self.state)).field_widths
        return np.repeat(np.array(list(self.state.values()), np.float32), widths)


class StagedRows(NamedTuple):
    """16-bit rows after the update, as they will be stored. They are made ahead, since rounding may overflow."""

    rows: Located
    diverged: Array
    overflows: bool


class Step(NamedTuple):
    spec: TableSpec
    rule: int
    settings: Array
    number: int
    first_state: Array  # of a new row
    gradient: Gradient
    refused: Array | None  # the new keys that get no row yet
    found: Located
    runs: tuple[Array, Array]
    staged: StagedRows | None = None  # float32 rows are updated in place instead

    @classmethod
    def prepared(
        cls,
        spec: TableSpec,
        rule: RowRule,
        number: int,
        gradient: Gradient,
        refused: Array | None,
        found: Located,
    ) -> "Step":
        if rule.code == codes.ROW_WISE_ADAGRAD and namespace(gradient.values) is np:
            # The CPU's kernel writes to the sums, which a failed step must leave alone.
            gradient = (
                Gradient(gradient.batch, gradient.values.copy(), True) if gradient.is_summed else gradient.summed()
            )
        runs = gradient.runs()  # before the claim, since it may run out of memory
        step = cls(spec, rule.code, rule.settings, number, rule.first_state(spec.dim), gradient, refused, found, runs)
        if spec.row_dtype == "float32":
            return step
        return step._replace(staged=step._staged(RowLayout(spec.dim, tuple(rule.state), spec.row_dtype).width))

    def new_rows(self) -> int:
        """Count the keys that will get a row."""
        batch, xp = self.gradient.batch, namespace(self.found.slots)
        slots = self._unless_refused(kernels_for(batch.keys).used(self.found.slots, batch.count), 0)
        return int(fetch(((slots < 0) & (xp.arange(len(slots)) < batch.count)).sum()))

    def usage_afterwards(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys that will be updated, and the usage that the kernels will give them, on the host."""
        batch, xp = self.gradient.batch, namespace(self.found.slots)
        count = int(fetch(batch.count)[0])
        before = xp.zeros((count, 2), np.uint32)
        kernels_for(before).copy_rows(self.found.usage, self.found.slots[:count], before, xp.arange(count))
        keys, usage = fetch(batch.keys[:count]), fetch(before)
        usage[:, codes.LAST_STEP] = self.number
        usage[:, codes.UPDATE_COUNT] += usage[:, codes.UPDATE_COUNT] < codes.MAX_USAGE
        if self.refused is None:
            return keys, usage
        admitted = ~fetch(self.refused[:count])
        return keys[admitted], usage[admitted]

    def take(self, store: Store, diverged: Array, must_succeed: bool) -> None:
        """Change the store, or raise and leave it as it was."""
        rows = self._claim(store)
        if self.staged is None:
            self._update(rows, diverged)
        else:
            staged, kernels = self.staged.rows, kernels_for(rows.values)
            kernels.copy_rows(staged.values, staged.slots, rows.values, rows.slots)
            kernels.copy_rows(staged.usage, staged.slots, rows.usage, rows.slots)
            diverged |= self.staged.diverged
        store.commit(self.gradient.batch.keys, self.found, rows, must_succeed)

    def _unless_refused(self, slots: Array, instead: int) -> Array:
        return (
            slots if self.refused is None else namespace(slots).where(self.refused, instead, slots[: len(self.refused)])
        )

    def _claim(self, store: Store) -> Located:
        batch, found = self.gradient.batch, self.found
        if self.refused is None:
            return store.claim(batch.keys, batch.count, found)
        rows = store.claim(
            batch.keys, batch.count, dataclasses.replace(found, slots=self._unless_refused(found.slots, 0))
        )
        return dataclasses.replace(rows, slots=self._unless_refused(rows.slots, -1))

    def _update(self, rows: Located, diverged: Array) -> None:
        gradient, kernels = self.gradient, kernels_for(rows.values)
        batch, known = gradient.batch, self._unless_refused(self.found.slots, 0)
        self.spec.write_initial_rows(
            batch.keys, batch.count, batch.tables, known, self.first_state, rows.slots, rows.values
        )
        kernels.update_rows(
            self.rule, self.settings, self.number, gradient.values, *self.runs, batch.count,
            rows.slots, rows.values, rows.usage, diverged,
        )  # fmt: skip

    def _staged(self, width: int) -> StagedRows:
        """Update 16-bit rows in a float32 copy, and return their stored form."""
        spec, batch, found = self.spec, self.gradient.batch, self.found
        kernels, xp = kernels_for(found.slots), namespace(found.slots)
        slots, form = batch.in_use(found.slots), (spec.dim, spec.row_dtype == "bfloat16")
        order = batch.in_use(self._unless_refused(xp.arange(len(slots)), -1))
        flags = xp.zeros(2, np.bool_)
        diverged, overflows = flags[:1], flags[1:]
        values = kernels.empty((len(slots), spec.dim + len(self.first_state)), np.float32)
        wide = Located(values, xp.zeros((len(slots), 2), np.uint32), order)
        packed = kernels.empty((len(slots), width), np.float32)
        kernels.unpack_rows(found.values, slots, *form, wide.values)
        kernels.copy_rows(found.usage, slots, wide.usage, order)
        self._update(wide, diverged)
        rounding_seed = (spec.seed * (2**32 + 15) + self.number) % 2**63
        kernels.pack_rows(wide.values, batch.keys, order, *form, rounding_seed, packed, overflows)
        return StagedRows(Located(packed, wide.usage, order), diverged, bool(fetch(flags)[1]))

"""One optimizer step on a batch's rows, wherever they are stored."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ..kernels import codes, kernels_for
from ..kernels.arrays import Array, fetch, namespace
from ..transport.mpi import announce
from .batch import Gradient
from .protocols import Located, Store
from .spec import TableSpec


class Step(NamedTuple):
    spec: TableSpec
    rule: int
    settings: Array
    number: int
    first_state: Array  # of a new row
    gradient: Gradient
    refused: Array | None  # the new keys that get no row yet

    def take(self, store: Store, found: Located, diverged: Array) -> None:
        """Change the store, or raise and leave it as it was."""
        batch, gradient = self.gradient.batch, self.gradient
        if self.rule == codes.ROW_WISE_ADAGRAD:  # it writes to the sums, which a failed step must leave alone
            gradient = Gradient(batch, gradient.values.copy(), True) if gradient.is_summed else gradient.summed()
        runs = gradient.runs()  # before the claim, since it may run out of memory
        if self.spec.row_dtype == "float32":
            rows = self._claim(store, found)
            self._update(gradient, runs, found, rows, diverged)
        else:
            staged = self._staged(gradient, runs, found, store.layout.width, diverged)
            rows, kernels = self._claim(store, found), kernels_for(staged.values)
            kernels.copy_rows(staged.values, staged.slots, rows.values, rows.slots)
            kernels.copy_rows(staged.usage, staged.slots, rows.usage, rows.slots)
        store.commit(batch.keys, found, rows)

    def _unless_refused(self, slots: Array, instead: int) -> Array:
        return (
            slots if self.refused is None else namespace(slots).where(self.refused, instead, slots[: len(self.refused)])
        )

    def _claim(self, store: Store, found: Located) -> Located:
        batch = self.gradient.batch
        if self.refused is None:
            return store.claim(batch.keys, batch.count, found)
        rows = store.claim(
            batch.keys, batch.count, dataclasses.replace(found, slots=self._unless_refused(found.slots, 0))
        )
        return dataclasses.replace(rows, slots=self._unless_refused(rows.slots, -1))

    def _update(
        self, gradient: Gradient, runs: tuple[Array, Array], found: Located, rows: Located, diverged: Array
    ) -> None:
        batch, kernels, rule, settings = gradient.batch, kernels_for(rows.values), self.rule, self.settings
        known = self._unless_refused(found.slots, 0)
        self.spec.write_initial_rows(
            batch.keys, batch.count, batch.tables, known, self.first_state, rows.slots, rows.values
        )
        if rule == codes.ROW_WISE_ADAGRAD:
            kernels.scale_by_row(settings, gradient.values, batch.count, rows.slots, rows.values, diverged)
            rule, settings = codes.SGD, settings.copy()
            settings[[codes.GRADIENT_SCALE, codes.WEIGHT_DECAY]] = 1, 0
        kernels.update_rows(
            rule, settings, np.array([self.number]), gradient.values, *runs, batch.count,
            rows.slots, rows.values, rows.usage, diverged,
        )  # fmt: skip

    def _staged(
        self, gradient: Gradient, runs: tuple[Array, Array], found: Located, width: int, diverged: Array
    ) -> Located:
        """Update 16-bit rows in a float32 copy, and return their stored form."""
        spec, batch, kernels, xp = self.spec, gradient.batch, kernels_for(found.slots), namespace(found.slots)
        slots, form = batch.in_use(found.slots), (spec.dim, spec.row_dtype == "bfloat16")
        order, flags = batch.in_use(self._unless_refused(xp.arange(len(slots)), -1)), xp.zeros(2, np.bool_)
        values = kernels.empty((len(slots), spec.dim + len(self.first_state)), np.float32)
        wide, packed = (
            Located(values, xp.zeros((len(slots), 2), np.uint32), order),
            kernels.empty((len(slots), width), np.float32),
        )
        kernels.unpack_rows(found.values, slots, *form, wide.values)
        kernels.copy_rows(found.usage, slots, wide.usage, order)
        self._update(gradient, runs, found, wide, flags[:1])
        kernels.pack_rows(
            wide.values, batch.keys, order, *form, (spec.seed * (2**32 + 15) + self.number) % 2**63, packed, flags[1:]
        )
        if any(announce(f"rounding the rows of {spec.name!r}", fetch(flags)[1])):
            raise OverflowError(
                f"This step would give the table {spec.name!r} a weight that {spec.row_dtype} cannot hold, so it was "
                "not taken. Call zero_grad(), and lower the rate or clip the gradients."
            )
        diverged |= flags[:1]
        return Located(packed, wide.usage, order)

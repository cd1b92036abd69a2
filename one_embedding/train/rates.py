"""Each value's count and the sums of its labels, which `--rates` turns into features.

They are rows of a second table, which exist only for values that have an embedding. A batch reads them before it adds
to them, so no row sees its own label. A later epoch would find its labels there already. So it starts again from the
totals that the run began with, while those of the first epoch are kept aside, for validation and for the final model.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import optim
from .._tensor import Tensor
from ..core.grad_mode import no_grad
from ..data.batches import own_share
from ..data.epochs import Batch
from ..data.examples import Examples
from ..embedding.lookups import LiveRows
from ..ops.creation import from_numpy
from ..store.snapshots.held import HeldSnapshot
from ..transport.group import Group
from .table import NO_KEY


class RunningTotals:
    def __init__(self, totals: LiveRows, embeddings: LiveRows, columns: list[int], group: Group, repeats: bool) -> None:
        """`columns` are places among the ids. `repeats` says whether there may be a second epoch."""
        self._repeats = repeats
        self.rows, self._embeddings, self._columns, self._group = totals, embeddings, columns, group
        self._adder = optim.SGD([totals.module.shadow], lr=1.0)  # a step adds what is given as a negative gradient
        self._epoch = 0
        self._at_start: HeldSnapshot | None = None
        self._of_first_epoch: HeldSnapshot | None = None  # once that is over

    @no_grad()
    def __call__(self, keys: Tensor) -> Tensor:
        return self.rows.module(keys)

    def _held(self) -> HeldSnapshot:
        return HeldSnapshot(self.rows.snapshot())

    def before_step(self, batch: Batch) -> None:
        if self._at_start is None and self._repeats:
            self._at_start = self._held()
        if batch.cursor.epoch > self._epoch and self._at_start is not None:
            self._of_first_epoch, self._epoch = self._of_first_epoch or self._held(), batch.cursor.epoch
            self.rows.module.load_snapshot(self._at_start)

    def after_step(self, batch: Batch, run: Callable[..., None]) -> None:
        """Add a batch's labels, and those of the rows that negative sampling has dropped.

        `run(function, *tensors)` calls the function with the tensors on the device.
        """
        seen = own_share(Examples.join([batch.examples, *filter(None, [batch.dropped])]), self._group)
        weights = seen.weights if seen.weights.size else np.ones((len(seen), 1), np.float32)
        arrays = -weights * np.insert(seen.labels, 0, 1, 1), seen.ids[:, self._columns]
        run(self._add_gradient, *(from_numpy(np.ascontiguousarray(array)) for array in arrays))
        self._adder.step()
        self._adder.zero_grad(set_to_none=True)

    def _add_gradient(self, amounts: Tensor, keys: Tensor) -> None:
        totals = self.rows.module(keys.masked_fill(~self._embeddings.has_rows(keys), NO_KEY))
        totals.backward(amounts.unsqueeze(1).expand_as(totals))

    def end_repeats(self) -> None:
        """Go back to the totals in which every training row counts once."""
        if self._of_first_epoch is not None:
            self.rows.module.load_snapshot(self._of_first_epoch)
        self._of_first_epoch, self._epoch = None, 0

    @contextlib.contextmanager
    def as_finished(self) -> Iterator[None]:
        """`end_repeats`, for a block only."""
        running = None if self._of_first_epoch is None else self.state()
        self.end_repeats()
        try:
            yield
        finally:
            if running is not None:
                self.load_state(running)

    def state(self) -> dict[str, Any]:
        return {"now": self._held(), "epoch": self._epoch, "at_start": self._at_start, "first": self._of_first_epoch}

    def load_state(self, state: dict[str, Any]) -> None:
        self.rows.module.load_snapshot(state["now"])
        self._epoch, self._at_start, self._of_first_epoch = state["epoch"], state["at_start"], state["first"]

"""The training loss and the figures of the training rows, each measured before its update."""

import math
from collections.abc import Callable

import numpy as np

from ..data.examples import Examples
from ..transport.group import Group
from .learner import Outcome, diverged
from .run import Run
from .state import TrainState

_STEPS_BETWEEN_WAITS = 32  # reading the loss leaves a GPU idle
Watcher = Callable[[np.ndarray, Examples], None]


class TrainingCurve:
    def __init__(self, run: Run, state: TrainState, group: Group, watcher: Watcher | None = None) -> None:
        """A `watcher` is given the outputs and their rows, in place of the curve's own metrics."""
        self._watcher = watcher
        self._run, self._state, self._group = run, state, group
        self._unread: list[Outcome] = []
        self._metrics = run.training_task.new_metrics()  # since the last point

    def add(self, outcomes: list[Outcome]) -> None:
        self._unread += outcomes
        if not outcomes[0].loss.is_cuda or len(self._unread) >= _STEPS_BETWEEN_WAITS:
            self.catch_up()

    def catch_up(self) -> None:
        """Read the waiting outcomes into the state, and raise if a loss is not finite."""
        unread, self._unread = self._unread, []
        own = [(loss.item() * part.own_rows, outputs.numpy()[: part.own_rows]) for part, loss, outputs in unread]
        for outcome, *by_rank in zip(unread, *self._group.all_gather_object("reading losses", own), strict=True):
            losses, outputs = zip(*by_rank, strict=True)
            if not math.isfinite(sum(losses)):
                raise diverged(f"by step {self._state.step} the loss is", self._run.settings.lr)
            examples = outcome.part.examples
            self._state.loss += sum(losses)
            self._state.rows += len(examples)
            if self._watcher is None:
                self._metrics.add(np.concatenate(outputs), examples.labels)
            else:
                self._watcher(np.concatenate(outputs), examples)

    def start_epoch(self) -> None:
        self.catch_up()
        self._state.loss, self._state.rows = 0.0, 0

    def add_point(self) -> None:
        self.catch_up()
        self._state.record("train", self._metrics.result())
        self._metrics = self._run.training_task.new_metrics()

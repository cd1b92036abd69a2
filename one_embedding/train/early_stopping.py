"""Validating, keeping the best model, and stopping when validation no longer improves."""

from collections.abc import Iterator
from typing import Any

from ..data.examples import Examples
from .figures import summary
from .learner import Learner
from .run import Run
from .scorer import Scorer
from .state import TrainState


class EarlyStopping:
    def __init__(self, run: Run, learner: Learner, scorer: Scorer, state: TrainState) -> None:
        self._learner, self._scorer, self._state = learner, scorer, state
        self._watched, self._patience = run.task.watched, run.settings.patience
        self.best: dict[str, Any] | None = None  # the learner's state at the best step

    def validate(self, rows: Iterator[Examples], is_last: bool) -> None:
        state = self._state
        with state.timed("validating"):
            by_label = self._scorer.figures(rows)
        value, state.validation_due = state.record("valid", by_label)[self._watched] or 0.0, False
        if state.best_scores is None or value < (summary(state.best_scores)[self._watched] or 0.0):
            state.best_step, state.best_epochs, state.best_scores = state.step, state.epochs_done, by_label
            with state.timed("saving"):
                self.best = None if is_last else self._learner.state()
        state.has_stopped = state.epochs_done - state.best_epochs >= self._patience - 1e-9

    def has_validated_this_step(self) -> bool:
        return any(entry["kind"] == "valid" and entry["step"] == self._state.step for entry in self._state.history)

    def go_back_to_best(self) -> None:
        if self.best is not None and self._state.best_step != self._state.step:
            self._learner.load_state(self.best)
        self.best = None

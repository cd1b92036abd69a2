"""Validating, keeping the best model, and lowering the rate or stopping when validation no longer improves."""

from collections.abc import Callable
from typing import Any

from .learner import Learner
from .optimizers import SCHEDULES
from .run import Run
from .state import TrainState
from .tasks.task import ByLabel

_PLATEAU_FACTOR = 0.1
_LEAST_GAIN = 5e-5  # in log loss or AUC. Smaller gains are kept, but do not prolong a run
_SLACK = 1e-9  # in epochs, which are sums of fractions


class EarlyStopping:
    def __init__(self, run: Run, learner: Learner, state: TrainState) -> None:
        self._learner, self._state = learner, state
        self._task, self._settings, self._counts_any_gain = run.training_task, run.settings, run.version < 3
        self.best: dict[str, Any] | None = None  # the learner's state at the best step

    def rate_share(self) -> float:
        """Return the share of the full rate that the schedule gives the next step."""
        state, settings = self._state, self._settings
        return SCHEDULES[settings.schedule](state.epochs_done / settings.epochs) * _PLATEAU_FACTOR ** len(
            state.rate_cuts
        )

    def validate(self, measure: Callable[[], ByLabel], is_last: bool) -> ByLabel:
        state = self._state
        with state.timed("validating"), self._learner.as_finished():
            by_label = measure()
        state.record("valid", by_label)
        value, state.validation_due = self._task.watched(by_label), False
        if self._settings.refit and state.epochs_done < 1 - _SLACK and not is_last:
            return by_label  # a model that is to learn from every row cannot stop before it has seen them
        if state.best_scores is None or value < self._task.watched(state.best_scores):
            state.best_step, state.best_epochs, state.best_scores = state.step, state.epochs_done, by_label
            state.best_rate_share = self.rate_share()
            with state.timed("saving"):
                self.best = None if is_last else self._learner.state()
        self._judge_progress(value)
        return by_label

    def _judge_progress(self, value: float) -> None:
        state = self._state
        if state.last_gain is None or value < state.last_gain[1] - _LEAST_GAIN:
            state.last_gain = state.epochs_done, value
        gained_at = state.best_epochs if self._counts_any_gain else state.last_gain[0]
        state.has_stopped = state.epochs_done - gained_at >= self._settings.patience - _SLACK
        is_flat = state.epochs_done - max([gained_at, *state.rate_cuts]) >= 1 - _SLACK
        if is_flat and self._settings.schedule == "plateau" and not state.has_stopped:
            state.rate_cuts.append(state.epochs_done)

    def has_validated_this_step(self) -> bool:
        return any(entry["kind"] == "valid" and entry["step"] == self._state.step for entry in self._state.history)

    def go_back_to_best(self) -> None:
        if self.best is not None and self._state.best_step != self._state.step:
            self._learner.load_state(self.best)
        self.best = None
        if self._learner.totals is not None:
            self._learner.totals.end_repeats()

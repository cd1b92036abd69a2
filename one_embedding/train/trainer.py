"""The training loop: when to step, validate, save a checkpoint and stop.

Everything random is seeded by the position in the run, and `TrainState` holds that position. So a resumed run has the
bits of an unbroken one.
"""

import contextlib
import time
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._io.attachments import Attachments
from .._io.progress import Progress
from ..data.batches import read_ahead
from ..data.epochs import Batch, BatchSource, Cursor, Epochs, ExampleRows
from ..data.examples import Examples
from ..transport.group import Group
from .checkpoint import Checkpoint
from .curves import TrainingCurve
from .early_stopping import EarlyStopping
from .figures import summary
from .interrupts import Interrupted, Interrupts
from .learner import Learner, Part
from .plans import Job, Plan
from .run import Run
from .state import TrainState
from .tasks.task import ByLabel
from .watching import Watcher

_SECONDS_BETWEEN_CHECKPOINTS = 600
_CURVE_POINTS, _FEWEST_POINTS_PER_EPOCH = 100, 8
_LEAST_REFIT_SHARE = 0.1  # of the rate. A schedule may have brought it to nothing


def _tiers_of_all_ranks(learner: Learner, group: Group) -> list[dict[str, Any]]:
    by_tier = zip(*group.all_gather_object("counting hits", learner.rows.module.stats()["tiers"]), strict=True)
    return [
        {key: value if key == "tier" else sum(one[key] for one in ranks) for key, value in ranks[0].items()}
        for ranks in by_tier
    ]


class Ending(NamedTuple):
    """What a task adds to a run whose training has ended."""

    run: Run
    warnings: list[str]
    columns: dict[str, Any]  # for the report: each one's values and rows
    attachments: Attachments


class Trainer:
    """A task's subclass has the methods that raise here."""

    def __init__(self, job: Job, plan: Plan, run: Run, learner: Learner, progress: Progress) -> None:
        self._job, self._run, self._group, self._progress = job, run, job.group, progress
        self._training, self._validation, self._refit_rows = plan.training, plan.validation, plan.validation
        self.learner = learner
        self.state = TrainState(warnings=list(plan.warnings), ids_per_row=plan.sample.id_count / len(plan.sample))
        self.tiers: list[dict[str, Any]] = []
        self._checkpoint, self._curve = Checkpoint(run, job.group), TrainingCurve(run, self.state, job.group)
        self._stopping = EarlyStopping(run, learner, self.state)
        self._validations_per_epoch = 1
        self.watcher: Watcher | None = None

    def begin(self) -> list[str]:
        """Prepare the first step of a run that has no checkpoint, and return warnings."""
        raise NotImplementedError

    def end(self) -> Ending:
        raise NotImplementedError

    @property
    def train_rows(self) -> int:
        raise NotImplementedError

    def _validation_figures(self, rows: Iterator[Examples]) -> ByLabel:
        raise NotImplementedError

    def _is_diverging(self) -> bool:
        raise NotImplementedError

    def _observe(self, examples: Examples) -> None:
        """Look at each window of the first epoch."""

    def _after_choosing(self, will_refit: bool) -> None:
        """Look at the best model, before it sees the validation rows."""

    def _contents(self) -> dict[str, Any]:
        return {"standing": self.state.stored(), "best": self._stopping.best, "current": self.learner.state()}

    def _restore(self, contents: dict[str, Any]) -> None:
        self.learner.load_state(contents["current"])
        self.state.restore(contents["standing"])
        self._stopping.best = contents["best"]

    def results(self) -> dict[str, Any]:
        """Return the figures so far. Each rank can tell them alone."""
        state = self.state
        validation = {} if state.best_scores is None else summary(state.best_scores)
        return {
            **{f"valid_{name}": value for name, value in validation.items()},
            "train_rows": self.train_rows,
            "train_loss": state.mean_loss,
            "steps": state.step,
            "best_step": state.best_step or state.step,
            "epochs": round(state.epochs_done, 2),
            "batch_size": self._run.settings.batch_size,
            "seconds": round(sum(state.seconds.values()), 3),
        }

    def resume(self) -> bool:
        """Go on from the checkpoint, and say whether there was one."""
        contents = self._checkpoint.to_resume(self._progress)
        if contents is not None:
            self._restore(contents)
        return contents is not None

    def _save_checkpoint(self) -> None:
        self._curve.catch_up()
        with self.state.timed("saving"):
            self._checkpoint.save(self._contents(), self._is_diverging())

    def train(self, interrupts: Interrupts) -> None:
        """Run to the last epoch, or until validation stops improving. End with the best weights, or refit those."""
        settings, state = self._run.settings, self.state
        if state.refit_from is None:
            self._pass_over(self._training, settings.epochs, "training", interrupts)
            self._stopping.go_back_to_best()
            if self._job.is_trial:
                return
            will_refit = bool(settings.refit and self._validation)
            self._after_choosing(will_refit)
            if will_refit:
                state.refit_from, state.cursor, state.has_stopped = state.epochs_done, Cursor(), False
        if state.refit_from is not None:
            self._pass_over(self._refit_rows, 1, "refitting", interrupts)
        if self.learner.average is not None:
            self.learner.average.adopt()

    def _pass_over(self, rows: ExampleRows, epochs: int, title: str, interrupts: Interrupts) -> None:
        settings, state = self._run.settings, self.state
        source = Epochs(rows, epochs, settings.batch_size, state.ids_per_row, settings.negative_rate, settings.seed)
        self._progress.start(title, epochs * len(rows))
        self._progress.advance((state.epochs_done - (state.refit_from or 0)) * len(self._training))
        try:
            self._loop(source, interrupts)
        except Interrupted:
            self._save_checkpoint()
            raise
        self._curve.catch_up()
        self.learner.check_finite()
        self.tiers = _tiers_of_all_ranks(self.learner, self._group)  # now: loading the best model empties the caches

    def _loop(self, source: BatchSource, interrupts: Interrupts) -> None:
        state, last_save = self.state, time.monotonic()
        with contextlib.closing(self._batches(source)) as batches:
            for batch, parts in batches:
                self._validate_if_due(interrupts)
                if state.has_stopped:
                    return
                self._step(batch, parts)
                if self.watcher is not None:
                    self.watcher.update(self.results)
                if self._is_checkpoint_due(interrupts, last_save):
                    self._save_checkpoint()
                    last_save = time.monotonic()
        state.validation_due |= not self._stopping.has_validated_this_step()
        self._validate_if_due(interrupts, is_last=True)

    def _batches(self, source: BatchSource) -> Generator[tuple[Batch, list[Part]], None, None]:
        """Yield each batch, on the device, once the next one's rows are on their way."""
        windows, previous = read_ahead(source.windows(self.state.cursor), self._group), None
        while True:
            with self.state.timed("waiting for data"):
                window = next(windows, None)
                if window is None:
                    break
                if window.batches and window.batches[0].cursor.epoch == 0:
                    self._observe(window.examples)
            for batch in window.batches:
                with self.state.timed("training"):
                    parts = self.learner.parts_of(batch)
                    if self._job.machine.store != "device_mem":
                        self.learner.prefetch(parts[0])
                if previous is not None:
                    yield previous
                previous = batch, parts
        if previous is not None:
            yield previous

    def _step(self, batch: Batch, parts: list[Part]) -> None:
        state, epochs, before = self.state, self._run.settings.epochs, self.state.epochs_done

        def has_passed_a_mark(marks_per_epoch: float) -> bool:
            return int(state.epochs_done * marks_per_epoch) > int(before * marks_per_epoch)

        with state.timed("training"):
            if batch.cursor.epoch != state.cursor.epoch:
                self._curve.start_epoch()
            state.step += 1
            self._curve.add(self.learner.step(batch, parts, state.step, self._rate_share()))
        state.cursor, state.epochs_done = batch.next_cursor, batch.epochs_done
        if state.refit_from is not None:
            state.epochs_done = state.refit_from + batch.epochs_done * len(self._refit_rows) / len(self._training)
        if batch.cursor.epoch == 0:
            state.label_sums = (batch.examples.labels.sum(0, np.float64) + (state.label_sums or 0)).tolist()
        state.validation_due = has_passed_a_mark(self._validations_per_epoch)
        if has_passed_a_mark(max(_CURVE_POINTS / epochs, _FEWEST_POINTS_PER_EPOCH)):
            self._curve.add_point()
        status = f"epoch {batch.cursor.epoch + 1}, loss {state.mean_loss:.4f}"
        self._progress.advance((state.epochs_done - before) * len(self._training), status)

    def _rate_share(self) -> float:
        if self.state.refit_from is None:
            return self._stopping.rate_share()
        return max(self.state.best_rate_share, _LEAST_REFIT_SHARE)

    def _is_checkpoint_due(self, interrupts: Interrupts, last_save: float) -> bool:
        """Raise instead if any rank has had a signal. The first rank's clock counts."""
        is_late = time.monotonic() - last_save > _SECONDS_BETWEEN_CHECKPOINTS
        by_rank = self._group.all_gather_object("ending a step", (interrupts.received, is_late))
        if signals := [number for number, _ in by_rank if number is not None]:
            raise Interrupted(signals[0])
        every = self._job.control.checkpoint_every
        return by_rank[0][1] if every is None else self.state.step % every == 0

    def _validate_if_due(self, interrupts: Interrupts, is_last: bool = False) -> None:
        def validation_rows() -> Iterator[Examples]:
            for examples in self._validation.read():
                if interrupts.received is not None and self._group.size == 1:  # several must agree, between steps
                    raise Interrupted(interrupts.received)
                yield examples

        if self.state.validation_due and self._validation and self.state.refit_from is None:
            by_label = self._stopping.validate(lambda: self._validation_figures(validation_rows()), is_last)
            if self._job.on_validation is not None:
                self._job.on_validation(
                    self.state.epochs_done, self._run.training_task.watched(by_label), summary(by_label)
                )

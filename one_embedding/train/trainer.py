"""The training loop: when to step, validate, save a checkpoint and stop.

Everything random is seeded by the position in the run, and `TrainState` holds that position. So a resumed run has the
bits of an unbroken one.
"""

import contextlib
import math
import time
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from .._io.progress import Progress
from ..data.batches import in_background
from ..data.dataset import Span
from ..data.epochs import Batch, BatchSource, Cursor, Epochs
from ..data.examples import Examples
from ..transport.group import Group
from .census import Census, spread_rows
from .checkpoint import Checkpoint
from .curves import TrainingCurve
from .early_stopping import EarlyStopping
from .figures import summary
from .importance import importance, sample_of
from .interrupts import Interrupted, Interrupts
from .learner import Learner, Part, diverged
from .planning import Job, Plan
from .run import Run
from .scorer import Scorer, add_rows
from .state import TrainState

_SECONDS_BETWEEN_CHECKPOINTS = 600
_VALIDATIONS_PER_EPOCH = 4  # where there are several epochs
_CURVE_POINTS = 100
_PROBE_ROWS = 1024  # the first ones, which show whether the model is diverging
_LEAST_REFIT_SHARE = 0.1  # of the rate. A schedule may have brought it to nothing
_FEWEST_IMPORTANCE_ROWS, _IMPORTANCE_ROWS = 256, 16384
_IMPORTANCE_SCORINGS = 100_000  # of a row, over all columns. A long run may spend more


def _tiers_of_all_ranks(learner: Learner, group: Group) -> list[dict[str, Any]]:
    by_tier = zip(*group.all_gather_object("counting hits", learner.rows.module.stats()["tiers"]), strict=True)
    return [
        {key: value if key == "tier" else sum(one[key] for one in ranks) for key, value in ranks[0].items()}
        for ranks in by_tier
    ]


class Trainer:
    def __init__(self, job: Job, plan: Plan, run: Run, learner: Learner, progress: Progress) -> None:
        self._job, self._run, self._group, self._progress = job, run, job.group, progress
        self._training, self._validation = plan.training, plan.validation
        self.learner, self.census = learner, Census(run.schema)
        self.state = TrainState(warnings=list(plan.warnings), ids_per_row=plan.sample.id_count / len(plan.sample))
        self.scorer = Scorer(run, learner.model, learner.rows, learner.totals, job.group)
        self.tiers: list[dict[str, Any]] = []
        self._validation_rows: Examples | None = None
        self._probe, self._checkpoint = plan.sample[:_PROBE_ROWS], Checkpoint(run, job.group)
        self._curve = TrainingCurve(run, self.state, job.group)
        self._stopping = EarlyStopping(run, learner, self.scorer, self.state)

    def resume(self) -> bool:
        """Go on from the checkpoint, and say whether there was one."""
        contents = self._checkpoint.to_resume(self._progress)
        if contents is not None:
            self.learner.load_state(contents["current"])
            self.state.restore(contents["standing"])
            self.census.smallest, self._stopping.best = contents["census"], contents["best"]
            self.census.extremes = contents.get("extremes", {})
        return contents is not None

    def _save_checkpoint(self) -> None:
        self._curve.catch_up()
        with self.state.timed("saving"):
            position = {"standing": self.state.stored(), "census": self.census.smallest}
            contents = {
                **position,
                "extremes": self.census.extremes,
                "best": self._stopping.best,
                "current": self.learner.state(),
            }
            self._checkpoint.save(contents, self._probe_loss() > self._worst_sane_loss())

    def _probe_loss(self) -> float:
        try:
            return self._run.task.mean_loss(self.scorer.figures(iter([self._probe])))
        except FloatingPointError:
            return math.inf

    def _worst_sane_loss(self) -> float:
        """That is about twice the loss of a constant."""
        task, metrics = self._run.task, self._run.task.new_metrics()
        add_rows(metrics, self._probe, np.tile(task.prior(self._probe).astype(np.float32), (len(self._probe), 1)))
        return 2 * task.mean_loss(metrics.result()) + 0.1

    @property
    def train_rows(self) -> int:
        return len(self._training) + (0 if self.state.refit_from is None else len(self._validation))

    def first_validation_rows(self) -> Examples | None:
        if self._validation_rows is None and self._validation:  # resumed after the last validation
            self._validation_rows = spread_rows(next(self._validation.read()))
        return self._validation_rows

    def count_values(self, rows: Span) -> None:
        def counted() -> Iterator[Examples]:
            for examples in rows.read():
                yield examples
                self._progress.advance(len(examples))

        if self.learner.admitter.counts_beforehand:
            self._progress.start("counting values", len(rows))
            with self.state.timed("counting values"):
                self.learner.admitter.count_all(counted())

    def train(self, interrupts: Interrupts) -> None:
        """Run to the last epoch, or until validation stops improving. End with the best weights, or refit those."""
        settings, state = self._run.settings, self.state
        if state.refit_from is None:
            self._pass_over(self._training, settings.epochs, "training", interrupts)
            self._stopping.go_back_to_best()
            if self._job.is_trial:
                return
            self._measure_importance()
            if settings.refit and self._validation:
                self.count_values(self._validation)
                state.refit_from, state.cursor, state.has_stopped = state.epochs_done, Cursor(), False
        if state.refit_from is not None:
            self._pass_over(self._validation, 1, "refitting", interrupts)
        if self.learner.average is not None:
            self.learner.average.adopt()
        if self._probe_loss() == math.inf:
            raise diverged("the model's output is", settings.lr)

    def _pass_over(self, rows: Span, epochs: int, title: str, interrupts: Interrupts) -> None:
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

    def _measure_importance(self) -> None:
        """For the report, on as many validation rows as take a small share of the run's time."""
        scorings = max(int(self.state.epochs_done * len(self._training) / 8), _IMPORTANCE_SCORINGS)
        wanted = min(scorings // len(self._run.schema.inputs), _IMPORTANCE_ROWS)
        if min(wanted, len(self._validation)) >= _FEWEST_IMPORTANCE_ROWS:
            with self.state.timed("measuring importance"), self.learner.as_finished():
                rows = sample_of(self._validation.read(), len(self._validation), wanted)
                self.state.importance = importance(self.scorer, rows, self._progress)

    def _loop(self, source: BatchSource, interrupts: Interrupts) -> None:
        state, last_save = self.state, time.monotonic()
        with contextlib.closing(self._batches(source)) as batches:
            for batch, parts in batches:
                self._validate_if_due(interrupts)
                if state.has_stopped:
                    return
                self._step(batch, parts)
                if self._is_checkpoint_due(interrupts, last_save):
                    self._save_checkpoint()
                    last_save = time.monotonic()
        state.validation_due |= not self._stopping.has_validated_this_step()
        self._validate_if_due(interrupts, is_last=True)

    def _batches(self, source: BatchSource) -> Generator[tuple[Batch, list[Part]], None, None]:
        """Yield each batch, on the device, once the next one's rows are on their way."""
        windows, previous = in_background(source.windows(self.state.cursor)), None
        while True:
            with self.state.timed("waiting for data"):
                window = next(windows, None)
                if window is None:
                    break
                if window.batches and window.batches[0].cursor.epoch == 0:
                    self.census.add(window.examples)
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
            state.epochs_done = state.refit_from + batch.epochs_done * len(self._validation) / len(self._training)
        if batch.cursor.epoch == 0:
            state.label_sums = (batch.examples.labels.sum(0, np.float64) + (state.label_sums or 0)).tolist()
        may_peak_midway = epochs > 1 and not self._run.settings.restart_rows
        state.validation_due = has_passed_a_mark(_VALIDATIONS_PER_EPOCH if may_peak_midway else 1)
        if has_passed_a_mark(max(_CURVE_POINTS / epochs, 2 * _VALIDATIONS_PER_EPOCH)):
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
                if self._validation_rows is None:
                    self._validation_rows = spread_rows(examples)
                if interrupts.received is not None and self._group.size == 1:  # several must agree, between steps
                    raise Interrupted(interrupts.received)
                yield examples

        if self.state.validation_due and self._validation and self.state.refit_from is None:
            by_label = self._stopping.validate(validation_rows(), is_last)
            if self._job.on_validation is not None:
                self._job.on_validation(self.state.epochs_done, self._run.task.watched(by_label), summary(by_label))

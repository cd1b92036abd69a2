"""The loop over a stream: when to step, publish and commit.

A stream's checkpoint is a finished run, which also holds the position and the weights before averaging. So it can be
scored, exported and started from at any time, and a kill costs only the work since.
"""

import dataclasses
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._io.progress import Progress
from ...data.bad_rows import append_bad_rows
from ...data.batches import shuffled_batches
from ...data.epochs import Batch, Cursor
from ...data.examples import Examples
from ...data.streams.stream import Portion, Position
from .. import report
from ..curves import TrainingCurve
from ..figures import summary
from ..learner import Learner, diverged
from ..plans import Job
from ..run import FinishedRun, Run
from ..scorer import Scorer
from ..state import TrainState
from ..watching import Watcher
from .publishing import LivePublisher

_SECONDS_BETWEEN_PUBLICATIONS, _SECONDS_BETWEEN_POINTS, _SECONDS_BETWEEN_COMMITS = 1.0, 1.0, 10.0
_WAIT_FOR_EACH_SECOND_OF_WORK = 10  # on a point or a commit
_RECENT_ROWS, _RECENT_STEPS = 100_000, 2000
_MOST_POINTS, _MOST_WARNINGS = 500, 20
_PROBE_ROWS = 64

Commit = Callable[[FinishedRun, list[report.Record], Position], Run]


class RecentRows:
    """The outputs that the latest rows got before their own updates."""

    def __init__(self, run: Run) -> None:
        self._task, self.rows = run.task, 0
        self._batches: deque[tuple[np.ndarray, ...]] = deque()

    def add(self, outputs: np.ndarray, examples: Examples) -> None:
        self._batches.append((outputs, examples.labels, examples.weights, examples.groups))
        self.rows += len(outputs)
        while self.rows - len(self._batches[0][0]) >= _RECENT_ROWS or len(self._batches) > _RECENT_STEPS:
            self.rows -= len(self._batches.popleft()[0])

    def figures(self) -> dict[str, Any]:
        outputs, labels, weights, groups = map(np.concatenate, zip(*self._batches, strict=True))
        metrics = self._task.new_metrics()
        metrics.add(
            outputs,
            labels,
            weights[:, 0].astype(np.float64) if weights.size else 1.0,
            groups[:, 0] if groups.size else None,
        )
        return metrics.result()


class _Timer:
    """Says when a chore is due again. One that is slow waits longer, so that it stays a small share of the time."""

    def __init__(self, seconds: float, wait_for_each_second: float = 0) -> None:
        self._seconds, self._factor, self._due = seconds, wait_for_each_second, 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def restart(self, began: float) -> None:
        self._due = began + max(self._seconds, self._factor * (time.monotonic() - began))


class StreamTrainer:
    def __init__(
        self, job: Job, run: Run, learner: Learner, scorer: Scorer, commit: Commit, progress: Progress
    ) -> None:
        self._job, self._run, self._learner, self._scorer = job, run, learner, scorer
        self._commit, self._progress = commit, progress
        self.state, self.position = TrainState(), Position()
        self._counts = {"train_rows": 0, "bad_rows": 0}
        self._recent, self._figures = RecentRows(run), dict[str, Any]()
        self._curve = TrainingCurve(run, self.state, job.group, self._recent.add)
        self.publisher: LivePublisher | None = None
        self.watcher: Watcher | None = None
        self._last_rows: Examples | None = None
        self._published_step = self._committed_step = self._measured_step = 0
        self._has_moved = False  # since the last commit
        self.has_committed = False
        every = job.control.publish_every
        self._publishing = _Timer(_SECONDS_BETWEEN_PUBLICATIONS if every is None else every)
        self._measuring = _Timer(_SECONDS_BETWEEN_POINTS, _WAIT_FOR_EACH_SECOND_OF_WORK)
        self._committing = _Timer(_SECONDS_BETWEEN_COMMITS, _WAIT_FOR_EACH_SECOND_OF_WORK)

    def resume(self, stored: dict[str, Any]) -> None:
        """Take up what `commit` added to the dense state."""
        self._learner.model.load_dense_state(stored["weights"])
        if self._learner.average is not None:
            self._learner.average.load_state(stored["average"])
        self.state.restore(stored["standing"])
        self._counts, self._figures = stored["counts"], stored["figures"]
        self._published_step = self._committed_step = self._measured_step = self.state.step

    def warn(self, warnings: list[str]) -> None:
        self._progress.warn(warnings)
        self.state.warnings = [*self.state.warnings, *warnings][-_MOST_WARNINGS:]

    def take(self, portions: list[Portion]) -> None:
        """Train on these rows, if there are any, and do what is due."""
        self.warn([warning for portion in portions for warning in portion.warnings])
        if bad_rows := [row for portion in portions for row in portion.bad_rows]:
            assert self._job.control.bad_rows is not None
            append_bad_rows(self._job.control.bad_rows, bad_rows)
            self._counts["bad_rows"] += len(bad_rows)
        if parts := [examples for portion in portions for examples in portion.examples]:
            self._train(Examples.join(parts))
        for name, mark in (move for portion in portions for move in portion.moves.items()):
            if mark is None:
                del self.position[name]
            else:
                self.position[name] = mark
        self._has_moved |= bool(portions)
        every, steps = self._job.control.checkpoint_every, self.state.step - self._committed_step
        is_out_of_step = self.publisher is not None and not self.publisher.is_in_step
        is_due = self._has_moved and (self._committing.is_due() or steps >= (every or math.inf))
        if (is_out_of_step or is_due) and (self.state.step or self.has_committed):
            self.commit()
        self._keep_up()

    def _train(self, examples: Examples) -> None:
        settings, state = self._run.settings, self.state
        size = math.ceil(len(examples) / math.ceil(len(examples) / settings.batch_size))  # so that none is tiny
        random = np.random.default_rng([settings.seed, state.step])
        for kept, dropped in shuffled_batches(examples, size, settings.negative_rate, random):
            with state.timed("training"):
                batch = Batch(Cursor(), kept, dropped, 0.0)
                state.step += 1
                # A few rows would otherwise move the weights as far as a whole batch does, and mostly by noise.
                rate_share = min(2 * len(kept) / settings.batch_size, 1) ** 0.5
                self._curve.add(self._learner.step(batch, self._learner.parts_of(batch), state.step, rate_share))
            self._counts["train_rows"] += len(kept) + len(dropped or ())
            self._last_rows = kept[:_PROBE_ROWS]
            self._keep_up()

    def _keep_up(self) -> None:
        step, began = self.state.step, time.monotonic()
        if self.publisher is not None and step > self._published_step and self._publishing.is_due():
            self._check_finite()
            with self.state.timed("publishing"):
                self.publisher.publish()
            self._published_step = step
            self._publishing.restart(began)
        if self._measuring.is_due():
            self._measure()
        if self.watcher is not None:
            self.watcher.update(self.results)

    def _check_finite(self) -> None:
        self._curve.catch_up()
        self._learner.check_finite()
        try:
            with self._learner.as_finished():
                deque(self._scorer.score([] if self._last_rows is None else [self._last_rows]), maxlen=0)
        except FloatingPointError:
            raise diverged("the model's output is", self._run.settings.lr) from None

    def _measure(self) -> None:
        state, began = self.state, time.monotonic()
        self._curve.catch_up()
        if state.step == self._measured_step:
            return
        by_label, self._measured_step = self._recent.figures(), state.step
        self._figures = {
            f"recent_{name}": value for name, value in {**summary(by_label), "rows": self._recent.rows}.items()
        }
        if len(state.history) >= _MOST_POINTS:  # older points grow sparser, and the last one stays
            del state.history[-2::-2]
        point = state.record("train", by_label)
        del point["epoch"]
        point["rows"] = self._counts["train_rows"]
        self._progress.show_status(f"{point['rows']:,} rows, loss {self._run.task.mean_loss(by_label):.4f}")
        self._measuring.restart(began)

    def results(self) -> dict[str, Any]:
        state, counts = self.state, dict(self._counts)
        if self._job.control.bad_rows is None and not counts["bad_rows"]:
            del counts["bad_rows"]
        return {
            **self._figures, **counts, "train_loss": state.mean_loss, "steps": state.step, "best_step": state.step,
            "epochs": 1, "batch_size": self._run.settings.batch_size,
            "table_rows": self._learner.rows.module.num_rows(), "seconds": round(sum(state.seconds.values()), 3),
            **({"warnings": state.warnings} if state.warnings else {}),
        }  # fmt: skip

    def commit(self) -> Run:
        learner, state, began = self._learner, self.state, time.monotonic()
        self._check_finite()
        self._measure()
        with state.timed("saving"):
            rows, totals = learner.rows.snapshot(), None if learner.totals is None else learner.totals.rows.snapshot()
            own = {
                "position": {name: list(mark) for name, mark in self.position.items()}, "standing": state.stored(),
                "counts": self._counts, "figures": self._figures, "weights": learner.model.dense_state(),
                "average": None if learner.average is None else learner.average.state(),
            }  # fmt: skip
            with learner.as_finished():
                dense = {**learner.dense_state(), "stream": own}
            finished = FinishedRun(dataclasses.replace(self._run, results=self.results()), rows, dense, totals)
            # The export takes the snapshot's id first, so that a kill at any point leaves it able to catch up.
            if self.publisher is not None:
                self.publisher.publish(rows.description)
            run = self._commit(finished, report.records_of(state, {}, []), self.position)
            if self.publisher is not None:
                self.publisher.follow_commit(finished)
        self._published_step = self._committed_step = state.step
        self._has_moved, self.has_committed = False, True
        self._committing.restart(began)
        return run

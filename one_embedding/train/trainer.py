"""The training loop, with its validation and checkpoints.

Everything random is seeded by the place in the run, and `Standing` holds that place. So a checkpoint has no generator
to save, and a resumed run has the bits of an unbroken one.
"""

import contextlib
import copy
import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..core.generator import manual_seed
from ..nn.parallel import DistributedDataParallel
from ..ops.creation import from_numpy
from ..ops.layers.loss import binary_cross_entropy_with_logits
from ..serialization.checkpoints import load_values, save
from ..store.progress import Progress
from ..transport.mpi import share
from ..transport.world import RANK, WORLD_SIZE
from .census import Census
from .click_model import ClickModel, Inputs
from .data.batches import Log, in_background, own_share, rebatched, shuffled_batches, window_rows
from .data.examples import Examples
from .interrupts import Interrupted, Interrupts
from .metrics import Scores, summary
from .run import CHECKPOINT, Run
from .scoring import score
from .settings import Machine, make_optimizer, set_options

_STEPS_BETWEEN_WAITS = 32  # reading the loss leaves a GPU idle
_SECONDS_BETWEEN_CHECKPOINTS = 600
_VALIDATIONS_PER_EPOCH = 4  # where there are several epochs
_CURVE_POINTS = 100


@dataclass
class Standing:
    place: tuple[int, int, int] = (0, 0, 0)  # the next batch's epoch, window, and number in that window
    step: int = 0
    epochs_done: float = 0.0
    validation_due: bool = False
    has_stopped: bool = False
    loss: float = 0.0  # summed over this epoch's `rows`
    rows: int = 0
    clicks: list[float] = field(default_factory=list)  # in the first epoch
    best_step: int = 0
    best_epochs: float = 0.0
    best_scores: dict[str, Any] | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)


class Batch(NamedTuple):
    place: tuple[int, int, int]
    examples: Examples  # of all ranks
    own: Examples
    epochs_done: float  # after it


def _all_tiers(model: ClickModel) -> list[dict[str, Any]]:
    by_tier = zip(*share("counting hits", model.embedding.stats()["tiers"]), strict=True)
    return [
        {key: value if key == "tier" else sum(one[key] for one in ranks) for key, value in ranks[0].items()}
        for ranks in by_tier
    ]


class Trainer:
    def __init__(
        self, run: Run, model: ClickModel, log: Log, machine: Machine, checkpoint_every: int | None, progress: Progress
    ) -> None:
        self._run, self._settings, self.model, self._log = run, run.settings, model, log
        self._machine, self._checkpoint_every, self._progress = machine, checkpoint_every, progress
        DistributedDataParallel(model, broadcast_buffers=any(True for _ in model.network.buffers()))
        self.optimizer = make_optimizer(run.settings, model)
        self.train_rows = log.rows - run.settings.valid_rows(log.rows)
        self.standing, self.census = Standing(), Census(run.schema)
        self.tiers: list[dict[str, Any]] = []
        self._best: dict[str, Any] | None = None
        self._unread: list[tuple[Any, Any, Batch]] = []  # losses and logits that are still on the device
        self._recent: list[Scores] = []  # since the last point of the curves
        self._interrupts = Interrupts()

    @contextlib.contextmanager
    def timed(self, part: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self.standing.seconds[part] = self.standing.seconds.get(part, 0.0) + time.perf_counter() - began

    def weights(self) -> dict[str, Any]:
        """Return a copy of all that training changes."""
        self._check_finite()
        optimizer = copy.deepcopy(self.optimizer.state_dict())
        return {"weights": self.model.dense_state(), "optimizer": optimizer, "table": self.model.embedding.state_dict()}

    def take_weights(self, state: dict[str, Any]) -> None:
        self.model.load_dense_state(state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.model.embedding.load_state_dict(state["table"], strict=False)

    def _save_checkpoint(self) -> None:
        self._read_results()
        with self.timed("saving"):
            state = {"standing": asdict(self.standing), "census": self.census.smallest, "best": self._best}
            save({**state, "current": self.weights()}, self._run.folder / CHECKPOINT)

    def has_checkpoint(self) -> bool:
        return share("looking for a checkpoint", (self._run.folder / CHECKPOINT / "checkpoint.json").exists())[0]

    def resume(self) -> None:
        state = load_values(self._run.folder / CHECKPOINT, "cpu", reader=0)
        self.take_weights(state["current"])
        self.standing, self.census.smallest, self._best = Standing(**state["standing"]), state["census"], state["best"]

    def _windows(self) -> Iterator[tuple[Examples, list[Batch]]]:
        settings, (first_epoch, first_window, first_batch) = self._settings, self.standing.place
        size = window_rows(settings.batch_size)
        for epoch in range(first_epoch, settings.epochs):
            windows = rebatched(self._log.read(first_window * size, self.train_rows), size)
            for number, window in enumerate(windows, first_window):
                random = np.random.default_rng([settings.seed, epoch, number])
                parts = shuffled_batches(window, settings.batch_size, settings.negative_rate, random)
                rows_done = number * size + len(window) * np.arange(1, len(parts) + 1) / max(len(parts), 1)
                batches = [
                    Batch((epoch, number, index), part, own_share(part), epoch + float(rows) / self.train_rows)
                    for index, (part, rows) in enumerate(zip(parts, rows_done, strict=True))
                ]
                yield window, batches[first_batch:]
                first_batch = 0
            first_window = 0

    def _batches(self) -> Iterator[tuple[Batch, Inputs]]:
        """Yield each batch once the next one's rows are on their way."""
        windows, previous = in_background(self._windows()), None
        while True:
            with self.timed("waiting for data"):
                window, batches = next(windows, (None, []))
                if window is None:
                    break
                if batches and batches[0].place[0] == 0:
                    self.census.add(window)
            for batch in batches:
                with self.timed("training"):
                    # A rank with no rows repeats one, with no weight, so that it can take part in the step.
                    inputs = self.model.inputs(batch.own or batch.examples[:1])
                    if self._machine.store != "device_mem":
                        self.model.prefetch(inputs)
                if previous is not None:
                    yield previous
                previous = batch, inputs
        if previous is not None:
            yield previous

    def train(self) -> None:
        """Run to the last epoch, or until validation stops improving, and end with the best weights."""
        if self._settings.epochs > 1 and self._settings.admit_after > 1 and not self.has_checkpoint():
            self._count_values()
        with self._interrupts:
            try:
                self._loop()
            except Interrupted:
                self._save_checkpoint()
                raise
        self._read_results()
        self._check_finite()
        self.tiers = _all_tiers(self.model)  # now, since loading the best model empties the caches
        if self._best is not None and self.standing.best_step != self.standing.step:
            self.take_weights(self._best)
        self._best = None

    def _count_values(self) -> None:
        """Several epochs would make rare values look frequent, so theirs are counted once, beforehand."""
        self._progress.start("counting values", self.train_rows)
        with self.timed("counting values"):
            for examples in self._log.read(0, self.train_rows):
                self.model.count(own_share(examples))
                self._progress.advance(len(examples))

    def _loop(self) -> None:
        standing, last_save = self.standing, time.monotonic()
        validations = _VALIDATIONS_PER_EPOCH if self._settings.epochs > 1 else 1
        self._progress.start("training", self._settings.epochs * self.train_rows)
        self._progress.advance(standing.epochs_done * self.train_rows)
        with contextlib.closing(self._batches()) as batches:  # type: ignore[type-var]
            for batch, inputs in batches:
                self._validate_if_due()
                if standing.has_stopped:
                    return
                before = standing.epochs_done
                with self.timed("training"):
                    self._step(batch, inputs)
                standing.validation_due = int(standing.epochs_done * validations) > int(before * validations)
                points = _CURVE_POINTS / self._settings.epochs
                if int(standing.epochs_done * points) > int(before * points):
                    self._add_curve_point()
                status = f"epoch {batch.place[0] + 1}, loss {standing.loss / max(standing.rows, 1):.4f}"
                self._progress.advance((standing.epochs_done - before) * self.train_rows, status)
                every, is_late = self._checkpoint_every, time.monotonic() - last_save > _SECONDS_BETWEEN_CHECKPOINTS
                signals, lateness = zip(*share("ending a step", (self._interrupts.received, is_late)), strict=True)
                for number in filter(None, signals):
                    raise Interrupted(number)
                if standing.step % every == 0 if every else lateness[0]:
                    self._save_checkpoint()
                    last_save = time.monotonic()
        standing.validation_due |= not any(entry["step"] == standing.step for entry in self._validations())
        self._validate_if_due(last=True)

    def _step(self, batch: Batch, inputs: Inputs) -> None:
        standing, settings, examples, epoch = self.standing, self._settings, batch.examples, batch.place[0]
        if epoch != standing.place[0]:
            self._read_results()
            standing.loss, standing.rows = 0.0, 0
        standing.step += 1
        manual_seed(settings.seed * 1_000_003 + standing.step + (RANK << 48))
        set_options(self.optimizer, settings, standing.step, standing.epochs_done / settings.epochs)
        if not self.model.training:
            self.model.train()
        self.model.counting = settings.epochs == 1 and (True if batch.own else None)
        logits = self.model(inputs)
        if settings.negative_rate < 1:  # the sample's odds are higher by this, so the model itself learns the true ones
            logits = logits - math.log(settings.negative_rate)
        own, part = batch.own or examples[:1], len(batch.own) / len(examples)
        labels, weights = (from_numpy(array).to(logits.device) for array in (own.labels, own.weights))
        loss = binary_cross_entropy_with_logits(logits, labels, weights if weights.numel() else None)
        (loss if WORLD_SIZE == 1 else loss * (part * WORLD_SIZE)).backward()  # the ranks' gradients are averaged
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=True)
        standing.place, standing.epochs_done = (*batch.place[:2], batch.place[2] + 1), batch.epochs_done
        if epoch == 0:
            standing.clicks = (examples.labels.sum(0, np.float64) + (standing.clicks or 0)).tolist()
        self._unread.append((loss.detach(), logits.detach(), batch))
        if not logits.is_cuda or len(self._unread) >= _STEPS_BETWEEN_WAITS:
            self._read_results()

    def _read_results(self) -> None:
        unread, self._unread = self._unread, []
        own = [(loss.item() * len(batch.own), logits.numpy()[: len(batch.own)]) for loss, logits, batch in unread]
        for (*_, batch), *by_rank in zip(unread, *share("reading losses", own), strict=True):
            losses, logits = zip(*by_rank, strict=True)
            if not math.isfinite(sum(losses)):
                raise self._diverged(f"by step {self.standing.step} the loss is")
            self.standing.loss += sum(losses)
            self.standing.rows += len(batch.examples)
            self._recent = self._recent or [Scores() for _ in self._run.schema.labels]
            for scores, *columns in zip(self._recent, np.concatenate(logits).T, batch.examples.labels.T, strict=True):
                scores.add(*columns)

    def _diverged(self, what: str) -> FloatingPointError:
        return FloatingPointError(f"Training stopped: {what} not finite. Try an --lr below {self._settings.lr}.")

    def _check_finite(self) -> None:
        if self.model.embedding._table.diverged or not all(x.isfinite().all() for x in self.model.parameters()):
            raise self._diverged("some weights are")

    def _record(self, kind: str, by_label: dict[str, Any]) -> dict[str, Any]:
        place = {"kind": kind, "step": self.standing.step, "epoch": round(self.standing.epochs_done, 4)}
        self.standing.history.append({**place, **summary(by_label)})
        return self.standing.history[-1]

    def _validations(self) -> Iterator[dict[str, Any]]:
        return (entry for entry in self.standing.history if entry["kind"] == "valid")

    def _add_curve_point(self) -> None:
        self._read_results()
        recent, self._recent = self._recent, []
        self._record("train", dict(zip(self._run.schema.labels, map(Scores.result, recent), strict=True)))

    def _validation_rows(self) -> Iterator[Examples]:
        for examples in self._log.read(self.train_rows):
            self._interrupts.check()
            yield examples

    def _validate_if_due(self, last: bool = False) -> None:
        standing = self.standing
        if not standing.validation_due or self.train_rows == self._log.rows:
            return
        with self.timed("validating"):
            by_label = score(self.model, self._run.schema, self._validation_rows(), Progress())
        loss, standing.validation_due = self._record("valid", by_label)["logloss"] or 0.0, False
        if standing.best_scores is None or loss < (summary(standing.best_scores)["logloss"] or 0.0):
            standing.best_step, standing.best_epochs, standing.best_scores = (
                standing.step,
                standing.epochs_done,
                by_label,
            )
            with self.timed("saving"):
                self._best = None if last else self.weights()
        standing.has_stopped = standing.epochs_done - standing.best_epochs >= self._settings.patience - 1e-9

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

from .._io.progress import Progress
from ..core.generator import manual_seed
from ..data.batches import Log, cut, in_background, own_share, rebatched, shuffled_batches, window_rows
from ..data.examples import Examples
from ..nn.parallel import DistributedDataParallel
from ..ops.creation import from_numpy
from ..ops.layers.loss import binary_cross_entropy_with_logits
from ..serialization.checkpoints import is_checkpoint, load_values, save
from ..transport.world import WORLD
from .census import Census
from .click_model import ClickModel, Inputs
from .interrupts import Interrupted, Interrupts
from .metrics import Scores, summary
from .run import CHECKPOINT, Run
from .scoring import score
from .settings import Machine, make_optimizer, set_options

_STEPS_BETWEEN_WAITS = 32  # reading the loss leaves a GPU idle
_SECONDS_BETWEEN_CHECKPOINTS = 600
_VALIDATIONS_PER_EPOCH = 4  # where there are several epochs
_CURVE_POINTS = 100
_PROBE_ROWS = 1024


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
    ids_per_row: float = 1  # in the first rows. It sizes the windows, so it must not change during a run


class Part(NamedTuple):
    """Rows that go through the model at once. A batch has one, unless that would take too much memory."""

    examples: Examples  # of all ranks
    own: Examples

    @property
    def to_run(self) -> Examples:
        """A rank with no rows repeats one, with no weight, so that it can take part in the step."""
        return self.own or self.examples[:1]


class Batch(NamedTuple):
    place: tuple[int, int, int]
    parts: list[Part]
    dropped: Examples | None  # this rank's share of the rows that negative sampling left out
    epochs_done: float  # after it


def _loss_of_a_constant(examples: Examples) -> float:
    """Return the log loss of predicting each label's mean."""
    weights = examples.weights if examples.weights.size else np.ones((len(examples), 1))
    rates = ((examples.labels * weights).sum(0) + 1) / (weights.sum() + 2)
    return float(-(rates * np.log(rates) + (1 - rates) * np.log1p(-rates)).mean())


def _all_tiers(model: ClickModel) -> list[dict[str, Any]]:
    by_tier = zip(*WORLD.all_gather_object("counting hits", model.embedding.stats()["tiers"]), strict=True)
    return [
        {key: value if key == "tier" else sum(one[key] for one in ranks) for key, value in ranks[0].items()}
        for ranks in by_tier
    ]


class Trainer:
    def __init__(
        self, run: Run, model: ClickModel, log: Log, sample: Examples, machine: Machine, checkpoint_every: int | None,
        progress: Progress,
    ) -> None:  # fmt: skip
        self._run, self._settings, self.model, self._log = run, run.settings, model, log
        self._machine, self._checkpoint_every, self._progress = machine, checkpoint_every, progress
        DistributedDataParallel(model, broadcast_buffers=any(True for _ in model.network.buffers()))
        self.optimizer = make_optimizer(run.settings, model)
        self.train_rows = log.rows - run.settings.valid_rows(log.rows)
        self.standing, self.census = Standing(ids_per_row=sample.id_count / len(sample)), Census(run.schema)
        self._checkpoint, self._probe = run.folder / CHECKPOINT, sample[:_PROBE_ROWS]
        self.tiers: list[dict[str, Any]] = []
        self._best: dict[str, Any] | None = None
        self._unread: list[tuple[Any, Any, Part]] = []  # losses and logits that are still on the device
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

    def _probe_loss(self) -> float:
        """Return the model's log loss on the log's first rows."""
        try:
            by_label, _ = score(self.model, self._run.schema, iter([self._probe]), Progress())
        except FloatingPointError:
            return math.inf
        return summary(by_label)["logloss"] or 0.0

    def _save_checkpoint(self) -> None:
        """Weights blow up before they stop being finite. Such a checkpoint carries the last one from before that."""
        self._read_results()
        with self.timed("saving"):
            state = {"standing": asdict(self.standing), "census": self.census.smallest, "best": self._best}
            state |= {"current": self.weights(), "lr": self._settings.lr}
            if self._probe_loss() > 2 * _loss_of_a_constant(self._probe) + 0.1:
                last = self._read_checkpoint()
                state["before_diverging"] = last and last.get("before_diverging", last)
            save(state, self._checkpoint)

    def _read_checkpoint(self) -> dict[str, Any] | None:
        if not WORLD.all_gather_object("looking for a checkpoint", is_checkpoint(self._checkpoint))[0]:
            return None
        return load_values(self._checkpoint, "cpu", reader=0)

    def resume(self) -> bool:
        """Go on from the checkpoint, and say whether there was one. A lowered rate goes back before a divergence."""
        state = self._read_checkpoint()
        if state is not None and "before_diverging" in state and self._settings.lr < state["lr"]:
            self._progress.note(f"The model was diverging by step {state['standing']['step']}. Going back before that.")
            state = state["before_diverging"]
        if state is None:
            return False
        self.take_weights(state["current"])
        self.standing, self.census.smallest, self._best = Standing(**state["standing"]), state["census"], state["best"]
        return True

    def _windows(self) -> Iterator[tuple[Examples, list[Batch]]]:
        settings, (first_epoch, first_window, first_batch) = self._settings, self.standing.place
        size = window_rows(settings.batch_size, self.standing.ids_per_row)
        for epoch in range(first_epoch, settings.epochs):
            windows = rebatched(self._log.read(first_window * size, self.train_rows), size, math.inf)
            for number, window in enumerate(windows, first_window):
                random = np.random.default_rng([settings.seed, epoch, number])
                shuffled = shuffled_batches(window, settings.batch_size, settings.negative_rate, random)
                batches = []
                for index, (kept, dropped) in enumerate(shuffled):
                    parts = [Part(rows, own_share(rows)) for rows in cut(kept, self.model.rows_at_once)]
                    own_dropped = None if dropped is None else own_share(dropped)
                    rows_done = number * size + len(window) * (index + 1) / len(shuffled)
                    batches.append(
                        Batch((epoch, number, index), parts, own_dropped, epoch + rows_done / self.train_rows)
                    )
                yield window, batches[first_batch:]
                first_batch = 0
            first_window = 0

    def _batches(self) -> Iterator[tuple[Batch, list[Inputs]]]:
        """Yield each batch, with its parts' inputs, once the next one's rows are on their way."""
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
                    inputs = [self.model.inputs(part.to_run) for part in batch.parts]
                    if self._machine.store != "device_mem":
                        self.model.prefetch(inputs[0])
                if previous is not None:
                    yield previous
                previous = batch, inputs
        if previous is not None:
            yield previous

    def train(self, interrupts: Interrupts) -> None:
        """Run to the last epoch, or until validation stops improving, and end with the best weights."""
        self._interrupts = interrupts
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
        if self._probe_loss() == math.inf:
            raise self._diverged("the model's output is")

    def count_values(self) -> None:
        """Several epochs would make rare values look frequent, so theirs are counted once, beforehand."""
        if self._settings.epochs == 1 or self._settings.admit_after == 1:
            return
        self._progress.start("counting values", self.train_rows)
        with self.timed("counting values"):
            self.model.embedding._table.make_room_to_count()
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
                signals, lateness = zip(
                    *WORLD.all_gather_object("ending a step", (self._interrupts.received, is_late)), strict=True
                )
                for number in filter(None, signals):
                    raise Interrupted(number)
                if standing.step % every == 0 if every else lateness[0]:
                    self._save_checkpoint()
                    last_save = time.monotonic()
        standing.validation_due |= not any(entry["step"] == standing.step for entry in self._validations())
        self._validate_if_due(last=True)

    def _step(self, batch: Batch, inputs: list[Inputs]) -> None:
        standing, settings, epoch = self.standing, self._settings, batch.place[0]
        if epoch != standing.place[0]:
            self._read_results()
            standing.loss, standing.rows = 0.0, 0
        standing.step += 1
        manual_seed(settings.seed * 1_000_003 + standing.step + (WORLD.rank << 48))
        set_options(self.optimizer, settings, standing.step, standing.epochs_done / settings.epochs)
        if not self.model.training:
            self.model.train()
        counts_in_lookups = self._admit_values(batch)
        batch_rows = sum(len(part.examples) for part in batch.parts)
        for part, part_inputs in zip(batch.parts, inputs, strict=True):
            self.model.counting = counts_in_lookups and (True if part.own else None)
            self._add_gradients(part, part_inputs, batch_rows)
            if epoch == 0:
                standing.clicks = (part.examples.labels.sum(0, np.float64) + (standing.clicks or 0)).tolist()
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=True)
        standing.place, standing.epochs_done = (*batch.place[:2], batch.place[2] + 1), batch.epochs_done
        if not self.model.prior.is_cuda or len(self._unread) >= _STEPS_BETWEEN_WAITS:
            self._read_results()

    def _admit_values(self, batch: Batch) -> bool:
        """Do the admission that the batch's lookups cannot, and say whether those are to count their values."""
        is_counting = self._settings.epochs == 1 and self._settings.admit_after > 1
        if is_counting and (batch.dropped is not None or self._run.schema.features):
            for part in batch.parts:
                self.model.count(part.own)
            if batch.dropped is not None:
                self.model.count(batch.dropped)
            is_counting = False
        if batch.dropped is not None and batch.place[0] == 0:
            self.model.give_rows(batch.dropped)
        return is_counting

    def _add_gradients(self, part: Part, inputs: Inputs, batch_rows: int) -> None:
        logits = self.model(inputs).logits
        if self._settings.negative_rate < 1:  # the sample's odds are higher by this, so the model learns the true ones
            logits = logits - math.log(self._settings.negative_rate)
        labels, weights = (from_numpy(array).to(logits.device) for array in (part.to_run.labels, part.to_run.weights))
        loss = binary_cross_entropy_with_logits(logits, labels, weights if weights.numel() else None)
        scale = len(part.own) / batch_rows * WORLD.size  # the ranks' gradients are averaged
        (loss if scale == 1 else loss * scale).backward()
        self._unread.append((loss.detach(), logits.detach(), part))

    def _read_results(self) -> None:
        unread, self._unread = self._unread, []
        own = [(loss.item() * len(part.own), logits.numpy()[: len(part.own)]) for loss, logits, part in unread]
        for (*_, part), *by_rank in zip(unread, *WORLD.all_gather_object("reading losses", own), strict=True):
            losses, logits = zip(*by_rank, strict=True)
            if not math.isfinite(sum(losses)):
                raise self._diverged(f"by step {self.standing.step} the loss is")
            self.standing.loss += sum(losses)
            self.standing.rows += len(part.examples)
            self._recent = self._recent or [Scores() for _ in self._run.schema.labels]
            for scores, *columns in zip(self._recent, np.concatenate(logits).T, part.examples.labels.T, strict=True):
                scores.add(*columns)

    def _diverged(self, what: str) -> FloatingPointError:
        return FloatingPointError(
            f"Training stopped: {what} not finite. Run it again with --resume and an --lr below {self._settings.lr}."
        )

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
            by_label, _ = score(self.model, self._run.schema, self._validation_rows(), Progress())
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

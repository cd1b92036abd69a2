"""Training a model that predicts labels."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._io.progress import Progress
from ..core.generator import manual_seed
from ..data.dataset import Span
from ..data.examples import Examples
from ..data.spool import Spool
from ..embedding.lookups import LiveRows
from ..export.runs import RUN_RATES, RUN_TABLE
from .census import Census, spread_rows
from .importance import importance, sample_of
from .interrupts import Interrupts
from .learner import Learner, diverged
from .model_trace import trace_of
from .plans import Job
from .ranking_model import RankingModel
from .ranking_plan import RankingPlan
from .run import Run
from .scorer import Scorer, add_rows
from .table import make_rates_table, make_table
from .tasks.task import ByLabel
from .trainer import Ending, Trainer

_VALIDATIONS_PER_EPOCH = 4  # where there are several epochs
_PROBE_ROWS = 1024  # the first ones, which show whether the model is diverging
_FEWEST_IMPORTANCE_ROWS, _IMPORTANCE_ROWS = 256, 16384
_IMPORTANCE_SCORINGS = 100_000  # of a row, over all columns. A long run may spend more


def ranking_learner(
    job: Job, run: Run, rows: int, values: int, stack: contextlib.ExitStack
) -> tuple[Learner, RankingModel]:
    """The sizes are guesses of the data's. The tables stay open as long as the stack."""
    device = job.machine.device
    table = make_table(run.settings, run.network(job.network), job.machine, run.folder / RUN_TABLE, rows, values)
    stack.enter_context(table).to(device)
    manual_seed(run.settings.seed)
    model = run.make_model(table.embedding_dim, job.network, job.group).to(device)
    totals = None
    if run.settings.rates:
        rates = make_rates_table(run.settings, len(run.schema.labels), job.machine, run.folder / RUN_RATES, rows)
        totals = LiveRows(stack.enter_context(rates).to(device))
    return Learner(run, model, LiveRows(table), totals, job.group), model


def _for_passes(span: Span, job: Job, run: Run, stack: contextlib.ExitStack) -> Span:
    """Have the ranks divide its parsing, and do that only once."""
    spool = stack.enter_context(contextlib.closing(Spool(run.folder))) if run.settings.epochs > 1 else None
    return dataclasses.replace(span, group=job.group, spool=spool)


class RankingTrainer(Trainer):
    def __init__(self, job: Job, plan: RankingPlan, run: Run, stack: contextlib.ExitStack, progress: Progress) -> None:
        """Its tables stay open as long as the stack."""
        rows = len(plan.training) + len(plan.validation)
        learner, model = ranking_learner(job, run, rows, rows * plan.sample.id_count // len(plan.sample), stack)
        training, validation = (_for_passes(span, job, run, stack) for span in (plan.training, plan.validation))
        plan = dataclasses.replace(plan, training=training, validation=validation)
        super().__init__(job, plan, run, learner, progress)
        self._plan, self._model, self._census = plan, model, Census(run.schema)
        self.scorer = Scorer(run, model, self.learner.rows, self.learner.totals, job.group)
        self._probe = plan.sample[:_PROBE_ROWS]
        self._validation_rows: Examples | None = None
        if run.settings.epochs > 1 and not run.settings.restart_rows:  # it may peak in the middle of an epoch
            self._validations_per_epoch = _VALIDATIONS_PER_EPOCH

    def begin(self) -> list[str]:
        plan, warnings = self._plan, []
        if plan.earlier is None:
            self._model.prior.copy_(self._run.task.prior(plan.sample))
        else:
            drift = self.scorer.drift_of(spread_rows(plan.sample), plan.earlier.run.profile)
            added = [repr(name) for name in self._run.schema.inputs if name not in plan.earlier.run.schema.inputs]
            added += (
                [] if self._run.schema.time == plan.earlier.run.schema.time else map(repr, self._run.schema.time_parts)
            )
            warnings = [one for one in drift.warnings(" of the new data") if not any(name in one for name in added)]
        self._count_values(plan.training)
        return warnings

    def _contents(self) -> dict[str, Any]:
        return {**super()._contents(), "census": self._census.smallest, "extremes": self._census.extremes}

    def _restore(self, contents: dict[str, Any]) -> None:
        super()._restore(contents)
        self._census.smallest, self._census.extremes = contents["census"], contents.get("extremes", {})

    def _observe(self, examples: Examples) -> None:
        self._census.add(examples)

    def _is_diverging(self) -> bool:
        return self._probe_loss() > self._worst_sane_loss()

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

    def _count_values(self, rows: Span) -> None:
        def counted() -> Iterator[Examples]:
            for examples in rows.read():
                yield examples
                self._progress.advance(len(examples))

        if self.learner.admitter.counts_beforehand:
            self._progress.start("counting values", len(rows))
            with self.state.timed("counting values"):
                self.learner.admitter.count_all(counted())

    def _validation_figures(self, rows: Iterator[Examples]) -> ByLabel:
        first = next(rows)
        if self._validation_rows is None:
            self._validation_rows = spread_rows(first)
        return self.scorer.figures(itertools.chain([first], rows))

    def _after_choosing(self, will_refit: bool) -> None:
        self._measure_importance()
        if will_refit:
            self._count_values(self._plan.validation)

    def _measure_importance(self) -> None:
        """For the report, on as many validation rows as take a small share of the run's time."""
        scorings = max(int(self.state.epochs_done * len(self._training) / 8), _IMPORTANCE_SCORINGS)
        wanted = min(scorings // len(self._run.schema.inputs), _IMPORTANCE_ROWS)
        if min(wanted, len(self._validation)) >= _FEWEST_IMPORTANCE_ROWS:
            with self.state.timed("measuring importance"), self.learner.as_finished():
                rows = sample_of(self._validation.read(), len(self._validation), wanted)
                self.state.importance = importance(self.scorer, rows, self._progress)

    def train(self, interrupts: Interrupts) -> None:
        super().train(interrupts)
        if not self._job.is_trial and self._probe_loss() == math.inf:
            raise diverged("the model's output is", self._run.settings.lr)

    def end(self) -> Ending:
        run, plan = self._run, self._plan
        if run.version >= 3:
            seen = self.scorer.drift_of(spread_rows(plan.sample[: len(plan.training)]), None)
            run = dataclasses.replace(
                run, profile=self._census.profile(seen.shares()), trace=trace_of(run, self._model)
            )
        warnings = list(self._late_warnings(run))
        return Ending(run, warnings, self._census.result(self.learner.admitter.count_rows), {})

    def _late_warnings(self, run: Run) -> Iterator[str]:
        """Yield the warnings that only a finished run can give."""
        schema, plan = run.schema, self._plan
        own = [*plan.training.dataset.warnings(), *plan.validation.dataset.warnings()]
        yield from dict.fromkeys(itertools.chain(*self._group.all_gather_object("collecting warnings", own)))
        if run.profile is not None and self._validation:
            rows = self._validation_rows or spread_rows(next(self._validation.read()))  # it may have resumed since
            yield from self.scorer.drift_of(rows, run.profile).warnings(" of the validation rows")
        yield from run.task.warn_of_targets(self.state.label_sums or [0] * len(schema.labels), self.train_rows)
        for name, keys in zip([*schema.ids, *schema.bags], plan.sample.keys_by_column(), strict=True):
            if name in schema.features and len(keys) and self.learner.admitter.count_rows(keys) < len(keys) / 2:
                yield (
                    f"Most values of {name!r} got no row, since only their occurrences in {schema.features[name]!r} "
                    "count towards one. --admit-after 1 gives every value a row."
                )

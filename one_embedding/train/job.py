"""The command `train`, from files to a run folder."""

import contextlib
import dataclasses
import json
import time
from collections.abc import Iterable, Iterator
from typing import Any

from .._io.progress import Progress
from .._options import flag
from ..core.generator import manual_seed
from ..data.reading import Reading
from ..data.roles import Roles
from ..embedding.lookups import LiveRows
from ..export.runs import RUN_RATES, RUN_TABLE
from . import planning, report
from .census import spread_rows
from .figures import summary
from .interrupts import Interrupted, Interrupts
from .learner import Learner
from .model_trace import trace_of
from .options import Settings
from .planning import Job, Plan
from .run import FinishedRun, Run
from .run_folder import RunFolder
from .scorer import Scorer
from .scoring import measure
from .stored_model import StoredModel
from .table import make_rates_table, make_table
from .trainer import Trainer

# With validation's figures, these are the results that an evaluation leaves as they are.
_TRAINING_RESULTS = (
    "train_rows", "train_loss", "steps", "best_step", "epochs", "batch_size", "table_rows", "seconds", "warnings",
)  # fmt: skip
_PATHS = ("eval", "valid_data", "init_from")


def train(job: Job, progress: Progress) -> dict[str, Any]:
    group = job.group
    group.check_same("their options", _options(job))
    folder = RunFolder(job.out, job.control.overwrite, job.control.resume, group)
    with folder.claimed(), contextlib.ExitStack() as open_table:
        stored_runs = folder.runs_to_resume()
        with group.together("planning"):
            plan = planning.plan(job, stored_runs, progress)
        group.check_same("their files", _inputs(plan))
        run = folder.begin(plan.run, plan.is_resumed)
        if run.results is None:
            trainer = _make_trainer(job, plan, run, open_table, progress)
            scorer, first_step = trainer.scorer, trainer.state.step
            run = _train_and_commit(job, plan, run, trainer, folder, progress)
        else:
            scorer, first_step = None, run.results["steps"]
        if job.trials:
            folder.record_search(_as_toml(job))
            folder.update_results(run, report.with_trials(report.read_records(run.folder), job.trials))
        if plan.eval_dataset is not None:
            progress.note(f"The model is saved in {job.out}.")
            try:
                run = _evaluated(job, plan, run, scorer, folder, progress)
            except Exception as error:
                error.add_note(f"The model was saved in {job.out}: mend this, and run `eval`.")
                raise
    resumed = {"resumed_from_step": first_step} if job.control.resume else {}
    return {**(run.results or {}), **resumed, "run": str(job.out)}


def _options(job: Job) -> dict[str, Any]:
    """Return what all ranks must be given alike. Their paths to the inputs may differ."""
    control = {name: value for name, value in vars(job.control).items() if name not in _PATHS}
    machine = {**vars(job.machine), "device": job.machine.device.partition(":")[0]}
    options = {**vars(Settings(**job.given)), **vars(job.roles), **vars(Reading(**job.reading)), **machine, **control}
    return {flag(name): value for name, value in {**options, "out": job.out.resolve()}.items()}


def _as_toml(job: Job) -> str:
    """Return the options that decide the model, for `--config`. TOML writes these values as JSON does."""
    roles = {name: value for name, value in vars(job.roles).items() if value != getattr(Roles, name)}
    options = {**roles, **job.reading, **job.settings}
    return "".join(f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in options.items())


def _inputs(plan: Plan) -> dict[str, Any]:
    """Return what all ranks must find alike."""
    return {
        "the data's checksum": [digest for _, digest in (*plan.run.data, *plan.run.valid_data)],
        "--init-from": plan.run.started_from,
        "the size of --eval": plan.eval_dataset and plan.eval_dataset.rows,
        "the settings": plan.run.settings,
    }


def _make_trainer(job: Job, plan: Plan, run: Run, stack: contextlib.ExitStack, progress: Progress) -> Trainer:
    """Return a trainer at the run's checkpoint, or else at its start. Its tables stay open as long as the stack."""
    rows, device = len(plan.training) + len(plan.validation), job.machine.device
    values = rows * plan.sample.id_count // len(plan.sample)
    table = make_table(run.settings, run.network(job.network), job.machine, run.folder / RUN_TABLE, rows, values)
    stack.enter_context(table).to(device)
    manual_seed(run.settings.seed)
    model = run.make_model(table.embedding_dim, job.network, job.group).to(device)
    totals = None
    if run.settings.rates:
        rates = make_rates_table(run.settings, len(run.schema.labels), job.machine, run.folder / RUN_RATES, rows)
        totals = LiveRows(stack.enter_context(rates).to(device))
    learner = Learner(run, model, LiveRows(table), totals, job.group)
    trainer = Trainer(job, plan, run, learner, progress)
    if trainer.resume():
        return trainer
    if plan.earlier is not None:
        learner.load_dense_state(plan.earlier.dense)
        learner.rows.load(plan.earlier.snapshot)
        if totals is not None and plan.earlier.totals is not None:
            totals.load(plan.earlier.totals)
        drift = trainer.scorer.drift_of(spread_rows(plan.sample), plan.earlier.run.profile)
        trainer.state.warnings += _noted(drift.warnings(" of the new data"), progress)
    else:
        model.prior.copy_(run.task.prior(plan.sample))
    trainer.count_values(plan.training)
    return trainer


def _train_and_commit(job: Job, plan: Plan, run: Run, trainer: Trainer, folder: RunFolder, progress: Progress) -> Run:
    """A signal leads to a checkpoint while training goes on, and after that waits for the commit."""
    learner = trainer.learner
    with Interrupts() as interrupts:
        trainer.train(interrupts)
        if job.is_trial and interrupts.received is not None:
            raise Interrupted(interrupts.received)
        if job.is_trial:
            return run
        if run.version >= 3:
            seen = trainer.scorer.drift_of(spread_rows(plan.sample[: len(plan.training)]), None)
            profile = trainer.census.profile(seen.shares())
            run = dataclasses.replace(run, profile=profile, trace=trace_of(run, learner.model))
        warnings = [*trainer.state.warnings, *_noted(_late_warnings(job, plan, run, trainer), progress)]
        with trainer.state.timed("saving"):
            rows = learner.rows.snapshot()
            totals = None if learner.totals is None else learner.totals.rows.snapshot()
        records = report.records_of(trainer.state, trainer.census.result(learner.admitter.count_rows), trainer.tiers)
        run = dataclasses.replace(run, results=_results(trainer, run, warnings))
        run = folder.commit(FinishedRun(run, rows, learner.dense_state(), totals), records)
        if not job.trials:
            folder.record_search(None)
    signals = job.group.all_gather_object("ending the run", interrupts.received)
    if number := next(filter(None, signals), None):
        raise Interrupted(number, f"Stopped after training. The model is saved in {run.folder}.")
    return run


def _noted(warnings: Iterable[str], progress: Progress) -> list[str]:
    for warning in (warnings := list(warnings)):
        progress.note(f"Warning: {warning}")
    return warnings


def _results(trainer: Trainer, run: Run, warnings: list[str]) -> dict[str, Any]:
    state = trainer.state
    validation = {} if state.best_scores is None else summary(state.best_scores)
    return {
        **{f"valid_{name}": value for name, value in validation.items()},
        "train_rows": trainer.train_rows,
        "train_loss": state.mean_loss,
        "steps": state.step,
        "best_step": state.best_step or state.step,
        "epochs": round(state.epochs_done, 2),
        "batch_size": run.settings.batch_size,
        "table_rows": trainer.learner.rows.module.num_rows(),
        "seconds": round(sum(state.seconds.values()), 3),
        **({"warnings": warnings} if warnings else {}),
    }


def _evaluated(job: Job, plan: Plan, run: Run, scorer: Scorer | None, folder: RunFolder, progress: Progress) -> Run:
    """Score --eval, with the model in memory if it is there, and store the figures in place of any earlier ones."""
    assert plan.eval_dataset is not None and run.results is not None
    began = time.perf_counter()
    if scorer is None:
        stored = StoredModel.of_run(FinishedRun.open(run.folder), job.machine, progress)
        scorer = Scorer.of(stored, job.network, job.group, job.machine.device)
    figures, by_label = measure(scorer, run, plan.eval_dataset, progress)
    records = job.group.on_one_rank("reading the report", lambda: report.read_records(run.folder))
    records = report.with_test_scores(records, by_label, had_some="rows" in run.results)
    records = report.with_time(records, "evaluating", time.perf_counter() - began)
    kept = {
        name: value for name, value in run.results.items() if name in _TRAINING_RESULTS or name.startswith("valid_")
    }
    if "warnings" in figures:
        figures["eval_warnings"] = figures.pop("warnings")
    evaluated = dataclasses.replace(run, results={**figures, **kept})
    folder.update_results(evaluated, records)
    return evaluated


def _late_warnings(job: Job, plan: Plan, run: Run, trainer: Trainer) -> Iterator[str]:
    """Yield the warnings that only a finished run can give."""
    schema = run.schema
    yield from dict.fromkeys([*plan.training.dataset.warnings(), *plan.validation.dataset.warnings()])
    if run.profile is not None and (validation := trainer.first_validation_rows()) is not None:
        yield from trainer.scorer.drift_of(validation, run.profile).warnings(" of the validation rows")
    yield from run.task.warn_of_targets(trainer.state.label_sums or [0] * len(schema.labels), trainer.train_rows)
    for name, keys in zip([*schema.ids, *schema.bags], plan.sample.keys_by_column(), strict=True):
        if name in schema.features and len(keys) and trainer.learner.admitter.count_rows(keys) < len(keys) / 2:
            yield (
                f"Most values of {name!r} got no row, since only their occurrences in {schema.features[name]!r} "
                "count towards one. --admit-after 1 gives every value a row."
            )
    # A change that a read could have seen has stopped training. This is for one that came after the last read.
    for path in job.group.on_one_rank("checking the data", lambda: [f.path for f in plan.inputs if f.has_changed()]):
        yield f"{path} has changed or gone since it was read. The model is of its earlier contents."

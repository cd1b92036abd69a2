"""A training job, from files to a run folder."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._io.progress import Progress
from ..core.generator import manual_seed
from ..export.runs import RUN_TABLE
from ..store.held import HeldSnapshot
from ..transport.world import WORLD
from . import planning, report
from .click_model import ClickModel
from .interrupts import Interrupted, Interrupts
from .metrics import summary
from .planning import Job, Plan
from .run import FinishedRun, Run
from .run_folder import RunFolder
from .scoring import measure
from .settings import Settings, flag, make_table
from .trainer import Trainer

_EVALUATION_FIGURES = ("auc", "logloss", "calibration", "group_auc", "groups", "labels", "rows", "unknown_share")


def train(job: Job, progress: Progress) -> dict[str, Any]:
    WORLD.check_same("their options", _options(job))
    folder = RunFolder(job.out, job.overwrite, job.resume)
    with folder.claimed(), contextlib.ExitStack() as table:
        with WORLD.together("planning"):
            plan = planning.plan(job, progress)
        WORLD.check_same("their files", _inputs(plan))
        run = folder.begin(plan.run, functools.partial(planning.resumed, job, plan.run))
        model = None
        if run.results is None:
            trainer = _make_trainer(job, plan, run, table, progress)
            model, first_step = trainer.model, trainer.standing.step
            run = _train_and_commit(trainer, plan, run, folder, progress)
        else:
            first_step = run.results["steps"]
        if plan.eval_log is not None:
            progress.note(f"The model is saved in {job.out}.")
            try:
                model = model or FinishedRun.open(run.folder).model(job.machine, progress, job.network)
                run = _evaluated(run, model, plan, folder, progress)
            except Exception as error:
                error.add_note(f"The model was saved in {job.out}: mend this, and run `eval`.")
                raise
    return {**(run.results or {}), **({"resumed_from_step": first_step} if job.resume else {}), "run": str(job.out)}


def _options(job: Job) -> dict[str, Any]:
    """Return what all ranks must be given alike."""
    own = {name: getattr(job, name) for name in ("overwrite", "resume", "checkpoint_every")}
    machine = {**vars(job.machine), "device": job.machine.device.partition(":")[0]}
    options = {**vars(Settings(**job.given)), **vars(job.roles), **machine, **own, "out": job.out.resolve()}
    return {flag(name): value for name, value in options.items()}


def _inputs(plan: Plan) -> dict[str, Any]:
    """Return what all ranks must find alike."""
    return {
        "the data's checksum": [digest for _, digest in plan.run.data],
        "--init-from": plan.run.started_from,
        "the size of --eval": plan.eval_log and plan.eval_log.rows,
        "the settings": plan.run.settings,
    }


def _make_trainer(job: Job, plan: Plan, run: Run, stack: contextlib.ExitStack, progress: Progress) -> Trainer:
    """Return a trainer at the run's checkpoint, or else at its start. Its table stays open as long as the stack."""
    log, sample = plan.log, plan.sample
    store = job.machine.store_options(run.folder / RUN_TABLE, log.rows)
    values = log.rows * sample.id_count // len(sample)
    table = stack.enter_context(make_table(run.settings, run.network(job.network), store, values))
    manual_seed(run.settings.seed)
    model = run.make_model(table, job.network).to(job.machine.device)
    trainer = Trainer(run, model, log, sample, job.machine, job.checkpoint_every, progress)
    if trainer.resume():
        return trainer
    if plan.earlier is not None:
        rows = {"OneEmbeddingSnapshot": HeldSnapshot(plan.earlier.snapshot)}
        trainer.take_weights({**plan.earlier.dense, "table": rows})
    else:
        rate = (sample.labels.sum(0, np.float64) + 1) / (len(sample) + 2)
        model.prior.copy_(np.log(rate / (1 - rate)))
    trainer.count_values()
    return trainer


def _train_and_commit(trainer: Trainer, plan: Plan, run: Run, folder: RunFolder, progress: Progress) -> Run:
    """A signal leads to a checkpoint while training goes on, and after that waits for the commit."""
    model = trainer.model
    with Interrupts() as interrupts:
        trainer.train(interrupts)
        late_warnings = [*_one_class_warnings(trainer, run), *_sharing_warnings(model, plan), *_changed_files(plan)]
        for warning in late_warnings:
            progress.note(warning)
        with trainer.timed("saving"):
            rows = model.embedding.state_dict()["OneEmbeddingSnapshot"].snapshot
        dense = {"weights": model.dense_state(), "optimizer": trainer.optimizer.state_dict()}
        records = report.records_of(trainer.standing, trainer.census.result(model), trainer.tiers)
        run = dataclasses.replace(run, results=_results(trainer, run, [*plan.warnings, *late_warnings]))
        run = folder.commit(run, rows, dense, records)
    if number := next(filter(None, WORLD.all_gather_object("ending the run", interrupts.received)), None):
        raise Interrupted(number, f"Stopped after training. The model is saved in {run.folder}.")
    return run


def _results(trainer: Trainer, run: Run, warnings: list[str]) -> dict[str, Any]:
    standing = trainer.standing
    validation = {} if standing.best_scores is None else summary(standing.best_scores)
    return {
        **{f"valid_{name}": value for name, value in validation.items()},
        "train_rows": trainer.train_rows,
        "train_loss": standing.loss / max(standing.rows, 1),
        "steps": standing.step,
        "best_step": standing.best_step or standing.step,
        "epochs": round(standing.epochs_done, 2),
        "batch_size": run.settings.batch_size,
        "table_rows": trainer.model.embedding.num_rows(),
        "seconds": round(sum(standing.seconds.values()), 3),
        **({"warnings": warnings} if warnings else {}),
    }


def _evaluated(run: Run, model: ClickModel, plan: Plan, folder: RunFolder, progress: Progress) -> Run:
    """Score --eval, and store its figures in place of any earlier ones."""
    assert plan.eval_log is not None and run.results is not None
    began = time.perf_counter()
    figures, scores = measure(model, run.schema, plan.eval_log, progress)
    records = WORLD.on_one_rank("reading the report", lambda: report.read_records(run.folder))
    records = report.with_time(report.with_scores(records, scores), "evaluating", time.perf_counter() - began)
    of_training = {name: value for name, value in run.results.items() if name not in _EVALUATION_FIGURES}
    evaluated = dataclasses.replace(run, results={**figures, **of_training})
    folder.update_results(evaluated, records)
    return evaluated


def _one_class_warnings(trainer: Trainer, run: Run) -> Iterator[str]:
    for name, clicks in zip(run.schema.labels, trainer.standing.clicks or [0] * len(run.schema.labels), strict=True):
        if clicks in (0, trainer.train_rows):
            kind = "positive" if clicks else "negative"
            yield f"Every training row's {name} is {kind}: with one class only, the model has learnt nothing of use."


def _sharing_warnings(model: ClickModel, plan: Plan) -> Iterator[str]:
    schema = plan.run.schema
    for name, keys in zip([*schema.sparse, *schema.bags], plan.sample.keys_by_column(), strict=True):
        if name in schema.features and len(keys) and model.count_rows(keys) < len(keys) / 2:
            yield (
                f"Most values of {name!r} got no row, since only their occurrences in {schema.features[name]!r} "
                "count towards one. --admit-after 1 gives every value a row."
            )


def _changed_files(plan: Plan) -> list[str]:
    """A change that a read could have seen has stopped training. This is for one that came after the last read."""
    changed = WORLD.on_one_rank(
        "checking the data", lambda: [one.path for one in plan.log.sources if one.has_changed()]
    )
    return [f"{path} has changed or gone since it was read. The model is of its earlier contents." for path in changed]

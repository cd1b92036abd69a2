"""The command `train`, from files to a run folder."""

import contextlib
import dataclasses
import json
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from .._io.attachments import digest_of_attachment
from .._io.progress import Progress
from .._options import flag
from ..data.reading import Reading
from ..data.roles import Roles
from ..export.publishing import check_target, publishing
from . import planning, report
from .inheriting import start_from
from .interrupts import Interrupted, Interrupts
from .options import Settings
from .plans import Job, Plan
from .ranking_plan import RankingPlan
from .ranking_trainer import RankingTrainer
from .retrieval.commands import evaluate_plan
from .retrieval.plan import RetrievalPlan
from .retrieval.trainer import RetrievalTrainer
from .run import FinishedRun, Run
from .run_folder import RunFolder
from .scorer import Scorer
from .scoring import measure
from .stored_model import StoredModel, served_model
from .streaming.job import train_on_stream
from .tasks.task import ByLabel
from .trainer import Trainer
from .watching import Watcher, check_can_write

# With validation's figures, these are the results that an evaluation leaves as they are.
_TRAINING_RESULTS = (
    "train_rows", "train_loss", "steps", "best_step", "epochs", "batch_size", "table_rows", "seconds", "warnings",
)  # fmt: skip
_PATHS = ("eval", "valid_data", "items", "users", "init_from", "publish", "tensorboard")
_TRAINERS: dict[type[Plan], Callable[..., Trainer]] = {RankingPlan: RankingTrainer, RetrievalPlan: RetrievalTrainer}


def train(job: Job, progress: Progress) -> dict[str, Any]:
    group = job.group
    check_can_write(job.control.tensorboard)
    if job.control.publish is not None:
        group.on_one_rank("checking --publish", lambda: check_target(job.control.publish or Path()))
    if job.is_stream:
        return train_on_stream(job, progress)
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
            first_step = trainer.state.step
            if group.rank == 0 and not job.is_trial:
                trainer.watcher = Watcher(run, trainer.state, job.control.tensorboard)
                open_table.callback(trainer.watcher.close)
            run = _train_and_commit(job, plan, run, trainer, folder, progress)
        else:
            trainer, first_step = None, run.results["steps"]
        if job.control.publish is not None:
            export, is_repeat = job.control.publish, trainer is None
            group.on_one_rank("publishing", lambda: _publish(run, export, is_repeat, progress))
        if job.trials:
            folder.record_search(_as_toml(job))
            folder.update_results(run, report.with_trials(report.read_records(run.folder), job.trials))
        if plan.eval_rows is not None:
            progress.note(f"The model is saved in {job.out}.")
            try:
                run = _evaluated(job, plan, run, trainer, folder, progress)
            except Exception as error:
                error.add_note(f"The model was saved in {job.out}: mend this, and run `eval`.")
                raise
    resumed = {"resumed_from_step": first_step} if job.control.resume else {}
    return {**(run.results or {}), **resumed, "run": str(job.out)}


def _publish(run: Run, export: Path, is_repeat: bool, progress: Progress) -> None:
    """A run that has an end publishes only then: until validation has chosen, no model is the one to serve."""
    with publishing(export) as publisher:
        model = served_model(FinishedRun.open(run.folder))
        if is_repeat and publisher.has_later_model(model):  # a scheduler's late retry must not take the servers back
            way_back = f"export {run.folder} --format serving --out {export} --overwrite"
            progress.warn([f"{export} holds a later model than this one, and keeps it. To go back, run `{way_back}`."])
        else:
            publisher.publish_model(model, progress)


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
        "the data's checksum": [
            digest for _, digest in (*plan.run.data, *plan.run.valid_data, *plan.run.description_data)
        ],
        "--init-from": plan.run.started_from,
        "the size of --eval": plan.eval_rows,
        "the settings": plan.run.settings,
    }


def _make_trainer(job: Job, plan: Plan, run: Run, stack: contextlib.ExitStack, progress: Progress) -> Trainer:
    """Return a trainer at the run's checkpoint, or else at its start. Its tables stay open as long as the stack."""
    trainer = _TRAINERS[type(plan)](job, plan, run, stack, progress)
    if trainer.resume():
        return trainer
    if plan.earlier is not None:
        start_from(plan.earlier, run, trainer.learner)
    trainer.state.warnings += _noted([*trainer.learner.warnings, *trainer.begin()], progress)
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
        ending = trainer.end()
        warnings = [*trainer.state.warnings, *_noted([*ending.warnings, *_warn_of_changed_files(job, plan)], progress)]
        with trainer.state.timed("saving"):
            rows = learner.rows.snapshot()
            totals = None if learner.totals is None else learner.totals.rows.snapshot()
        records = report.records_of(trainer.state, ending.columns, trainer.tiers)
        digests = {name: digest_of_attachment(content) for name, content in ending.attachments.items()}
        results = {**trainer.results(), "table_rows": learner.rows.module.num_rows()}
        run = dataclasses.replace(
            ending.run, results=results | ({"warnings": warnings} if warnings else {}), attachments=digests
        )
        run = folder.commit(FinishedRun(run, rows, learner.dense_state(), totals, ending.attachments), records)
        if not job.trials:
            folder.record_search(None)
    signals = job.group.all_gather_object("ending the run", interrupts.received)
    if number := next(filter(None, signals), None):
        raise Interrupted(number, f"Stopped after training. The model is saved in {run.folder}.")
    return run


def _noted(warnings: Iterable[str], progress: Progress) -> list[str]:
    warnings = list(warnings)
    progress.warn(warnings)
    return warnings


def _test_figures(
    job: Job, plan: Plan, run: Run, trainer: Trainer | None, progress: Progress
) -> tuple[dict[str, Any], ByLabel]:
    if isinstance(plan, RetrievalPlan):
        return job.group.on_one_rank("evaluating", lambda: evaluate_plan(run.folder, plan, progress)), {}
    assert isinstance(plan, RankingPlan) and plan.eval_dataset is not None
    if isinstance(trainer, RankingTrainer):  # its model is still in memory
        return measure(trainer.scorer, run, plan.eval_dataset, progress)
    stored = StoredModel.of_run(FinishedRun.open(run.folder), job.machine, progress)
    return measure(Scorer.of(stored, job.network, job.group, job.machine.device), run, plan.eval_dataset, progress)


def _evaluated(job: Job, plan: Plan, run: Run, trainer: Trainer | None, folder: RunFolder, progress: Progress) -> Run:
    """Score --eval, and store the figures in place of any earlier ones."""
    assert run.results is not None
    began = time.perf_counter()
    figures, by_label = _test_figures(job, plan, run, trainer, progress)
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


def _warn_of_changed_files(job: Job, plan: Plan) -> Iterator[str]:
    """A change that a read could have seen has stopped training. This is for one that came after the last read."""
    inputs = plan.files.learnt_from
    for path in job.group.on_one_rank("checking the data", lambda: [one.path for one in inputs if one.has_changed()]):
        yield f"{path} has changed or gone since it was read. The model is of its earlier contents."

"""Planning a run on a stream: a new one, one that starts from another, or the one that is in --out."""

import dataclasses
from typing import NamedTuple

from ..._io.progress import Progress
from ..._options import changes, flag
from ...data.chunks import DataError, EmptyFileError
from ...data.examples import Examples
from ...data.reading import Reading
from ...data.sources import Input, find_inputs
from ...data.streams.beginning import Beginning
from ...data.streams.folder import FollowedFolder
from ...data.streams.pipe import Pipe
from ...data.streams.stream import Mark, Position, Stream
from .. import ranking_plan
from ..defaults import rated_columns
from ..options import NEED_THE_TOTAL
from ..planning import is_retrieval_job
from ..plans import Files, Job, reading_and_loss_changes, snapshot_id
from ..run import FinishedRun, Run, is_run
from ..tasks import task_for

_HARMLESS = {"epochs": 1, "valid": 0, "refit": False, "schedule": "constant", "restart_rows": False}
_FEW_ROWS = 1000


class StreamPlan(NamedTuple):
    run: Run
    earlier: FinishedRun | None  # to start from
    is_resumed: bool  # if so, `earlier` is this very run
    position: Position
    sample: Examples | None  # a new model's first rows
    warnings: list[str]


def open_stream(job: Job) -> Stream:
    """Refuse what a stream cannot do."""
    given = [name for name in NEED_THE_TOTAL if job.settings.get(name) not in (None, _HARMLESS.get(name))]
    if wrong := [*given, *(["valid_data"] if job.valid_data else [])]:
        raise ValueError(f"{flag(wrong[0])} needs the end of the data, which a stream does not have. Leave it out.")
    if job.group.size > 1:
        raise ValueError("One process trains on a stream. Start it without mpiexec.")
    if job.control.max_bad_share is not None and job.control.bad_rows is None:
        raise ValueError("--max-bad-share is for --bad-rows.")
    if job.eval_data:
        find_inputs(job.eval_data)  # so that a wrong name is not found out only at the end
    if not job.control.follow:
        return Pipe()
    if not isinstance(job.data, list) or len(job.data) != 1:
        raise ValueError("--follow takes one folder.")
    control, folder = job.control, job.data[0].resolve()
    outputs = {
        "out": job.out,
        "publish": control.publish,
        "bad_rows": control.bad_rows,
        "tensorboard": control.tensorboard,
    }
    for name, path in outputs.items():
        if path is not None and path.resolve().is_relative_to(folder):
            raise ValueError(f"{flag(name)} lies in the folder that is followed, and would be read as data.")
    return FollowedFolder(job.data[0])


def _position_of(finished: FinishedRun | None) -> Position:
    stored = {} if finished is None or not finished.run.is_stream else finished.dense["stream"]["position"]
    return {name: Mark(*mark) for name, mark in stored.items()}


def _first_inputs(job: Job, stream: Stream, earlier: FinishedRun | None, progress: Progress) -> list[Input]:
    """Wait until there is a row."""
    settings, roles = job.settings_after(earlier), job.roles if earlier is None else earlier.run.roles
    read_targets = None if job.control.bad_rows is None else task_for(settings).target_reader(settings)
    form = dataclasses.replace(job.roles.form, reading=Reading(**job.reading))
    if earlier is not None:
        form = dataclasses.replace(earlier.run.schema.with_reading(job.reading).form, optional=None)
        form = dataclasses.replace(form, columns=job.roles.names or form.columns)
    progress.note(f"Waiting for the first rows of {stream.name}.")
    for inputs in stream.first_inputs(_position_of(earlier)):
        beginnings: list[Input] = [Beginning(one, roles, read_targets) for one in inputs]
        for one in beginnings:
            try:
                one.open(form)
            except EmptyFileError:
                continue
            return beginnings
    raise DataError(f"{stream.name} has no rows.")


def _new(job: Job, stream: Stream, progress: Progress) -> StreamPlan:
    files = Files(_first_inputs(job, stream, None, progress), [], [], [], [])
    plan = ranking_plan.new(dataclasses.replace(job, settings={**job.settings, "epochs": 1, "valid": 0}), files, None)
    warnings = plan.warnings
    if len(plan.sample) < _FEW_ROWS:
        warnings.append(
            f"The columns' roles and scales come from only {len(plan.sample):,} row(s). It is safer to begin with "
            "more, or with --init-from."
        )
    settings = dataclasses.replace(plan.run.settings, valid=job.settings_after(None).valid)
    return StreamPlan(dataclasses.replace(plan.run, settings=settings), None, False, {}, plan.sample, warnings)


def _after(job: Job, stream: Stream, earlier: FinishedRun, progress: Progress) -> StreamPlan:
    """It goes on from the earlier run's position too, so that a folder's files are not trained again."""
    inputs = _first_inputs(job, stream, earlier, progress) if job.control.add_columns else []
    roles, schema, rates, warnings = ranking_plan.inherited_columns(job, earlier, inputs)
    asked = job.settings_after(earlier)
    settings = dataclasses.replace(
        asked, rates=rates, epochs=1, batch_size=asked.batch_size or earlier.run.settings.batch_size
    )
    run = Run(
        job.out, settings, roles, schema, [], started_from=snapshot_id(earlier),
        sized_by_data=["batch_size"] if asked.batch_size is None else [],
        profile=earlier.run.profile if schema.inputs == earlier.run.schema.inputs else None,
        has_own_loss=job.own_loss is not None, own_loss=job.own_loss,
    )  # fmt: skip
    return StreamPlan(run, earlier, False, _position_of(earlier), None, warnings)


def _resumed(job: Job, stored: Run) -> StreamPlan | str:
    """Return why this command cannot go on with the stored run, if it cannot. That needs --init-from no more."""
    if not stored.is_stream:
        return "it was not trained on a stream, so name it with --init-from and choose another --out"
    given = {name: value for name, value in job.given.items() if name not in NEED_THE_TOTAL}
    if "rates" in given:
        given["rates"] = rated_columns(given["rates"], stored.schema)
    settings, init_from = dataclasses.replace(stored.settings, **given), job.control.init_from
    differences = changes(dataclasses.replace(stored.settings, lr=min(settings.lr, stored.settings.lr)), settings)
    differences += reading_and_loss_changes(job, stored)
    if init_from is None and stored.started_from is None:
        differences += changes(stored.roles, job.roles)
    if init_from is not None and is_run(init_from) and stored.started_from != snapshot_id(FinishedRun.open(init_from)):
        differences.append("--init-from names another run")
    if differences:
        return "; ".join(differences)
    finished = FinishedRun.open(stored.folder)
    run = dataclasses.replace(stored, settings=settings, own_loss=job.own_loss)
    return StreamPlan(run, finished, True, _position_of(finished), None, [])


def plan(job: Job, stream: Stream, stored_runs: list[Run], progress: Progress) -> StreamPlan:
    for stored in stored_runs:
        if isinstance(resumed := _resumed(job, stored), StreamPlan):
            return resumed
        if not job.control.overwrite:
            raise ValueError(f"Cannot resume {stored.folder}: {resumed}. Or start afresh with --overwrite.")
    earlier = None if job.control.init_from is None else FinishedRun.open(job.control.init_from)
    if is_retrieval_job(job, earlier):
        raise ValueError("A model that recommends needs whole histories, so it cannot train on a stream. Name files.")
    planned = _new(job, stream, progress) if earlier is None else _after(job, stream, earlier, progress)
    decided = [*(planned.run.sized_by_data or ()), "epochs"]
    run = dataclasses.replace(planned.run, data=[[stream.name, ""]], sized_by_data=decided, is_stream=True)
    return planned._replace(run=run)

"""What a `train` command asks for, and the run that follows from it and from the data."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._io.progress import Progress
from .._options import changes
from ..data.dataset import Dataset
from ..data.examples import Examples
from ..data.inference import first_rows, infer_schema
from ..data.reading import Reading
from ..data.roles import Roles
from ..data.sample import SAMPLE_ROWS
from ..data.schema import Schema
from ..data.sources import Data, Input, find_inputs, open_sources
from ..data.suspects import warn_of_new_columns
from ..transport.group import Group
from .defaults import inherited, settings_that_are, with_defaults
from .models import Network
from .models.sizes import check_fits
from .options import CUSTOM, Control, Machine, Settings
from .ranking_model import shape_of
from .run import FinishedRun, Run
from .tasks import task_for


@dataclass(frozen=True)
class Job:
    data: Data
    out: Path
    group: Group
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # only those that were given
    reading: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # likewise
    roles: Roles = dataclasses.field(default_factory=Roles)
    machine: Machine = dataclasses.field(default_factory=Machine)
    eval_data: Data = ()
    control: Control = dataclasses.field(default_factory=Control)
    network: Network | None = None

    def __post_init__(self) -> None:
        Settings(**self.settings)  # which checks them
        Reading(**self.reading)
        earlier = self.control.init_from
        if earlier is not None and earlier.resolve() == self.out.resolve():
            raise ValueError(f"{earlier} is an input, and would be replaced. Choose another --out.")

    @property
    def given(self) -> dict[str, Any]:
        """The settings that the command decides."""
        return dict(self.settings) if self.network is None else {**self.settings, "model": CUSTOM}


@dataclass(frozen=True)
class Plan:
    run: Run
    is_resumed: bool
    inputs: list[Input]
    dataset: Dataset
    sample: Examples  # its first rows
    warnings: list[str]
    earlier: FinishedRun | None  # the run to start from
    eval_dataset: Dataset | None = None


def plan(job: Job, stored_runs: list[Run], progress: Progress) -> Plan:
    """Go on with the first of the stored runs that fits the command, or else plan a new one."""
    inputs, eval_inputs = find_inputs(job.data), find_inputs(job.eval_data) if job.eval_data else []
    earlier = None if job.control.init_from is None else FinishedRun.open(job.control.init_from)
    for stored in stored_runs:
        if isinstance(planned := _resumed(job, inputs, earlier, stored), Plan):
            break
        if not job.control.overwrite:
            raise ValueError(f"Cannot resume {stored.folder}: {planned}. Start afresh with --overwrite.")
    else:
        planned = _new(job, inputs, earlier)
    run = planned.run
    progress.note("\n".join([run.schema.describe(), *(f"Warning: {warning}" for warning in planned.warnings)]))
    network = run.network(job.network)
    check_fits(network, shape_of(network, run.schema, run.settings.dim, run.settings.dropout), job.machine.device)
    if earlier is not None and (differences := changes(earlier.run.settings, run.settings)):
        progress.note(f"Settings are those of {job.control.init_from}, except that {'; '.join(differences)}.")
    eval_dataset = Dataset.open(eval_inputs, run.schema, run.task.read_targets) if eval_inputs else None
    return dataclasses.replace(planned, eval_dataset=eval_dataset)


def _settings(job: Job, earlier: FinishedRun | None) -> Settings:
    return Settings(**job.given) if earlier is None else inherited(job.given, job.roles, earlier.run)


def _snapshot_id(earlier: FinishedRun | None) -> str | None:
    return None if earlier is None else earlier.snapshot.description.snapshot_id


def _open(inputs: list[Input], schema: Schema, settings: Settings) -> tuple[Dataset, Examples]:
    dataset = Dataset.open(inputs, schema, task_for(settings).read_targets, training=True)
    return dataset, first_rows(dataset.read(0, SAMPLE_ROWS))


def _new(job: Job, inputs: list[Input], earlier: FinishedRun | None) -> Plan:
    settings = _settings(job, earlier)
    if earlier is None:
        roles, reading, read_targets = job.roles, Reading(**job.reading), task_for(settings).read_targets
        sources = open_sources(inputs, dataclasses.replace(roles.form, reading=reading), like_first=True)
        schema, sample, warnings = infer_schema(sources, roles, reading, read_targets)
        dataset = Dataset(sources, schema, read_targets, training=True)
    else:
        roles, schema = earlier.run.roles, earlier.run.schema.with_reading(job.reading)
        dataset, sample = _open(inputs, schema, settings)
        used = [*schema.file_columns, *schema.inputs, *schema.labels, *roles.ignore]
        warnings = list(warn_of_new_columns(dataset.sources, used, job.control.init_from))
    if settings.negative_rate < 1 and len(schema.labels) > 1:
        raise ValueError("--negative-rate needs a single label.")
    run = Run(
        job.out, with_defaults(settings, dataset.rows), roles, schema, [[one.name, one.digest()] for one in inputs],
        started_from=_snapshot_id(earlier),
        sized_by_data=[name for name in settings_that_are("sized") if getattr(settings, name) is None],
    )  # fmt: skip
    return Plan(run, False, inputs, dataset, sample, warnings, earlier)


def _in_stored_order(inputs: list[Input], stored: Run) -> list[Input]:
    """Before format version 3, numbers in names were sorted as text."""
    digests = [digest for _, digest in stored.data]
    if stored.version >= 3 or sorted(digests) != sorted(one.digest() for one in inputs):
        return inputs
    by_digest = {one.digest(): one for one in inputs}
    return [by_digest[digest] for digest in digests]


def _resumed(job: Job, inputs: list[Input], earlier: FinishedRun | None, stored: Run) -> Plan | str:
    """Plan to go on with a stored run, under its own schema, or return the reason why this command cannot."""
    inputs = _in_stored_order(inputs, stored)
    if len(stored.data) != len(inputs):
        differences = [f"it had {len(stored.data)} data file(s), not {len(inputs)}"]
    else:
        pairs = zip(stored.data, inputs, strict=True)
        differences = [f"the data in {one.name} has changed" for (_, digest), one in pairs if digest != one.digest()]
    differences += changes(stored.roles, job.roles if earlier is None else earlier.run.roles)
    differences += changes(stored.schema.reading, stored.schema.with_reading(job.reading).reading)
    if stored.started_from != _snapshot_id(earlier):
        differences.append("--init-from names another run")
    if job.control.overwrite and job.network is not None and stored.results is not None:
        differences.append("its module's code may have changed")
    if differences:
        return "; ".join(differences)
    dataset, sample = _open(inputs, stored.schema, stored.settings)
    if stored.sized_by_data is None:  # format version 1, whose defaults may not be today's
        settings = dataclasses.replace(stored.settings, **job.given)
    else:
        settings = with_defaults(_settings(job, earlier), dataset.rows)
    allowed = stored.settings
    if stored.results is None and job.given.get("lr", allowed.lr) < allowed.lr:  # the way out of a divergence
        allowed = dataclasses.replace(allowed, lr=settings.lr)
    run = dataclasses.replace(stored, settings=settings)
    return "; ".join(changes(allowed, settings)) or Plan(run, True, inputs, dataset, sample, [], earlier)

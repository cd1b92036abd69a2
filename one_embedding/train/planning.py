"""What a `train` command asks for, and the run that follows from it and from the data."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._io.progress import Progress
from .._options import changes
from ..data.dataset import Dataset
from ..data.examples import Examples
from ..data.inference import infer_schema
from ..data.roles import Roles
from ..data.sources import data_files, open_source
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
    data: Sequence[Path]
    out: Path
    group: Group
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # only those that were given
    roles: Roles = dataclasses.field(default_factory=Roles)
    machine: Machine = dataclasses.field(default_factory=Machine)
    control: Control = dataclasses.field(default_factory=Control)
    network: Network | None = None

    def __post_init__(self) -> None:
        Settings(**self.settings)  # which checks them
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
    dataset: Dataset
    sample: Examples  # its first rows
    warnings: list[str]
    eval_dataset: Dataset | None
    earlier: FinishedRun | None  # the run to start from


def plan(job: Job, progress: Progress) -> Plan:
    files, eval_files = data_files(job.data), data_files(job.control.eval) if job.control.eval else []
    earlier = None if job.control.init_from is None else FinishedRun.open(job.control.init_from)
    settings = Settings(**job.given) if earlier is None else inherited(job.given, job.roles, earlier.run)
    read_targets = task_for(settings).read_targets
    if earlier is None:
        roles, first = job.roles, open_source(files[0], job.roles.form)
        form = dataclasses.replace(first.form, has_header=roles.form.has_header)
        sources = [first, *(open_source(path, form) for path in files[1:])]
        schema, sample, warnings = infer_schema(sources, roles, read_targets)
        dataset = Dataset(sources, schema, read_targets, training=True)
    else:
        roles, schema, warnings = earlier.run.roles, earlier.run.schema, []
        dataset = Dataset.open(files, schema, read_targets, training=True)
        sample = next(dataset.read(0, 4096))
    if settings.negative_rate < 1 and len(schema.labels) > 1:
        raise ValueError("--negative-rate needs a single label.")
    progress.note("\n".join([schema.describe(), *(f"Warning: {warning}" for warning in warnings)]))
    run = Run(
        job.out, with_defaults(settings, dataset.rows), roles, schema, [],
        started_from=None if earlier is None else earlier.snapshot.description.snapshot_id,
        sized_by_data=[name for name in settings_that_are("sized") if getattr(settings, name) is None],
    )  # fmt: skip
    network = run.network(job.network)
    check_fits(network, shape_of(network, schema, run.settings.dim, run.settings.dropout), job.machine.device)
    if earlier is not None and (differences := changes(earlier.run.settings, run.settings)):
        progress.note(f"Settings are those of {job.control.init_from}, except that {'; '.join(differences)}.")
    eval_dataset = Dataset.open(eval_files, schema, read_targets) if eval_files else None
    run = dataclasses.replace(run, data=[[source.path.name, source.digest()] for source in dataset.sources])
    return Plan(run, dataset, sample, warnings, eval_dataset, earlier)


def resumed(job: Job, planned: Run, stored: Run) -> Run | str:
    """Return a stored run as this command would go on with it, or the reason why it cannot."""
    settings = planned.settings
    if stored.sized_by_data is None:  # format version 1, whose defaults may not be today's
        settings = dataclasses.replace(stored.settings, **job.given)
    allowed = stored.settings
    if stored.results is None and job.given.get("lr", allowed.lr) < allowed.lr:  # the way out of a divergence
        allowed = dataclasses.replace(allowed, lr=settings.lr)
    if len(stored.data) != len(planned.data):
        differences = [f"it had {len(stored.data)} data file(s), not {len(planned.data)}"]
    else:
        pairs = zip(stored.data, planned.data, strict=True)
        differences = [f"the data in {name} has changed" for (_, old), (name, new) in pairs if old != new]
    differences += changes(allowed, settings) + changes(stored.roles, planned.roles)
    if stored.started_from != planned.started_from:
        differences.append("--init-from names another run")
    if job.control.overwrite and job.network is not None and stored.results is not None:
        differences.append("its module's code may have changed")
    return "; ".join(differences) or dataclasses.replace(stored, settings=settings)

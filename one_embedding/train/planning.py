"""What a `train` command asks for, and the run that follows from it and from the data."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._io.progress import Progress
from ..data.batches import Log
from ..data.examples import Examples
from ..data.inference import infer_schema
from ..data.schema import Roles
from ..data.sources import data_files, open_source
from .click_model import shape_of
from .models import Network
from .models.sizes import check_fits
from .run import FinishedRun, Run
from .scoring import open_log
from .settings import CUSTOM, FIXED, SIZED_BY_DATA, Machine, Settings, changes


@dataclass(frozen=True)
class Job:
    data: Sequence[Path]
    out: Path
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # only those that were given
    roles: Roles = dataclasses.field(default_factory=Roles)
    machine: Machine = dataclasses.field(default_factory=Machine)
    eval_data: Sequence[Path] = ()
    overwrite: bool = False
    resume: bool = False
    init_from: Path | None = None
    checkpoint_every: int | None = None
    network: Network | None = None

    def __post_init__(self) -> None:
        Settings(**self.settings)  # which checks them
        if self.checkpoint_every is not None and self.checkpoint_every < 1:
            raise ValueError(f"--checkpoint-every must be at least 1, but got {self.checkpoint_every}.")
        if self.init_from is not None and self.init_from.resolve() == self.out.resolve():
            raise ValueError(f"{self.init_from} is an input, and would be replaced. Choose another --out.")

    @property
    def given(self) -> dict[str, Any]:
        """The settings that the command decides."""
        return dict(self.settings) if self.network is None else {**self.settings, "model": CUSTOM}


@dataclass(frozen=True)
class Plan:
    run: Run
    log: Log
    sample: Examples  # the log's first rows
    warnings: list[str]
    eval_log: Log | None
    earlier: FinishedRun | None  # the run to start from


def plan(job: Job, progress: Progress) -> Plan:
    files, eval_files = data_files(job.data), data_files(job.eval_data) if job.eval_data else []
    earlier = None if job.init_from is None else FinishedRun.open(job.init_from)
    if earlier is None:
        settings, roles = Settings(**job.given), job.roles
        first = open_source(files[0], roles.form)
        form = dataclasses.replace(first.form, has_header=roles.form.has_header)
        sources = [first, *(open_source(path, form) for path in files[1:])]
        schema, sample, warnings = infer_schema(sources, roles)
        log = Log(sources, schema, training=True)
    else:
        settings, roles, schema = _inherited(job, earlier.run), earlier.run.roles, earlier.run.schema
        log, warnings = open_log(files, schema, training=True), []
        sample = next(log.read(0, 4096))
    if settings.negative_rate < 1 and len(schema.labels) > 1:
        raise ValueError("--negative-rate needs a single label.")
    progress.note("\n".join([schema.describe(), *(f"Warning: {warning}" for warning in warnings)]))
    run = Run(
        job.out, settings.for_rows(log.rows), roles, schema, [],
        started_from=None if earlier is None else earlier.snapshot.description.snapshot_id,
        sized_by_data=[name for name in SIZED_BY_DATA if getattr(settings, name) is None],
    )  # fmt: skip
    network = run.network(job.network)
    check_fits(network, shape_of(network, schema, run.settings.dim, run.settings.dropout), job.machine.device)
    if earlier is not None and (differences := changes(earlier.run.settings, run.settings)):
        progress.note(f"Settings are those of {job.init_from}, except that {'; '.join(differences)}.")
    eval_log = open_log(eval_files, schema) if eval_files else None
    run = dataclasses.replace(run, data=[[source.path.name, source.digest()] for source in log.sources])
    return Plan(run, log, sample, warnings, eval_log, earlier)


def _inherited(job: Job, earlier: Run) -> Settings:
    """Return the earlier run's settings with those that were given. What its data's size decided is decided anew."""
    sized = SIZED_BY_DATA if earlier.sized_by_data is None else earlier.sized_by_data
    unset: dict[str, Any] = {name: None for name in SIZED_BY_DATA if name in sized}
    fixed = {name: value for name, value in job.given.items() if name in FIXED}
    roles = {name: value for name, value in vars(job.roles).items() if value and value != getattr(Roles, name)}
    differences = changes(earlier.settings, dataclasses.replace(earlier.settings, **fixed))
    differences += changes(earlier.roles, dataclasses.replace(earlier.roles, **roles))
    if differences:
        raise ValueError(f"--init-from keeps the model and columns of {job.init_from}: {'; '.join(differences)}.")
    return dataclasses.replace(earlier.settings, **{**unset, **job.given})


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
    if job.overwrite and job.network is not None and stored.results is not None:
        differences.append("its module's code may have changed")
    return "; ".join(differences) or dataclasses.replace(stored, settings=settings)

"""What a `train` command asks for, and the run that follows from it and from the data."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._io.progress import Progress
from .._options import changes, flag
from ..data.dataset import Dataset, Span
from ..data.examples import Examples
from ..data.inference import first_rows, infer_schema
from ..data.reading import Reading
from ..data.roles import Roles
from ..data.sample import SAMPLE_ROWS
from ..data.schema import Schema
from ..data.sources import Data, Input, find_inputs, open_sources
from ..data.suspects import warn_of_new_columns
from ..transport.group import Group
from .bins import bin_edges
from .defaults import Facts, chosen_by_default, inherited, rated_columns, sized, with_defaults
from .models import Network
from .models.sizes import check_fits
from .options import CUSTOM, Control, Machine, Settings
from .ranking_model import shape_of
from .run import FinishedRun, Run
from .tasks import task_for
from .tasks.task import OwnLoss

_CHOSEN_IN_VERSION_2 = (
    "lr", "schedule", "patience", "average", "restart_rows", "dropout", "batch_norm", "dense_bins", "rates", "table_l2",
)  # fmt: skip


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
    valid_data: Data = ()
    own_loss: OwnLoss | None = None
    on_validation: Callable[[float, float, dict[str, Any]], None] | None = None  # gets epochs, watched value, figures
    trials: Sequence[dict[str, Any]] = ()  # of the search that chose the settings

    def __post_init__(self) -> None:
        Settings(**self.settings)  # which checks them
        Reading(**self.reading)
        if self.valid_data and "valid" in self.settings:
            raise ValueError("Give --valid or --valid-data, but not both.")
        earlier = self.control.init_from
        if earlier is not None and earlier.resolve() == self.out.resolve():
            raise ValueError(f"{earlier} is an input, and would be replaced. Choose another --out.")

    @property
    def is_trial(self) -> bool:
        """Only a trial's validation is of use."""
        return self.on_validation is not None

    @property
    def given(self) -> dict[str, Any]:
        """The settings that the command decides."""
        return dict(self.settings) if self.network is None else {**self.settings, "model": CUSTOM}


@dataclass(frozen=True)
class Plan:
    run: Run
    is_resumed: bool
    inputs: list[Input]  # with those of --valid-data
    training: Span
    validation: Span  # may be empty
    sample: Examples  # the first rows
    warnings: list[str]
    earlier: FinishedRun | None  # the run to start from
    eval_dataset: Dataset | None = None


def plan(job: Job, stored_runs: list[Run], progress: Progress) -> Plan:
    """Go on with the first of the stored runs that fits the command, or else plan a new one."""
    inputs, valid_inputs, eval_inputs = (
        find_inputs(job.data),
        _inputs_if_any(job.valid_data),
        _inputs_if_any(job.eval_data),
    )
    earlier = None if job.control.init_from is None else FinishedRun.open(job.control.init_from)
    for stored in stored_runs:
        if isinstance(planned := _resumed(job, inputs, valid_inputs, earlier, stored), Plan):
            break
        if not job.control.overwrite:
            raise ValueError(f"Cannot resume {stored.folder}: {planned}. Start afresh with --overwrite.")
    else:
        planned = _new(job, inputs, valid_inputs, earlier)
    run = planned.run
    progress.note("\n".join([run.schema.describe(), *(f"Warning: {warning}" for warning in planned.warnings)]))
    network = run.network(job.network)
    check_fits(network, shape_of(network, run.schema, run.settings), job.machine.device)
    if earlier is not None and (differences := changes(earlier.run.settings, run.settings)):
        progress.note(f"Settings are those of {job.control.init_from}, except that {'; '.join(differences)}.")
    eval_dataset = Dataset.open(eval_inputs, run.schema, run.read_targets) if eval_inputs else None
    return dataclasses.replace(planned, eval_dataset=eval_dataset)


def _inputs_if_any(data: Data) -> list[Input]:
    return find_inputs(data) if data else []


def _settings(job: Job, earlier: FinishedRun | None) -> Settings:
    return Settings(**job.given) if earlier is None else inherited(job.given, job.roles, earlier.run)


def _snapshot_id(earlier: FinishedRun | None) -> str | None:
    return None if earlier is None else earlier.snapshot.description.snapshot_id


def _digests(inputs: list[Input]) -> list[list[str]]:
    return [[one.name, one.digest()] for one in inputs]


def _open(inputs: list[Input], schema: Schema, settings: Settings) -> Dataset:
    return Dataset.open(inputs, schema, task_for(settings).target_reader(settings), training=True)


def _split(dataset: Dataset, valid_inputs: list[Input], schema: Schema, settings: Settings) -> tuple[Span, Span]:
    """Return the rows to train on, and those to validate on."""
    if valid_inputs:
        validation = _open(valid_inputs, schema, settings)
        return Span(dataset, 0, dataset.rows), Span(validation, 0, validation.rows)
    edge = dataset.rows - settings.valid_rows(dataset.rows)
    return Span(dataset, 0, edge), Span(dataset, edge, dataset.rows)


def _with_label_scales(schema: Schema, sample: Examples) -> Schema:
    labels, weights = sample.labels.astype(np.float64), sample.weights[:, 0] if sample.weights.any() else None
    means = np.average(labels, 0, weights)
    deviations = np.average((labels - means) ** 2, 0, weights) ** 0.5
    deviations[np.ptp(labels, 0) * deviations == 0] = 1
    return dataclasses.replace(schema, label_means=means.tolist(), label_deviations=deviations.tolist())


def _first_look(
    job: Job, inputs: list[Input], settings: Settings
) -> tuple[Settings, Schema, Dataset, Examples, list[str]]:
    """Infer the schema. Under the user's own loss, the labels' values say which are chances and which are numbers."""
    if job.own_loss is not None:
        settings = dataclasses.replace(settings, loss=["mse"])
    reading, task = Reading(**job.reading), task_for(settings)
    sources = open_sources(inputs, dataclasses.replace(job.roles.form, reading=reading), like_first=True)
    schema, sample, warnings = infer_schema(sources, job.roles, reading, task.target_reader(settings))
    if job.own_loss is not None:
        are_chances = ((sample.labels >= 0) & (sample.labels <= 1)).all(0)
        settings = dataclasses.replace(settings, loss=np.where(are_chances, "logloss", "mse").tolist())
    return settings, schema, Dataset(sources, schema, task.target_reader(settings), training=True), sample, warnings


def _new(job: Job, inputs: list[Input], valid_inputs: list[Input], earlier: FinishedRun | None) -> Plan:
    given = _settings(job, earlier)
    if earlier is None:
        roles = job.roles
        given, schema, dataset, sample, warnings = _first_look(job, inputs, given)
    else:
        if earlier.run.has_own_loss and job.own_loss is None:
            raise ValueError(f"{job.control.init_from} was trained with a program's own loss. Pass it as `loss`.")
        roles, schema = earlier.run.roles, earlier.run.schema.with_reading(job.reading)
        dataset = _open(inputs, schema, given)
        sample = first_rows(dataset.read(0, SAMPLE_ROWS))
        used = [*schema.file_columns, *schema.inputs, *schema.labels, *roles.ignore]
        warnings = list(warn_of_new_columns(dataset.sources, used, job.control.init_from))
    training, validation = _split(dataset, valid_inputs, schema, given)
    seen = sample[: len(training)]
    facts = Facts.of(seen, len(training), has_validation=bool(validation))
    if earlier is None:
        settings = with_defaults(given, schema, facts)
        schema = dataclasses.replace(
            _with_label_scales(schema, seen), bin_edges=bin_edges(schema, seen, settings.dense_bins or 0)
        )
    else:
        settings = sized(given, facts)
    run = Run(
        job.out, settings, roles, schema, _digests(inputs), started_from=_snapshot_id(earlier),
        sized_by_data=chosen_by_default(given, settings), valid_data=_digests(valid_inputs),
        has_own_loss=job.own_loss is not None, own_loss=job.own_loss,
    )  # fmt: skip
    warnings += _warn_of_idle_options(job, run, has_validation=bool(validation))
    return Plan(run, False, [*inputs, *valid_inputs], training, validation, sample, warnings, earlier)


def _warn_of_idle_options(job: Job, run: Run, has_validation: bool) -> Iterator[str]:
    network, given = run.network(job.network), job.settings
    for name, needed in {"hidden": "hidden", "batch_norm": "hidden", "cross_layers": "cross_layers"}.items():
        if given.get(name) and job.network is None and not hasattr(network, needed):
            yield f"{flag(name)} has no effect on --model {run.settings.model}."
    if given.get("schedule") == "plateau" and not has_validation:
        yield "--schedule plateau has no effect without validation."


def _in_stored_order(inputs: list[Input], stored: Run) -> list[Input]:
    """Before format version 3, numbers in names were sorted as text."""
    digests = [digest for _, digest in stored.data]
    if stored.version >= 3 or sorted(digests) != sorted(one.digest() for one in inputs):
        return inputs
    by_digest = {one.digest(): one for one in inputs}
    return [by_digest[digest] for digest in digests]


def _changed_files(kind: str, stored: list[list[str]], inputs: list[Input]) -> list[str]:
    if len(stored) != len(inputs):
        return [f"it had {len(stored)} {kind} file(s), not {len(inputs)}"]
    pairs = zip(stored, inputs, strict=True)
    return [f"the data in {one.name} has changed" for (_, digest), one in pairs if digest != one.digest()]


def _resumed_settings(job: Job, earlier: FinishedRun | None, stored: Run) -> Settings:
    """What defaults decided stays as it is stored, since today's defaults may be others."""
    asked = _settings(job, earlier)
    if "rates" in job.given:
        asked = dataclasses.replace(asked, rates=rated_columns(job.given["rates"], stored.schema))
    if stored.sized_by_data is None:  # format version 1, which does not say what was given
        left_open = list(vars(asked))
    elif stored.version == 2:  # which says that of the sizes only
        left_open = [name for name, value in vars(asked).items() if value is None and name in _CHOSEN_IN_VERSION_2]
        left_open += stored.sized_by_data
    else:
        left_open = [*stored.sized_by_data, *(["loss"] if stored.has_own_loss else [])]
    return dataclasses.replace(asked, **{n: getattr(stored.settings, n) for n in left_open if n not in job.given})


def _resumed(
    job: Job, inputs: list[Input], valid_inputs: list[Input], earlier: FinishedRun | None, stored: Run
) -> Plan | str:
    """Plan to go on with a stored run, under its own schema, or return the reason why this command cannot."""
    inputs = _in_stored_order(inputs, stored)
    differences = _changed_files("data", stored.data, inputs)
    differences += _changed_files("validation", stored.valid_data, valid_inputs)
    differences += changes(stored.roles, job.roles if earlier is None else earlier.run.roles)
    differences += changes(stored.schema.reading, stored.schema.with_reading(job.reading).reading)
    if stored.started_from != _snapshot_id(earlier):
        differences.append("--init-from names another run")
    if stored.has_own_loss != (job.own_loss is not None):
        differences.append(f"it had {'a' if stored.has_own_loss else 'no'} loss of a program's own")
    if job.control.overwrite and (job.network or job.own_loss) is not None and stored.results is not None:
        differences.append("its module's code may have changed")
    if differences:
        return "; ".join(differences)
    dataset = _open(inputs, stored.schema, stored.settings)
    training, validation = _split(dataset, valid_inputs, stored.schema, stored.settings)
    sample = first_rows(dataset.read(0, SAMPLE_ROWS))
    settings = _resumed_settings(job, earlier, stored)
    if earlier is None:  # an option that was given, and is now left out, is judged by its default
        facts = Facts.of(sample[: len(training)], len(training), has_validation=bool(validation))
        by_default = with_defaults(settings, stored.schema, facts)
        open_ones = [name for name, value in vars(stored.settings).items() if value is None]
        settings = dataclasses.replace(by_default, **{name: getattr(settings, name) for name in open_ones})
    allowed = stored.settings
    if stored.results is None and job.given.get("lr", allowed.lr) < allowed.lr:  # the way out of a divergence
        allowed = dataclasses.replace(allowed, lr=settings.lr)
    run = dataclasses.replace(stored, settings=settings, own_loss=job.own_loss)
    planned = Plan(run, True, [*inputs, *valid_inputs], training, validation, sample, [], earlier)
    return "; ".join(changes(allowed, settings)) or planned

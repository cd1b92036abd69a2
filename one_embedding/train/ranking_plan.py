"""Planning a run that predicts labels."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._options import flag
from ..data.dataset import Dataset, Span
from ..data.examples import Examples
from ..data.inference import first_rows, infer_schema
from ..data.reading import Reading
from ..data.sample import SAMPLE_ROWS
from ..data.schema import Schema
from ..data.sources import Input, open_sources
from ..data.suspects import warn_of_new_columns
from .bins import bin_edges
from .column_changes import Columns, columns_after, naming_the_way_out
from .defaults import Facts, chosen_by_default, rated_columns, sized, with_defaults
from .models.sizes import check_fits
from .options import Settings
from .plans import Files, Job, Plan, digests, snapshot_id
from .ranking_model import shape_of
from .run import FinishedRun, Run
from .tasks import task_for

_CHOSEN_IN_VERSION_2 = (
    "lr", "schedule", "patience", "average", "restart_rows", "dropout", "batch_norm", "dense_bins", "rates", "table_l2",
)  # fmt: skip


@dataclass(frozen=True)
class RankingPlan(Plan):
    training: Span
    validation: Span
    eval_dataset: Dataset | None = None

    @property
    def eval_rows(self) -> int | None:
        return None if self.eval_dataset is None else self.eval_dataset.rows


def _checked(job: Job, plan: RankingPlan) -> RankingPlan:
    """Find out now whether the model fits in memory, and whether --eval can be read."""
    run, network = plan.run, plan.run.network(job.network)
    check_fits(network, shape_of(network, run.schema, run.settings), job.machine.device)
    eval_dataset = Dataset.open(plan.files.eval, run.schema, run.read_targets) if plan.files.eval else None
    return dataclasses.replace(plan, eval_dataset=eval_dataset)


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


def inherited_columns(job: Job, earlier: FinishedRun, inputs: list[Input]) -> Columns:
    if earlier.run.has_own_loss and job.own_loss is None:
        raise ValueError(f"{job.control.init_from} was trained with a program's own loss. Pass it as `loss`.")
    with naming_the_way_out(earlier.run.schema):
        return columns_after(earlier.run, earlier.run.schema.with_reading(job.reading), job.roles, job.control, inputs)


def new(job: Job, files: Files, earlier: FinishedRun | None) -> RankingPlan:
    given = job.settings_after(earlier)
    if earlier is None:
        roles = job.roles
        given, schema, dataset, sample, warnings = _first_look(job, files.data, given)
    else:
        roles, schema, rates, warnings = inherited_columns(job, earlier, files.data)
        given = dataclasses.replace(given, rates=rates)
        with naming_the_way_out(schema):
            dataset = _open(files.data, schema, given)
        sample = first_rows(dataset.read(0, SAMPLE_ROWS))
        used = [*schema.file_columns, *schema.inputs, *schema.labels, *roles.ignore]
        warnings += list(warn_of_new_columns(dataset.sources, used, job.control.init_from))
    training, validation = _split(dataset, files.valid, schema, given)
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
        job.out, settings, roles, schema, digests(files.data), started_from=snapshot_id(earlier),
        sized_by_data=chosen_by_default(given, settings), valid_data=digests(files.valid),
        has_own_loss=job.own_loss is not None, own_loss=job.own_loss,
    )  # fmt: skip
    warnings += _warn_of_idle_options(job, run, has_validation=bool(validation))
    return _checked(job, RankingPlan(run, False, files, training, validation, sample, warnings, earlier))


def _warn_of_idle_options(job: Job, run: Run, has_validation: bool) -> Iterator[str]:
    network, given = run.network(job.network), job.settings
    for name, needed in {"hidden": "hidden", "batch_norm": "hidden", "cross_layers": "cross_layers"}.items():
        if given.get(name) and job.network is None and not hasattr(network, needed):
            yield f"{flag(name)} has no effect on --model {run.settings.model}."
    if given.get("schedule") == "plateau" and not has_validation:
        yield "--schedule plateau has no effect without validation."


def _resumed_settings(job: Job, earlier: FinishedRun | None, stored: Run) -> Settings:
    """What defaults decided stays as it is stored, since today's defaults may be others."""
    asked = job.settings_after(earlier)
    if job.control.add_columns or job.control.drop_columns:
        asked = dataclasses.replace(asked, rates=stored.settings.rates)
    elif "rates" in job.given:
        asked = dataclasses.replace(asked, rates=rated_columns(job.given["rates"], stored.schema))
    if stored.sized_by_data is None:  # format version 1, which does not say what was given
        left_open = list(vars(asked))
    elif stored.version == 2:  # which says that of the sizes only
        left_open = [name for name, value in vars(asked).items() if value is None and name in _CHOSEN_IN_VERSION_2]
        left_open += stored.sized_by_data
    else:
        left_open = [*stored.sized_by_data, *(["loss"] if stored.has_own_loss else [])]
    return dataclasses.replace(asked, **{n: getattr(stored.settings, n) for n in left_open if n not in job.given})


def resumed(job: Job, files: Files, earlier: FinishedRun | None, stored: Run) -> RankingPlan | str:
    """Plan to go on with a stored run, under its own schema, or return how this command's settings differ."""
    dataset = _open(files.data, stored.schema, stored.settings)
    training, validation = _split(dataset, files.valid, stored.schema, stored.settings)
    sample = first_rows(dataset.read(0, SAMPLE_ROWS))
    settings = _resumed_settings(job, earlier, stored)
    if earlier is None:  # an option that was given, and is now left out, is judged by its default
        facts = Facts.of(sample[: len(training)], len(training), has_validation=bool(validation))
        by_default = with_defaults(settings, stored.schema, facts)
        open_ones = [name for name, value in vars(stored.settings).items() if value is None]
        settings = dataclasses.replace(by_default, **{name: getattr(settings, name) for name in open_ones})
    run = dataclasses.replace(stored, settings=settings, own_loss=job.own_loss)
    planned = RankingPlan(run, True, files, training, validation, sample, [], earlier)
    return job.changes_from(stored, settings) or _checked(job, planned)

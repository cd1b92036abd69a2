"""Planning a run that learns from events."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ..._options import flag
from ...data.chunks import DataError, Form, Source
from ...data.events.descriptions import Descriptions, infer_description
from ...data.events.files import DistinctIds, EventFiles, Events, Ids, event_schema
from ...data.events.histories import Histories, group_by_user
from ...data.events.sequences import SequenceRows, held_out, windows
from ...data.inference import first_rows
from ...data.ragged import first_of_each, places_in
from ...data.reading import Reading
from ...data.roles import Roles
from ...data.schema import Schema
from ...data.sources import find_column, has_column, listed, open_sources
from ..defaults import chosen_by_default
from ..options import Settings
from ..plans import Files, Job, Plan, digests, snapshot_id
from ..run import FinishedRun, Run
from .catalogue import KnownItems
from .defaults import sized, with_defaults
from .stored import Kept

# Validation scores all items for each of its users, so it takes fewer of them where there are many items.
_VALIDATION_SCORES, _FEWEST_VALIDATED, _MOST_VALIDATED = 500_000_000, 2000, 50_000


@dataclass(frozen=True)
class RetrievalPlan(Plan):
    training: SequenceRows
    histories: Histories
    items: KnownItems
    descriptions: Mapping[str, Descriptions]
    test: EventFiles | None

    @property
    def eval_rows(self) -> int | None:
        return None if self.test is None else self.test.rows

    def describe(self) -> str:
        schema, time = self.run.schema, self.run.roles.time
        lines = [f"user: {schema.sparse[0]}", f"item: {schema.bags[0]}", f"order: {time or 'that of the rows'}"]
        for role, own in self.run.descriptions.items():
            lines += [f"{role}' {line}" for line in dataclasses.replace(own, labels={}).describe().splitlines()]
        return "\n".join(lines)


def training_rows(histories: Histories, run: Run, with_held: bool) -> SequenceRows:
    length, has_start = run.settings.history_length, "users" in run.descriptions
    if with_held:
        histories = dataclasses.replace(histories, held=np.broadcast_to(np.int64(0), len(histories.users)))
    return SequenceRows(lambda: (windows(block, length, has_start) for block in histories.blocks()))


def _validation_rows(histories: Histories, items: int) -> SequenceRows:
    """Users are in the order of their hashes, so the first ones are a fair sample."""
    wanted = min(max(_VALIDATION_SCORES // items, _FEWEST_VALIDATED), _MOST_VALIDATED)
    blocks, rows = [], 0
    for block in histories.blocks():
        if rows == wanted:
            break
        blocks.append(held_out(block, wanted - rows))
        rows += len(blocks[-1].users)
    return SequenceRows(lambda: iter(blocks))


def _infer_schemas(job: Job, files: Files) -> tuple[Schema, dict[str, Schema], list[str]]:
    roles, reading = job.roles, Reading(**job.reading)
    if not roles.user or not roles.item:
        raise ValueError("Name the columns of the events with --user and --item.")
    first = open_sources(files.data, dataclasses.replace(roles.form, reading=reading), like_first=True)[0]
    schema, schemas, warnings, describers = event_schema(first, roles.user, roles.item), {}, [], list[Source]()
    for role, inputs, name in (("items", files.items, schema.bags[0]), ("users", files.users, schema.sparse[0])):
        if inputs:
            sources = open_sources(inputs, Form([name], has_header=True, reading=reading), like_first=True)
            schemas[role], own_warnings = infer_description(sources, name, roles)
            warnings += own_warnings
            describers.append(sources[0])
    for name in (*roles.dense, *roles.sparse, *roles.multi):
        if not any(has_column(source, name) for source in describers):
            raise DataError(
                f"{name!r} is no column of --items or --users. Of events, only --user, --item and --time count."
            )
    return schema, schemas, [*warnings, *_warn_of_unused_columns(first, roles)]


def _warn_of_unused_columns(source: Source, roles: Roles) -> Iterator[str]:
    named = [name for name in (roles.user, roles.item, roles.time, *roles.ignore) if name and has_column(source, name)]
    used = {find_column(source, name) for name in named if name not in source.structs}
    if unused := [name for name in source.names if name not in used and name not in source.partitions]:
        order = "" if roles.time else " Events are taken in the order of their rows, unless --time names a column."
        yield f"Every row is one positive event, and {', '.join(map(repr, unused))} is not used.{order}"


def _descriptions(job: Job, files: Files, run: Run, kept: Kept | None) -> tuple[dict[str, Descriptions], Ids | None]:
    """Return them, with those of an earlier run beneath, and the ids in this run's --items."""
    descriptions, listed_items = dict(kept.descriptions) if kept else {}, None
    for role, inputs in (("items", files.items), ("users", files.users)):
        if not inputs:
            continue
        if role not in run.descriptions:
            raise ValueError(f"--init-from keeps the columns of {job.control.init_from}, which had no --{role}.")
        schema = run.descriptions[role].with_reading(job.reading)
        new = Descriptions.read(open_sources(inputs, dataclasses.replace(schema.form, has_header=True)), schema)
        descriptions[role] = new.over(descriptions[role]) if role in descriptions else new
        listed_items = new.ids if role == "items" else listed_items
    return descriptions, listed_items


def _known_items(distinct: DistinctIds, listed_items: Ids | None, kept: Kept | None) -> KnownItems:
    if listed_items is not None:
        distinct.add(listed_items)
    keys, written = distinct.result()
    order = first_of_each(keys)
    items = KnownItems(Ids(keys[order], written.take(order)), np.zeros(len(keys), np.int64), np.zeros(len(keys), bool))
    if kept is not None:
        places = places_in(items.ids.keys, kept.catalogue.keys)
        items.earlier_counts[places], items.needs_no_row[places] = kept.catalogue.counts, kept.catalogue.counts == 0
    if listed_items is not None:
        items.needs_no_row[places_in(items.ids.keys, listed_items.keys)] = True
    return items


def _noting_items(events: EventFiles, distinct: DistinctIds) -> Iterator[Events]:
    for batch in events.read():
        distinct.add(batch.items)
        yield batch


def _planned(job: Job, files: Files, earlier: FinishedRun | None, run: Run, warnings: list[str]) -> RetrievalPlan:
    """Read the data for a run whose settings are filled in, but for those that follow its size."""

    def opened(inputs: list, needs_time: bool) -> EventFiles:
        return EventFiles(open_sources(inputs, run.schema.form), run.schema, run.roles.time, needs_time)

    events, valid = opened(files.data, True), opened(files.valid, False) if files.valid else None
    test = opened(files.eval, False) if files.eval else None
    kept, distinct = None if earlier is None else Kept.of(earlier.run, earlier.attachments), DistinctIds()
    descriptions, listed_items = _descriptions(job, files, run, kept)
    if kept is not None:
        distinct.add(Ids(kept.catalogue.keys, kept.catalogue.ids))
    held = () if valid is None else _noting_items(valid, distinct)
    histories = group_by_user(_noting_items(events, distinct), held, None if kept is None else kept.histories)
    items = _known_items(distinct, listed_items, kept)
    warnings = [*warnings, *itertools.chain.from_iterable(one.warnings() for one in (events, valid) if one)]
    if valid is None and run.settings.valid:
        with_last_held = dataclasses.replace(histories, held=(histories.items.lengths - histories.known > 1) * 1)
        if training_rows(with_last_held, run, with_held=False):
            histories = with_last_held
    training, validation = training_rows(histories, run, False), _validation_rows(histories, len(items.ids.keys))
    if not training:
        raise DataError(f"No user in {listed(files.data)} has two events, so there is no next item to learn.")
    if valid is not None and not validation:
        raise DataError(f"No user in {listed(files.valid)} has events in {listed(files.data)}, to predict them from.")
    if run.settings.valid and not validation:
        warnings.append("Users have too few events to hold any out, so there is no validation.")
    if listed_items is not None and not np.isin(histories.items.values[:100_000], listed_items.keys).any():
        warnings.append("The ids in --items seem to be others than those of the events.")
    run = dataclasses.replace(run, settings=sized(run.settings, len(training), training.targets, bool(validation)))
    sample = first_rows(training.read())
    return RetrievalPlan(
        run, False, files, training, validation, sample, warnings, earlier, histories, items, descriptions, test
    )


def _with_defaults(job: Job, asked: Settings) -> Settings:
    if job.settings.get("valid"):
        raise ValueError("Here each user's last event is held out, so --valid can only be 0. See --valid-data.")
    return with_defaults(asked, refit=job.settings.get("refit", not job.valid_data))


def new(job: Job, files: Files, earlier: FinishedRun | None) -> RetrievalPlan:
    asked = job.settings_after(earlier)
    settings = _with_defaults(job, asked)
    if earlier is None:
        roles, (schema, descriptions, warnings) = job.roles, _infer_schemas(job, files)
    else:
        roles, schema, descriptions = (
            earlier.run.roles,
            earlier.run.schema.with_reading(job.reading),
            earlier.run.descriptions,
        )
        warnings = []
    idle = ("hidden",) if settings.model == "sasrec" else ("blocks", "heads")
    warnings += [f"{flag(name)} has no effect on --model {settings.model}." for name in idle if name in job.settings]
    run = Run(
        job.out, settings, roles, schema, digests(files.data), started_from=snapshot_id(earlier),
        valid_data=digests(files.valid), descriptions=descriptions,
        description_data=digests([*files.items, *files.users]),
    )  # fmt: skip
    plan = _planned(job, files, earlier, run, warnings)
    run = dataclasses.replace(plan.run, sized_by_data=chosen_by_default(asked, plan.run.settings))
    return dataclasses.replace(plan, run=run)


def resumed(job: Job, files: Files, earlier: FinishedRun | None, stored: Run) -> RetrievalPlan | str:
    """Plan to go on with a stored run, or return how this command's settings differ. What defaults decided stays."""
    decided = {name: getattr(stored.settings, name) for name in stored.sized_by_data or () if name not in job.given}
    settings = _with_defaults(job, dataclasses.replace(job.settings_after(earlier), **decided))
    plan = _planned(job, files, earlier, dataclasses.replace(stored, settings=settings), [])
    differences = job.changes_from(stored, plan.run.settings)
    return differences or dataclasses.replace(plan, is_resumed=True)

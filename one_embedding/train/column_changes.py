"""`--add-columns` and `--drop-columns`: the roles, schema and settings of a run that starts from another."""

import contextlib
import dataclasses
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from ..data.chunks import DataError, MissingColumns, folded
from ..data.inference import infer_schema
from ..data.roles import Roles
from ..data.schema import Schema
from ..data.sources import Input, find_fields, open_sources
from .bins import bin_edges
from .options import CUSTOM, Control, Settings
from .run import Run
from .tasks import task_for

LISTS_OF_COLUMNS = ("dense", "sparse", "multi", "ignore", "share", "history")


class Columns(NamedTuple):
    roles: Roles
    schema: Schema
    rates: Sequence[str]
    warnings: list[str]


def _subject(role: str, entry: str) -> str:
    """Return the column that an entry of a role is about."""
    return folded(re.split("[=:]", entry)[0] if role in ("share", "history") else entry)


def roles_about(roles: Roles, columns: Collection[str], are_wanted: bool) -> Roles:
    """Keep only what is said of these columns, or only what is said of the others."""
    names = set(map(folded, columns))
    kept: dict[str, Any] = {
        role: [entry for entry in getattr(roles, role) if (_subject(role, entry) in names) == are_wanted]
        for role in LISTS_OF_COLUMNS
    }
    time = roles.time if roles.time and (folded(roles.time) in names) == are_wanted else None
    return dataclasses.replace(roles, **kept, time=time)


def roles_after(earlier: Roles, given: Roles, control: Control) -> Roles:
    if not control.add_columns and not control.drop_columns:
        return earlier
    kept = roles_about(earlier, [*control.add_columns, *control.drop_columns], are_wanted=False)
    new = roles_about(given, control.add_columns, are_wanted=True)
    joined: dict[str, Any] = {role: [*getattr(kept, role), *getattr(new, role)] for role in LISTS_OF_COLUMNS}
    joined["ignore"] += control.drop_columns
    return dataclasses.replace(kept, **joined, time=new.time or kept.time, names=given.names or kept.names)


@contextlib.contextmanager
def naming_the_way_out(schema: Schema) -> Iterator[None]:
    """Add the flag that mends it to the error for a column that has gone."""
    try:
        yield
    except MissingColumns as error:
        if gone := [name for name in schema.inputs if folded(name) in map(folded, error.names)]:
            error.add_note(f"If it has gone for good, start with --init-from and --drop-columns {','.join(gone)}.")
        raise


def _without(schema: Schema, wanted_gone: Sequence[str]) -> Schema:
    spellings = {folded(name): name for name in schema.inputs}
    if unknown := [name for name in wanted_gone if folded(name) not in spellings]:
        raise DataError(f"--drop-columns names {unknown[0]!r}, but the model reads only {', '.join(schema.inputs)}.")
    gone = {spellings[folded(name)] for name in wanted_gone}
    if left := [(name, owner) for name, owner in schema.features.items() if owner in gone and name not in gone]:
        raise DataError(f"{left[0][0]!r} uses the rows of {left[0][1]!r}, so they can only be dropped together.")
    places = [place for name, place in schema.dense_places.items() if name not in gone]
    changes: dict[str, Any] = {
        part: [number for place in places for number in getattr(schema, part)[place]]
        for part in ("means", "deviations")
    }
    for part in ("dense", "sparse", "bags", "counts", "added"):
        changes[part] = [name for name in getattr(schema, part) if name not in gone]
    for part in ("features", "histories", "vectors", "bin_edges"):
        changes[part] = {name: value for name, value in getattr(schema, part).items() if name not in gone}
    return dataclasses.replace(schema, **changes, time=None if schema.time in gone else schema.time)


def _with(
    schema: Schema, names: Sequence[str], roles: Roles, settings: Settings, inputs: list[Input]
) -> tuple[Schema, list[str]]:
    """The new columns' roles and scales are inferred as a first run's are. Also return warnings."""
    form = dataclasses.replace(schema.form, known=[*schema.form.known, *names])
    sources = open_sources(inputs, form)
    added = [own for name in names for own in find_fields(sources[0], name)]
    used = [*schema.inputs, *schema.labels, *filter(None, [schema.weight])]
    if had := [name for name in added if folded(name) in map(folded, used)]:
        raise DataError(f"--add-columns names {had[0]!r}, which the model has already.")
    own = roles_about(roles, names, are_wanted=True)
    if own.time and schema.time:
        raise DataError(f"The model has the --time {schema.time!r}. Drop that, to add another.")
    spellings = {folded(name): name for name in (*schema.sparse, *schema.bags)}
    owners = [name for name in (*own.shared.values(), *own.histories.values()) if folded(name) in spellings]
    read = set(map(folded, [*added, *owners, *schema.labels]))
    own = dataclasses.replace(
        own, label=roles.label or list(schema.labels), weight=None, group=None, sparse=[*own.sparse, *owners],
        ignore=[name for name in sources[0].names if folded(name) not in read],
    )  # fmt: skip
    new, sample, warnings = infer_schema(
        sources, own, schema.reading, task_for(settings).target_reader(settings), False
    )
    new = dataclasses.replace(new, bin_edges=bin_edges(new, sample, settings.dense_bins or 0))
    changes: dict[str, Any] = {
        part: [*getattr(schema, part), *getattr(new, part)] for part in ("dense", "means", "deviations", "counts")
    }
    changes |= {
        part: [*getattr(schema, part), *(name for name in getattr(new, part) if name in added)]
        for part in ("sparse", "bags")
    }
    changes |= {part: {**getattr(schema, part), **getattr(new, part)} for part in ("vectors", "bin_edges")}
    for part in ("features", "histories"):
        pointed = {name: spellings.get(folded(owner), owner) for name, owner in getattr(new, part).items()}
        changes[part] = {**getattr(schema, part), **pointed}
    changes["features"] = {name: schema.feature_of(owner) for name, owner in changes["features"].items()}
    if new.time:
        changes |= {"time": new.time, "time_zone": new.time_zone}
    changes["omits_rare_history"] = schema.omits_rare_history if schema.histories else bool(new.histories)
    return dataclasses.replace(
        schema, **changes, added=[*schema.added, *added], file_columns=new.file_columns
    ), warnings


def columns_after(earlier: Run, schema: Schema, given: Roles, control: Control, inputs: list[Input]) -> Columns:
    """`schema` is the earlier run's, with this command's reading options. Only an addition reads the `inputs`."""
    roles, old, warnings = roles_after(earlier.roles, given, control), earlier.schema, list[str]()
    if not control.add_columns and not control.drop_columns:
        return Columns(roles, schema, earlier.settings.rates, warnings)
    if earlier.settings.model == CUSTOM:
        raise ValueError("The columns of a program's own module cannot change, since only it knows its weights.")
    if both := set(map(folded, control.add_columns)) & set(map(folded, control.drop_columns)):
        raise ValueError(f"{min(both)!r} cannot be added and dropped in one run.")
    had_numbers = (
        bool(old.dense or earlier.settings.rates) if old.began_with_numbers is None else old.began_with_numbers
    )
    schema = dataclasses.replace(
        schema, began_with_numbers=had_numbers, file_columns=given.names or schema.file_columns
    )
    schema = _without(schema, control.drop_columns)
    if control.add_columns:
        schema, warnings = _with(schema, control.add_columns, roles, earlier.settings, inputs)
    if not schema.ids and not schema.bags:
        raise DataError("--drop-columns would leave no id column, so there would be nothing to embed.")
    rated = set(earlier.settings.rates)
    if rated and rated >= {name for name in old.ids if name not in old.features}:  # all that could have rates had them
        rated |= {name for name in schema.ids if name not in schema.features}
    return Columns(roles, schema, [name for name in schema.ids if name in rated], warnings)

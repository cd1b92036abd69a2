"""Deciding the columns' roles from the first rows."""

import dataclasses
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from . import values
from .batches import WINDOW_IDS, rebatched
from .chunks import LABEL_NAMES, RULES, UNNAMED, DataError, Source, folded, natural_order
from .columns import is_list
from .examples import Examples, TargetReader, convert, find_columns
from .reading import Reading
from .roles import Roles
from .sample import SAMPLE_ROWS, Sample
from .schema import Schema
from .sources import find_column, find_fields
from .suspects import warn_of_columns, warn_of_new_columns, warn_of_partitions

_CRITEO_DENSE = re.compile(r"[Ii](\d|1[0-3])")


def _labels_of(source: Source, roles: Roles) -> dict[str, str | list[str] | None]:
    if roles.label:
        return {find_column(source, name): positive for name, positive in roles.positives.items()}
    found = [name for name in source.names if folded(name) in LABEL_NAMES]
    if len(found) != 1:
        problem = f"several label columns ({', '.join(found)})" if found else f"no label ({', '.join(LABEL_NAMES)})"
        columns = textwrap.shorten(", ".join(source.names), 300, placeholder=" ...")
        raise DataError(
            f"{source.path} has {problem}. Name the label with --label, or the columns with --names. It has {columns}."
        )
    return {found[0]: None}


def _scaling(numbers: np.ndarray, transform: str) -> tuple[float, float]:
    """Values that are too large have no part in it, and are refused with their line when they are converted."""
    seen = values.transformed(numbers, transform)
    seen = seen[np.abs(seen) < 1e150]
    if transform == "none" or not len(seen):
        return 0.0, 1.0
    return float(seen.mean()), float(seen.std()) if np.ptp(seen) > 0 else 1.0


def _guess_role(sample: Sample, name: str, declared_type: str | None, shares_rows: bool) -> str:
    if declared_type is not None:
        return {"token": "sparse", "token_seq": "bag"}.get(declared_type, "dense")
    if sample.holds_lists(name):
        is_vector = not shares_rows and sample.holds_float_lists(name) and len(set(sample.list_lengths(name))) == 1
        return "dense" if is_vector else "bag"
    return "dense" if not shares_rows and (_is_criteos(name) or sample.has_fractions(name)) else "sparse"


def _vector_length(sample: Sample, name: str) -> int | None:
    if not sample.holds_lists(name) and (sample.numbers_if_any(name) is not None or not sample.has_separator(name)):
        return None
    if not len(lengths := sample.list_lengths(name)):
        raise DataError(f"{name!r} has only empty lists in the first rows. Leave it out with --ignore.")
    return int(np.bincount(lengths).argmax())


def infer_schema(
    sources: Sequence[Source], roles: Roles, reading: Reading, read_targets: TargetReader, needs_ids: bool = True
) -> tuple[Schema, Examples, list[str]]:
    """Return the schema, the first rows under it, and warnings."""
    source = sources[0]

    def spelled(names: Iterable[str | None]) -> list[str]:
        return list(dict.fromkeys(own for name in names if name for own in find_fields(source, name)))

    def single(name: str | None) -> list[str]:
        return [find_column(source, name)] if name else []

    labels, weight, group, time = _labels_of(source, roles), *map(single, (roles.weight, roles.group, roles.time))
    histories, shared = (
        {find_column(source, a): find_column(source, b) for a, b in pairs.items()}
        for pairs in (roles.histories, roles.shared)
    )
    named = {
        "dense": spelled(roles.dense),
        "sparse": spelled([*roles.sparse, *histories.values()]),
        "bag": spelled([*roles.multi, *histories]),
    }
    role_of = {name: role for role, names in named.items() for name in names}
    others = [*labels, *weight, *time, *spelled(roles.ignore)]
    name, count = Counter([*others, *named["dense"], *named["sparse"], *named["bag"]]).most_common(1)[0]
    if count > 1:
        raise DataError(f"The column {name!r} was given two roles. Name it once.")
    sharing = {*shared, *shared.values()}
    left_out = {*others, *map(UNNAMED.format, range(1, len(source.names) + 1))}
    left_out |= set(source.partitions) - {*role_of, *sharing}
    # In order of name, so that the order of a file's columns has no bearing on the model.
    features = sorted(set(source.names) - left_out, key=lambda name: natural_order(name.casefold()))
    if source.declared_types and reading.list_separator == Reading.list_separator:
        reading = dataclasses.replace(reading, list_separator=" ")  # RecBole's
    sample = Sample(sources, list(dict.fromkeys([*labels, *features, *weight, *group, *time])), reading.list_separator)
    guessed = [name for name in features if name not in role_of]
    role_of |= {name: _guess_role(sample, name, source.declared_types.get(name), name in sharing) for name in guessed}
    # A list cannot be one id, so a typed list that is named as ids is a bag.
    role_of |= {name: "bag" for name in named["sparse"] if any(map(is_list, sample.types(name)))}
    dense, sparse, bags = ([name for name in features if role_of[name] == role] for role in named)
    if needs_ids and not sparse and not bags and not time:
        raise DataError(f"{source.path} has no id columns, so there is nothing to embed. Name them with --sparse.")
    hashed_as = {**histories, **shared}
    if not_ids := sorted({*hashed_as, *hashed_as.values()} - {*sparse, *bags}):
        raise DataError(f"Only id columns can share rows, and {not_ids[0]!r} is not one.")
    vectors = {name: length for name in dense if (length := _vector_length(sample, name))}
    numbers = {n: sample.vectors(n, vectors[n]).T if n in vectors else sample.numbers(n)[None] for n in dense}
    scales = [_scaling(column, roles.dense_transform) for columns in numbers.values() for column in columns]
    schema = Schema(
        labels, dense, sparse, bags, [mean for mean, _ in scales], [deviation for _, deviation in scales],
        roles.dense_transform,
        counts=[name for name, seen in numbers.items() if _is_criteos(name) and not (seen % 1 > 0).any()],
        features={name: _root(name, hashed_as) for name in hashed_as},
        histories=histories, weight=next(iter(weight), None), group=next(iter(group), None),
        file_columns=[name for name in source.names if name not in source.partitions], fields=source.form.fields,
        omits_rare_history=bool(histories), rules=RULES, reading=reading, vectors=vectors,
        time=next(iter(time), None), time_zone=sample.time_zone(time[0]) if time else None,
    )  # fmt: skip
    names = {name: name for name in find_columns(source, schema, training=True)}
    examples = first_rows(convert(chunk, schema, names, read_targets) for chunk in sample.chunks)
    warnings = [
        *warn_of_partitions(source, {*features, *others, *group}),
        *warn_of_new_columns(sources[1:], source.names, source.path),
        *warn_of_columns(schema, sample, examples, set(guessed) - sharing),
    ]
    return schema, examples, warnings


def first_rows(stream: Iterable[Examples]) -> Examples:
    return next(rebatched(stream, SAMPLE_ROWS, WINDOW_IDS))


def _is_criteos(name: str) -> bool:
    return bool(_CRITEO_DENSE.fullmatch(name))


def _root(name: str, hashed_as: dict[str, str]) -> str:
    for _ in range(len(hashed_as) + 1):
        if name not in hashed_as:
            return name
        name = hashed_as[name]
    raise DataError(f"--share goes round in a circle at {name!r}. Share with one column that keeps its own rows.")

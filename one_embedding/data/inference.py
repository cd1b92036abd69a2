"""Deciding the columns' roles from the first rows, and warning about suspect ones."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..ops.metrics import area_under_curve
from . import values
from .batches import WINDOW_IDS, rebatched
from .chunks import LABEL_NAMES, UNNAMED, Chunk, DataError, Source
from .examples import Examples, TargetReader, convert, find_columns
from .roles import Roles
from .schema import Schema
from .sources import find_column

_SAMPLE_ROWS = 65536
_CRITEO_DENSE = re.compile(r"[Ii](\d|1[0-3])")
_WITH_COMMA = r"^\s*[-+]?[\d.]*\d(,\d+)*\s*$"
_PADDING = "(\\s|\u00a0|\u202f|[$%']|€|£|¥)"
_DECORATED_FRACTION = rf"^[-+]?{_PADDING}*[-+]?\d*(({_PADDING}|,)\d{{3}})*[.,]\d+{_PADDING}*$"
_ROWS_TO_JUDGE = 100
_LEAKING_AUC = 0.99


class Sample:
    """The same first rows, however the format cuts them into files and chunks."""

    def __init__(self, sources: Sequence[Source], columns: list[str]) -> None:
        self.chunks, wanted = [], _SAMPLE_ROWS
        for source in sources:
            spellings = [find_column(source, name) for name in columns]
            for piece in source.pieces(spellings) if wanted else ():
                chunk = piece.parse()
                self.chunks.append(Chunk(chunk.columns.select(spellings).rename_columns(columns)[:wanted], chunk.place))
                if not (wanted := max(wanted - piece.rows, 0)):
                    break
        if not self.chunks:
            raise DataError(f"{', '.join(str(source.path) for source in sources)} has no rows.")

    def texts(self, name: str) -> Any:
        """Return the values of a column that the files hold as text."""
        columns = (chunk.columns[name] for chunk in self.chunks)
        parts = [part for column in columns if values.is_text(column) for part in column.cast(pa.large_binary()).chunks]
        return pa.chunked_array(parts, pa.large_binary())

    def numbers(self, name: str) -> np.ndarray:
        return np.concatenate([values.numbers(chunk, name) for chunk in self.chunks])

    def has_fractions(self, name: str) -> bool:
        try:
            numbers = np.concatenate([values.parse_numbers(chunk.columns[name]) for chunk in self.chunks])
        except (ValueError, NotImplementedError):
            self._refuse_spoilt_numbers(name)
            return False
        return bool((numbers[np.isfinite(numbers)] % 1 != 0).any())

    def _refuse_spoilt_numbers(self, name: str) -> None:
        """Numbers with commas or units, or with a few stray words among them, would silently become ids."""
        texts = self.texts(name)
        texts = texts.filter(pc.greater(pc.binary_length(texts), 0))
        are_numbers = len(texts) and pc.all(pc.match_substring_regex(texts, _WITH_COMMA)).as_py()
        if are_numbers and len(with_commas := texts.filter(pc.match_substring(texts, ","))):
            raise DataError(
                f"The column {name!r} holds {with_commas[0].as_py().decode()!r}, and that comma may mean several "
                "things. Write numbers as 1234.5, or name the column with --sparse if it holds ids."
            )
        if pc.sum(pc.match_substring_regex(texts, _DECORATED_FRACTION), min_count=0).as_py() > len(texts) / 2:
            for chunk in self.chunks:
                values.numbers(chunk, name, "a plain number, like most of its column. If it holds ids, pass --sparse")


def _labels_of(source: Source, roles: Roles) -> dict[str, str | None]:
    if roles.label:
        return {find_column(source, name): positive for name, positive in roles.positives.items()}
    found = [name for name in source.names if name.casefold() in LABEL_NAMES]
    if len(found) != 1:
        problem = f"several label columns ({', '.join(found)})" if found else f"no label ({', '.join(LABEL_NAMES)})"
        raise DataError(f"{source.path} has {problem}. Name the label with --label.")
    return {found[0]: None}


def _scaling(numbers: np.ndarray, transform: str) -> tuple[float, float]:
    seen = values.transformed(numbers[~np.isnan(numbers)], transform)
    if transform == "none" or not len(seen):
        return 0.0, 1.0
    return float(seen.mean()), float(seen.std()) if np.ptp(seen) > 0 else 1.0


def infer_schema(
    sources: Sequence[Source], roles: Roles, read_targets: TargetReader
) -> tuple[Schema, Examples, list[str]]:
    """Return the schema, the first rows under it, and warnings."""
    source = sources[0]

    def spelled(names: Any) -> list[str]:
        return list(dict.fromkeys(find_column(source, name) for name in names if name))

    labels, weight, group = _labels_of(source, roles), spelled([roles.weight]), spelled([roles.group])
    histories, shared = (
        {find_column(source, a): find_column(source, b) for a, b in pairs.items()}
        for pairs in (roles.histories, roles.shared)
    )
    dense, ignored = spelled(roles.dense), spelled(roles.ignore)
    sparse, bags = spelled([*roles.sparse, *histories.values()]), spelled([*roles.multi, *histories])
    name, count = Counter([*labels, *weight, *dense, *sparse, *bags, *ignored]).most_common(1)[0]
    if count > 1:
        raise DataError(f"The column {name!r} was given two roles. Name it once.")
    left_out = {*labels, *weight, *ignored, *map(UNNAMED.format, range(1, len(source.names) + 1))}
    # In order of name, so that the order of a file's columns has no bearing on the model.
    features = sorted(set(source.names) - left_out, key=_natural_order)
    sample = Sample(sources, list(dict.fromkeys([*labels, *features, *weight, *group])))
    bags = [n for n in features if n in bags or values.is_list(sample.chunks[0].columns[n])]
    open_to_guess = set(features) - {*sparse, *bags, *shared, *shared.values()}
    dense = [n for n in features if n in dense or (n in open_to_guess and (_is_criteos(n) or sample.has_fractions(n)))]
    sparse = [name for name in features if name not in dense and name not in bags]
    if not sparse and not bags:
        raise DataError(f"{source.path} has no id columns, so there is nothing to embed. Name them with --sparse.")
    hashed_as = {**histories, **shared}
    if others := sorted({*hashed_as, *hashed_as.values()} - {*sparse, *bags}):
        raise DataError(f"Only id columns can share rows, and {others[0]!r} is not one.")
    numbers = [sample.numbers(name) for name in dense]
    scales = [_scaling(column, roles.dense_transform) for column in numbers]
    schema = Schema(
        labels, dense, sparse, bags, [mean for mean, _ in scales], [deviation for _, deviation in scales],
        roles.dense_transform,
        counts=[n for n, seen in zip(dense, numbers, strict=True) if _is_criteos(n) and not (seen % 1 > 0).any()],
        features={name: _root(name, hashed_as) for name in hashed_as},
        histories=histories, weight=next(iter(weight), None), group=next(iter(group), None),
        file_columns=source.names, fields=source.form.fields, omits_rare_history=bool(histories),
    )  # fmt: skip
    names = {name: name for name in find_columns(source, schema, training=True)}
    examples = next(
        rebatched((convert(chunk, schema, names, read_targets) for chunk in sample.chunks), _SAMPLE_ROWS, WINDOW_IDS)
    )
    return schema, examples, list(_warnings(schema, sample, examples))


def _natural_order(name: str) -> list[Any]:
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def _is_criteos(name: str) -> bool:
    return bool(_CRITEO_DENSE.fullmatch(name))


def _root(name: str, hashed_as: dict[str, str]) -> str:
    for _ in range(len(hashed_as) + 1):
        if name not in hashed_as:
            return name
        name = hashed_as[name]
    raise DataError(f"--share goes round in a circle at {name!r}. Share with one column that keeps its own rows.")


def _tells_the_label(scores: np.ndarray, labels: np.ndarray) -> bool:
    if labels.min() < 0 or labels.max() > 1:  # the AUC judges only targets that are chances
        return False
    enough = min(labels.sum(), (1 - labels).sum()) >= 10
    return bool(enough and abs(area_under_curve(scores[labels == 1], scores[labels == 0]) - 0.5) > _LEAKING_AUC - 0.5)


def _warnings(schema: Schema, sample: Sample, examples: Examples) -> Iterator[str]:
    def leak(name: str, label: str) -> str:
        return f"{name!r} gives the label {label!r} away. If it is not known before the click, pass --ignore."

    for name, column in zip(schema.dense, examples.dense.T, strict=True):
        for label, labels in zip(schema.labels, examples.labels.T, strict=True):
            if len(column) >= _ROWS_TO_JUDGE and _tells_the_label(column, labels):
                yield leak(name, label)
    half = np.random.default_rng(0).random(len(examples)) < 0.5
    for name, column in zip(schema.sparse, examples.ids.T, strict=True):
        if pc.sum(pc.match_substring(sample.texts(name), "|"), min_count=0).as_py() > len(column) / 100:
            yield f"{name!r} seems to hold lists with '|'. Name it with --multi, or each list counts as one id."
        if len(column) < _ROWS_TO_JUDGE:
            continue
        distinct, which = np.unique(column, return_inverse=True)
        if len(distinct) > 0.95 * len(column):
            yield f"{name!r} is over 95% unique, so it teaches little. Pass --ignore, or --dense for a number."
        for label, labels in zip(schema.labels, examples.labels.T, strict=True):
            # Each value's click rate in one half of the rows is judged on the other.
            clicks, seen = (np.bincount(which[half], weights, len(distinct)) for weights in (labels[half], None))
            if _tells_the_label(((clicks + labels.mean()) / (seen + 1))[which[~half]], labels[~half]):
                yield leak(name, label)

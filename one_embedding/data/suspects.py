"""Warnings about columns that are probably not read as the user means them."""

import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from ..ops.metrics import area_under_curve
from . import times
from .chunks import UNNAMED, Source, folded
from .columns import is_list, matches
from .examples import Examples
from .sample import Sample
from .schema import Schema

_ROWS_TO_JUDGE = 100
_LEAKING_AUC = 0.99
_FEW_VALUES = 10  # so few do well as ids, whatever they count
_TIME_WORDS = {"time", "timestamp", "ts", "at", "date", "datetime", "epoch", "created", "updated"}
_COUNT_WORDS = {
    "count", "counts", "cnt", "num", "n", "total", "sum", "views", "clicks", "likes", "visits", "impressions",
    "purchases", "followers", "amount", "price", "quantity", "qty", "duration", "length", "days", "seconds", "ms",
}  # fmt: skip
_YEAR_1990, _YEAR_2100 = 631_152_000, 4_102_444_800


def warn_of_partitions(source: Source, used: Collection[str]) -> Iterator[str]:
    for name in source.partitions:
        if name not in used:
            yield f"{name!r} is a partition of the folder, and is left out. To use it, pass --sparse or another role."


def new_columns(source: Source, columns: Collection[str]) -> list[str]:
    known = {*map(folded, columns), *map(UNNAMED.format, range(1, len(source.names) + 1))}
    return [name for name in source.names if folded(name) not in known and name not in source.partitions]


def warn_of_unused(source: Source, names: Sequence[str], origin: object = "the model") -> str:
    return (
        f"{source.path} has {', '.join(map(repr, names))}, which {origin} lacks, so that is not used. A run that "
        f"starts with --init-from can take it: --add-columns {','.join(names)}."
    )


def warn_of_new_columns(sources: Sequence[Source], columns: Collection[str], origin: object) -> Iterator[str]:
    """Name the columns besides those of `origin`, once each."""
    known = list(columns)
    for source in sources:
        if names := new_columns(source, known):
            yield warn_of_unused(source, names, origin)
            known += names


def _tells_the_label(scores: np.ndarray, labels: np.ndarray) -> bool:
    if labels.min() < 0 or labels.max() > 1:  # the AUC judges only targets that are chances
        return False
    enough = min(labels.sum(), (1 - labels).sum()) >= 10
    return bool(enough and abs(area_under_curve(scores[labels == 1], scores[labels == 0]) - 0.5) > _LEAKING_AUC - 0.5)


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def _holds_times(sample: Sample, name: str, numbers: np.ndarray | None) -> bool:
    if numbers is None:
        texts = sample.texts(name)[:_ROWS_TO_JUDGE]
        is_written = len(texts) > 0 and matches(texts, r"^\s*\d{4}-\d\d-\d\d").mean() > 0.5
        return bool(is_written) or any(map(times.is_instant, sample.types(name)))
    seconds = times.of_numbers(numbers).seconds
    if not len(seconds) or seconds.min() < _YEAR_1990 or seconds.max() > _YEAR_2100 or "id" in _words(name):
        return False
    return not _TIME_WORDS.isdisjoint(_words(name)) or bool(np.ptp(seconds) and (np.diff(seconds) >= 0).all())


def _warn_of_id_column(sample: Sample, name: str, rows: int, distinct: int, is_guessed: bool) -> Iterator[str]:
    numbers, separator = sample.numbers_if_any(name) if is_guessed else None, sample.list_separator
    is_named_as_count = not _COUNT_WORDS.isdisjoint(_words(name)) and "id" not in _words(name)
    if is_guessed and _holds_times(sample, name, numbers):
        yield (
            f"{name!r} seems to hold times, and each would be an id. Pass --time for its hour and weekday, or --dense, "
            "--sparse or --ignore."
        )
    elif numbers is not None and is_named_as_count and distinct > _FEW_VALUES:
        yield f"{name!r} seems to hold counts, and each would be an id. Pass --dense, or --sparse or --ignore."
    elif rows >= _ROWS_TO_JUDGE and distinct > 0.95 * rows:
        yield f"{name!r} is over 95% unique, so it teaches little. Pass --ignore, or --dense for a number."
    texts = sample.texts(name)
    if separator != " " and pc.sum(pc.match_substring(texts, separator), min_count=0).as_py() > rows / 100:
        yield f"{name!r} seems to hold lists with {separator!r}. Name it with --multi, or each list counts as one id."
    if not is_guessed:
        padded = texts.filter(matches(texts, r"^\d+\.\d*[1-9]0+$")).unique().to_pylist()
        others = set(texts.unique().to_pylist()) if padded else set()
        if merged := next((text for text in padded if text.rstrip(b"0") in others), None):
            yield (
                f"{name!r} holds {merged.decode()} and {merged.decode().rstrip('0')}, which are one number and so one "
                "id. If they are versions, put a letter before them."
            )


def _warn_of_bag(sample: Sample, name: str, is_guessed: bool) -> Iterator[str]:
    if is_guessed and sample.holds_lists(name) and sample.holds_float_lists(name):
        yield f"{name!r} holds lists of floats that differ in length, so each float is an id. Pass --multi or --ignore."
    is_typed = any(map(is_list, sample.types(name)))
    if not is_typed and not sample.holds_lists(name) and not sample.has_separator(name):
        yield (
            f"No value of {name!r} has a {sample.list_separator!r}, so each is a list of one. If something else stands "
            "between its entries, name it with --list-separator."
        )


def _leaks(schema: Schema, examples: Examples) -> Iterator[tuple[str, str]]:
    half = np.random.default_rng(0).random(len(examples)) < 0.5
    for label, labels in zip(schema.labels, examples.labels.T, strict=True):
        for name, place in schema.dense_places.items():
            if name not in schema.vectors and _tells_the_label(examples.dense[:, place.start], labels):
                yield name, label
        for name, column in zip(schema.sparse, examples.ids.T, strict=False):
            # Each value's click rate in one half of the rows is judged on the other.
            distinct, which = np.unique(column, return_inverse=True)
            clicks, seen = (np.bincount(which[half], weights, len(distinct)) for weights in (labels[half], None))
            if _tells_the_label(((clicks + labels.mean()) / (seen + 1))[which[~half]], labels[~half]):
                yield name, label


def warn_of_columns(schema: Schema, sample: Sample, examples: Examples, guessed: Collection[str]) -> Iterator[str]:
    """`guessed` are the columns that the user gave no role."""
    for name, label in _leaks(schema, examples) if len(examples) >= _ROWS_TO_JUDGE else ():
        yield f"{name!r} gives the label {label!r} away. If it is not known before the click, pass --ignore."
    for name, column in zip(schema.sparse, examples.ids.T, strict=False):
        distinct = 1 + np.count_nonzero(np.diff(np.sort(column)))
        yield from _warn_of_id_column(sample, name, len(column), int(distinct), name in guessed)
    for name in schema.bags:
        yield from _warn_of_bag(sample, name, name in guessed)
    if schema.time and len(seconds := sample.instants(schema.time).seconds) and np.median(seconds) < _YEAR_1990 / 2:
        yield (
            f"The times in {schema.time!r} are before 1980. Numbers count from 1970, so write dates as 2024-03-04. "
            "If they are codes, such as 14102100, name the column with --sparse instead of --time."
        )

"""How much a model needs each column: how much worse it scores when that column is shuffled among the rows."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._io.progress import Progress
from ..data.examples import Examples
from ..data.schema import Schema
from .scorer import Scorer

MOST_ROWS = 100_000


def sample_of(stream: Iterable[Examples], rows: int, wanted: int) -> Examples:
    """Draw at most `wanted` of a stream's `rows`, from all over it."""
    chosen, parts, start = np.sort(np.random.default_rng(0).choice(rows, min(wanted, rows), replace=False)), [], 0
    for examples in stream:
        first, last = chosen.searchsorted([start, start + len(examples)])
        parts.append(dataclasses.replace(examples, kept=None)[chosen[first:last] - start])
        start += len(examples)
    return Examples.join(parts)


def _shuffled(examples: Examples, schema: Schema, column: str, order: np.ndarray) -> Examples:
    def moved(array: np.ndarray, places: Any) -> np.ndarray:
        result = array.copy()
        result[:, places] = array[:, places][order]
        return result

    if column in schema.dense:
        place = schema.dense_places[column]
        return dataclasses.replace(examples, dense=moved(examples.dense, place), missing=moved(examples.missing, place))
    if column in schema.bags:
        numbers = np.arange(examples.bags.lengths.size).reshape(examples.bags.lengths.shape)
        return dataclasses.replace(examples, bags=examples.bags.pick(moved(numbers, schema.bags.index(column))))
    fields = schema.time_parts if column == schema.time else [column]
    return dataclasses.replace(examples, ids=moved(examples.ids, [schema.ids.index(name) for name in fields]))


def importance(scorer: Scorer, examples: Examples, progress: Progress) -> dict[str, Any]:
    """Return each column's `importance`, the highest first, and the figure that it is a change of."""
    schema, order = scorer.run.schema, np.random.default_rng(0).permutation(len(examples))
    before, harms = scorer.figures(iter([examples])), {}
    progress.start("shuffling columns", len(schema.inputs))
    for column in schema.inputs:
        after = scorer.figures(iter([_shuffled(examples, schema, column, order)]))
        figure, harms[column] = scorer.run.task.harm(before, after)
        progress.advance(1, column)
    return {"importance_in": figure, "importance": dict(sorted(harms.items(), key=lambda pair: -pair[1]))}

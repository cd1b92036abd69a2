"""Which columns a model reads, and how."""

import dataclasses
import itertools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..embedding.keys import hash_keys
from .chunks import RULES, Form
from .reading import Reading
from .roles import TRANSFORMS

_SHARED_VALUE = "\0rare"


@dataclass(frozen=True)
class Schema:
    """Frozen in a run."""

    labels: Mapping[str, str | list[str] | None]  # each with its positive values, if they are not 1 and true
    dense: list[str]
    sparse: list[str]
    bags: list[str]
    means: list[float]  # of each dense value, of which a vector has several
    deviations: list[float]
    dense_transform: str = "log"
    counts: Sequence[str] = ()  # Criteo's dense columns, where they held whole numbers only
    features: Mapping[str, str] = field(default_factory=dict)  # the name that a column is hashed under, if not its own
    histories: Mapping[str, str] = field(default_factory=dict)
    weight: str | None = None
    group: str | None = None
    file_columns: Sequence[str] = ()
    fields: int | None = None
    omits_rare_history: bool = False  # if not, as in format version 1, such an entry reads the column's shared row
    rules: int = 1  # the version of the value rules
    reading: Reading = field(default_factory=Reading)
    vectors: Mapping[str, int] = field(default_factory=dict)  # the dense columns that are lists, with their lengths
    time: str | None = None
    time_zone: str | None = None  # of that column in training. None if its values each had their own
    bin_edges: Mapping[str, list[float]] = field(default_factory=dict)  # between the quantiles of scaled numbers
    label_means: Sequence[float] = ()  # runs before format version 3 have none, and need none
    label_deviations: Sequence[float] = ()
    added: Sequence[str] = ()  # the columns that came after the model's first run
    began_with_numbers: bool | None = None  # once columns have changed: whether the network was first given any

    @property
    def inputs(self) -> list[str]:
        """The columns that a prediction needs."""
        return [*self.dense, *self.sparse, *self.bags, *filter(None, [self.time])]

    @property
    def added_fields(self) -> list[str]:
        """The embeddings of the added columns."""
        bins = [f"{name}:bin" for name in self.added if name in self.bin_edges]
        return [
            *(name for name in self.added if name in (*self.sparse, *self.bags)),
            *bins,
            *(self.time_parts if self.time in self.added else ()),
        ]

    @property
    def time_parts(self) -> list[str]:
        return [f"{self.time}:hour", f"{self.time}:weekday"] if self.time else []

    @property
    def ids(self) -> list[str]:
        """The fields that have one key in each row."""
        return [*self.sparse, *self.time_parts]

    @property
    def dense_places(self) -> dict[str, slice]:
        """Where each dense column's values lie among all."""
        ends = itertools.accumulate((self.vectors.get(name, 1) for name in self.dense), initial=0)
        return dict(zip(self.dense, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))

    @property
    def dense_names(self) -> list[str]:
        """A name for each dense value."""
        return [
            f"{name}[{number}]" if name in self.vectors else name
            for name in self.dense
            for number in range(self.vectors.get(name, 1))
        ]

    @property
    def form(self) -> Form:
        inputs = set(self.inputs)
        optional = [name for name in self.file_columns if name not in inputs]
        known = [*inputs.difference(self.file_columns), *filter(None, [self.weight, self.group])]
        return Form(list(self.labels), self.file_columns, known, None, self.fields, optional, self.reading, self.rules)

    def with_reading(self, given: Mapping[str, Any]) -> "Schema":
        return dataclasses.replace(self, reading=dataclasses.replace(self.reading, **given))

    def is_valid(self) -> bool:
        return (
            len(self.labels) > 0
            and 1 <= self.rules <= RULES
            and all(length > 0 for length in self.vectors.values())
            and sum(self.vectors.get(name, 1) for name in self.dense) == len(self.means) == len(self.deviations)
            and all(abs(number) <= sys.float_info.max for number in (*self.means, *self.deviations))
            and all(self.deviations)
            and len(self.label_means) == len(self.label_deviations) in (0, len(self.labels))
            and all(abs(number) <= sys.float_info.max for number in (*self.label_means, *self.label_deviations))
            and all(self.label_deviations)
            and all(name in self.dense and name not in self.vectors for name in self.bin_edges)
            and self.dense_transform in TRANSFORMS
            and all(bag in self.bags and item in self.sparse for bag, item in self.histories.items())
        )

    def feature_of(self, column: str) -> str:
        return self.features.get(column, column)

    def shared_keys(self, columns: Sequence[str]) -> np.ndarray:
        """Return the key of each column's one row for values that have none of their own."""
        return np.array([hash_keys(column, [_SHARED_VALUE])[0] for column in columns], np.int64)

    def describe(self) -> str:
        dense = [f"{name} ({self.vectors[name]} values)" if name in self.vectors else name for name in self.dense]
        roles = {"label": self.labels, "dense": dense, "ids": self.sparse, "bags": self.bags}
        single = {"time": self.time, "weight": self.weight, "group": self.group}
        roles |= {role: [name] for role, name in single.items() if name}
        return "\n".join(f"{role}: {', '.join(names)}" for role, names in roles.items() if names)

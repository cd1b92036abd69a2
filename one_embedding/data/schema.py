"""Which columns a model reads, and how."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..embedding.keys import hash_keys
from .chunks import Form
from .roles import TRANSFORMS

_SHARED_VALUE = "\0rare"


@dataclass(frozen=True)
class Schema:
    """Frozen in a run."""

    labels: Mapping[str, str | None]  # each with its positive value, if it is not 1 or true
    dense: list[str]
    sparse: list[str]
    bags: list[str]
    means: list[float]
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

    @property
    def form(self) -> Form:
        features = {*self.dense, *self.sparse, *self.bags}
        optional = [name for name in self.file_columns if name not in features]
        return Form(list(self.labels), self.file_columns, (), None, self.fields, optional)

    def is_valid(self) -> bool:
        return (
            len(self.labels) > 0
            and len(self.dense) == len(self.means) == len(self.deviations)
            and all(abs(number) <= sys.float_info.max for number in (*self.means, *self.deviations))
            and all(self.deviations)
            and self.dense_transform in TRANSFORMS
            and all(bag in self.bags and item in self.sparse for bag, item in self.histories.items())
        )

    def feature_of(self, column: str) -> str:
        return self.features.get(column, column)

    def shared_keys(self, columns: Sequence[str]) -> np.ndarray:
        """Return the key of each column's one row for values that have none of their own."""
        return np.array([hash_keys(column, [_SHARED_VALUE])[0] for column in columns], np.int64)

    def describe(self) -> str:
        roles = {"label": self.labels, "dense": self.dense, "ids": self.sparse, "bags": self.bags}
        roles |= {"weight": [self.weight] if self.weight else [], "group": [self.group] if self.group else []}
        return "\n".join(f"{role}: {', '.join(names)}" for role, names in roles.items() if names)

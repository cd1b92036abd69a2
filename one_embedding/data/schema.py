"""Which columns a model reads, and how."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..embedding.keys import hash_keys
from .chunks import Form

TRANSFORMS = ("log", "standard", "none")
_SHARED_VALUE = "\0rare"


def _pairs(option: str, entries: Sequence[str], separator: str) -> dict[str, str]:
    pairs = [entry.partition(separator) for entry in entries]
    if not all(first.strip() and second.strip() for first, _, second in pairs):
        raise ValueError(f"{option} takes pairs of columns, as in a{separator}b, but got {','.join(entries)!r}.")
    return {first.strip(): second.strip() for first, _, second in pairs}


@dataclass(frozen=True)
class Roles:
    """What the user said about the columns. The rest is inferred."""

    label: Sequence[str] = ()  # each NAME or NAME=POSITIVE
    dense: Sequence[str] = ()
    sparse: Sequence[str] = ()
    multi: Sequence[str] = ()
    ignore: Sequence[str] = ()
    weight: str | None = None
    group: str | None = None
    share: Sequence[str] = ()  # each A=B
    history: Sequence[str] = ()  # each HIST:ITEM
    names: Sequence[str] = ()
    no_header: bool = False
    fields: int | None = None
    dense_transform: str = "log"

    def __post_init__(self) -> None:
        if self.dense_transform not in TRANSFORMS:
            raise ValueError(f"--dense-transform must be one of {', '.join(TRANSFORMS)}, not {self.dense_transform!r}.")
        if self.fields is not None and self.fields < 1:
            raise ValueError(f"--fields must be at least 1, but got {self.fields}.")

    @property
    def positives(self) -> dict[str, str | None]:
        parts = (entry.partition("=") for entry in self.label)
        return {name.strip(): value.strip() if equals else None for name, equals, value in parts}

    @property
    def shared(self) -> dict[str, str]:
        return _pairs("--share", self.share, "=")

    @property
    def histories(self) -> dict[str, str]:
        return _pairs("--history", self.history, ":")

    @property
    def form(self) -> Form:
        known = [*self.dense, *self.sparse, *self.multi, *self.ignore]
        has_header = False if self.no_header else None
        return Form(list(self.positives), self.names, known, has_header, self.fields, self.ignore)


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

    def is_sound(self) -> bool:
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

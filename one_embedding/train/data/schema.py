"""Which columns a model reads, and how it scales them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from . import values
from .chunks import CRITEO_DENSE, LABEL_NAMES, Chunk, DataError, Source
from .sources import find_column

_SAMPLE_ROWS = 65536


@dataclass(frozen=True)
class Roles:
    """What the user said about the columns. The rest is inferred."""

    label: str | None = None
    dense: Sequence[str] = ()
    sparse: Sequence[str] = ()
    ignore: Sequence[str] = ()

    @property
    def known_names(self) -> list[str]:
        return [*([self.label] if self.label else []), *LABEL_NAMES, *CRITEO_DENSE]


@dataclass(frozen=True)
class Schema:
    label: str
    dense: list[str]
    sparse: list[str]
    means: list[float]
    deviations: list[float]

    @property
    def known_names(self) -> list[str]:
        return [self.label, *self.dense, *self.sparse]


def _label_of(source: Source, roles: Roles) -> str:
    found = (
        [find_column(source, roles.label)] if roles.label else [n for n in source.names if n.casefold() in LABEL_NAMES]
    )
    if len(found) != 1:
        problem = (
            f"several label columns ({', '.join(found)})" if found else f"no label column ({', '.join(LABEL_NAMES)})"
        )
        raise DataError(f"{source.path} has {problem}. Training needs one: name it with --label.")
    return found[0]


def _looks_dense(name: str, sample: list[Chunk]) -> bool:
    """Criteo's I columns are dense, and so is any column of numbers with a fraction among them."""
    if re.fullmatch(r"[Ii](\d|1[0-3])", name):
        return True
    column = pa.chunked_array([part for chunk in sample for part in chunk.columns[name].chunks])
    try:
        numbers = values.parse_numbers(column)
    except (ValueError, NotImplementedError):
        return False
    return bool((numbers[np.isfinite(numbers)] % 1 != 0).any())


def _first_rows(source: Source, columns: list[str]) -> list[Chunk]:
    """Return the same rows however the format cuts them into chunks."""
    sample, wanted = [], _SAMPLE_ROWS
    for chunk in source.chunks(columns):
        rows = min(wanted, len(chunk.columns))
        sample.append(Chunk(chunk.columns[:rows], chunk.place, chunk.file_bytes * rows / len(chunk.columns)))
        if not (wanted := wanted - rows):
            break
    if not sample:
        raise DataError(f"{source.path} has no rows.")
    return sample


def infer_schema(source: Source, roles: Roles) -> tuple[Schema, float]:
    """Decide roles and scaling from a file's first rows. Also returns the file's bytes per row."""
    label = _label_of(source, roles)
    dense, sparse, ignored = (
        [find_column(source, name) for name in names] for names in (roles.dense, roles.sparse, roles.ignore)
    )
    name, count = Counter([label, *{*dense}, *{*sparse}, *{*ignored}]).most_common(1)[0]
    if count > 1:
        raise DataError(f"The column {name!r} was given two roles. Name it once.")
    features = [name for name in source.names if name != label and name not in ignored]
    sample = _first_rows(source, [label, *features])
    dense = [name for name in features if name in dense or (name not in sparse and _looks_dense(name, sample))]
    sparse = [name for name in features if name not in dense]
    if not sparse:
        raise DataError(f"{source.path} has no id columns, so there is nothing to embed. Name them with --sparse.")
    means, deviations = [], []
    for name in dense:
        seen = values.compress(np.concatenate([values.numbers(chunk, name) for chunk in sample]))
        seen = seen[~np.isnan(seen)]
        means.append(float(seen.mean()) if len(seen) else 0.0)
        deviations.append(float(seen.std()) if len(seen) and np.ptp(seen) > 0 else 1.0)
    bytes_per_row = sum(chunk.file_bytes for chunk in sample) / sum(len(chunk.columns) for chunk in sample)
    return Schema(label, dense, sparse, means, deviations), bytes_per_row

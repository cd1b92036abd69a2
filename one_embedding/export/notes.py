"""What the formats that hold only keys and weights share."""

from pathlib import Path
from typing import Any

import numpy as np

from ..store.errors import KeyTypeError
from ..store.manifest import Description

KEY, EMBEDDING = "key", "embedding"
NOTE = "one_embedding"  # the name of our entry in a file's own metadata
VERSION = 1


def note_of(description: Description, rows: int) -> dict[str, Any]:
    """Say where an export came from."""
    names = ("dim", "table_id", "snapshot_id", "step", "key_type", "key_space")
    return {"export_version": VERSION, "rows": rows, **{name: getattr(description, name) for name in names}}


def as_keys(source: object, keys: np.ndarray) -> np.ndarray:
    """Unsigned keys keep their bits."""
    if keys.dtype.kind not in "iu":
        kind = "text or other" if keys.dtype == object else keys.dtype
        raise KeyTypeError(f"{source}: keys must be integers, but got {kind} values. hash_keys makes keys from text.")
    return np.array(keys, np.int64)


def as_weights(source: Path, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "iuf" and values.dtype.name != "bfloat16":
        raise KeyTypeError(f"{source}: an embedding must hold numbers, but got {values.dtype}.")
    with np.errstate(over="ignore"):
        weights = values.astype(np.float32, copy=False)
    if weights is not values and (np.isinf(weights) & np.isfinite(values)).any():
        raise ValueError(f"{source} holds a number that is too large for float32.")
    return weights

"""Keys and weights as other programs see them: their names, their types and their origin."""

from pathlib import Path
from typing import Any

import numpy as np

from ..store.errors import KeyTypeError
from ..store.snapshots.manifest import Description
from ..store.snapshots.snapshot import RowSource

KEY, EMBEDDING = "key", "embedding"
ORIGIN = "one_embedding"  # the entry of a file's own metadata that holds `origin_of` its snapshot
_EXPORT_VERSION = 1


def origin_of(saved: Description, rows: int, dim: int) -> dict[str, Any]:
    """Say which snapshot an export came from, and how its keys were made."""
    copied = {name: getattr(saved, name) for name in ("table_id", "snapshot_id", "step", "key_type", "key_space")}
    return {"export_version": _EXPORT_VERSION, "rows": rows, "dim": dim, **copied}


def weights_width(source: RowSource, dim: int | None) -> int:
    """Return how many of a row's values are weights. The user's `dim` must agree with what the snapshot records."""
    saved = source.description
    if dim is None:
        return saved.dim
    is_possible = dim == saved.dim if saved.dim_is_known else 0 < dim <= saved.dim
    if not is_possible:
        raise ValueError(f"--dim is {dim}, but {source.label} has rows of width {saved.dim}.")
    return dim


def as_keys(source: object, keys: np.ndarray) -> np.ndarray:
    """Convert integers to int64. Unsigned keys keep their bits."""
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

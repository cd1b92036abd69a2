"""Turning samples into tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._tensor import Tensor
from ...ops.creation import from_numpy
from ...ops.joining import stack


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples into tensors, keeping any nesting of dicts, tuples and lists. Strings stay a list."""
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(batch)
    if isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, np.ndarray | np.generic | int | float):
        return from_numpy(np.stack(batch) if isinstance(first, np.ndarray) else np.array(batch))
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if not isinstance(first, Sequence):
        raise TypeError(f"default_collate: cannot stack a {type(first).__name__}. Give the loader a collate_fn.")
    if len(set(map(len, batch))) > 1:
        raise RuntimeError(f"default_collate: the samples have the lengths {sorted(set(map(len, batch)))}.")
    return getattr(first, "_make", list)(default_collate(column) for column in zip(*batch, strict=True))


def default_convert(sample: Any) -> Any:
    """Turn the arrays in one sample into tensors."""
    if isinstance(sample, np.ndarray | np.generic) and sample.dtype.kind in "biufc":
        return from_numpy(np.asarray(sample))
    if isinstance(sample, Mapping):
        return {key: default_convert(value) for key, value in sample.items()}
    return getattr(sample, "_make", list)(map(default_convert, sample)) if isinstance(sample, list | tuple) else sample

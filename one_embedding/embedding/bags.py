"""The arguments of a pooled lookup."""

from typing import NamedTuple

import numpy as np

from .._tensor import Tensor
from ..core import dtypes
from ..core.base import wrap
from ..kernels.arrays import Array, defer_fault, namespace
from ..ops.common import same_device
from ..store.errors import KeyTypeError, OptionError


def _bad_offsets(kind: int, size: int) -> OptionError:
    return OptionError(
        f"offsets must begin at 0, never fall, and end at the number of ids, {size}. "
        "It has one more entry than there are bags."
    )


class Bags(NamedTuple):
    offsets: Array
    size: int
    weights: Tensor | None
    sound: Array | None  # a GPU's verdict on the offsets, which the host has not waited for

    @classmethod
    def checked(cls, ids: Tensor, offsets: Tensor, mode: str, weights: Tensor | None) -> "Bags":
        if mode not in ("sum", "mean"):
            raise OptionError(f"mode must be 'sum' or 'mean', but got {mode!r}.")
        if not isinstance(offsets, Tensor) or offsets._array.dtype.kind != "i":
            raise KeyTypeError("offsets must be an integer tensor.")
        if ids.ndim != 1 or offsets.ndim != 1 or not len(offsets):
            raise OptionError(
                f"ids and offsets must be vectors, but got {tuple(ids.shape)} and {tuple(offsets.shape)}."
            )
        if weights is not None and (
            not isinstance(weights, Tensor) or weights.dtype is not dtypes.float32 or weights.shape != ids.shape
        ):
            raise KeyTypeError(f"weights must be a float32 tensor with one value for each of the {len(ids)} ids.")
        same_device(ids, offsets, ids if weights is None else weights)
        xp, bounds = namespace(ids._array), offsets._array.astype(np.int64)
        sound = (bounds[0] == 0) & (bounds[-1] == len(ids)) & (bounds[1:] >= bounds[:-1]).all()
        if xp is not np:
            defer_fault(cls, xp.where(sound, xp.zeros(2, np.int64), xp.full(2, len(ids) or -1, np.int64)), _bad_offsets)
            bounds *= sound
        elif not sound:
            raise _bad_offsets(1, len(ids))
        bags = cls(bounds, len(ids), weights, None if xp is np else sound)
        if mode == "mean" and len(offsets) > 1:
            lengths = xp.maximum(bounds[1:] - bounds[:-1], 1).astype(np.float32)
            return bags._replace(weights=bags.scales() / wrap(bags.for_each_id(lengths)))
        return bags

    def scales(self) -> Tensor:
        return wrap(namespace(self.offsets).ones(self.size, np.float32)) if self.weights is None else self.weights

    def for_each_id(self, of_bags: Array) -> Array:
        xp = namespace(of_bags)
        if xp is np:
            return of_bags.repeat(np.diff(self.offsets))
        return of_bags[xp.searchsorted(self.offsets[1:-1], xp.arange(self.size), side="right")]

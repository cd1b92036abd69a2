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


class BagOffsets(NamedTuple):
    offsets: Array
    ids: Array
    padding_idx: int | None
    weights: Tensor | None
    valid: Array | None  # a GPU's verdict on the offsets, which the host has not waited for

    @classmethod
    def checked(
        cls, ids: Tensor, offsets: Tensor, mode: str, weights: Tensor | None, padding_idx: int | None
    ) -> "BagOffsets":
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
        valid = (bounds[0] == 0) & (bounds[-1] == len(ids)) & (bounds[1:] >= bounds[:-1]).all()
        if xp is not np:
            defer_fault(cls, xp.where(valid, xp.zeros(2, np.int64), xp.full(2, len(ids) or -1, np.int64)), _bad_offsets)
            bounds *= valid
        elif not valid:
            raise _bad_offsets(1, len(ids))
        bags = cls(bounds, ids._array, padding_idx, weights, None if xp is np else valid)
        if mode == "mean" and len(offsets) > 1:
            lengths = xp.maximum(bags._lengths(), 1).astype(np.float32)
            return bags._replace(weights=bags.scales() / wrap(bags.for_each_id(lengths)))
        return bags

    def _is_not_padding(self) -> Array:
        return self.ids.astype(np.int64, copy=False) != self.padding_idx

    def _lengths(self) -> Array:
        """Count each bag's ids, apart from padding."""
        xp, bounds = namespace(self.offsets), self.offsets
        if self.padding_idx is not None:
            bounds = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(self._is_not_padding(), dtype=np.int64)])[bounds]
        return bounds[1:] - bounds[:-1]

    def tables_of_ids(self, bag_table_ids: Tensor) -> Tensor:
        """Give each id the table of its bag."""
        if not isinstance(bag_table_ids, Tensor) or bag_table_ids._array.dtype.kind not in "iu":
            found = bag_table_ids.dtype if isinstance(bag_table_ids, Tensor) else type(bag_table_ids).__name__
            raise KeyTypeError(f"Table ids must be an integer tensor, but got {found}.")
        if bag_table_ids.shape != (len(self.offsets) - 1,):
            raise OptionError(
                f"bag_table_ids has shape {tuple(bag_table_ids.shape)}, but needs one entry for each of the "
                f"{len(self.offsets) - 1} bags."
            )
        same_device(wrap(self.offsets), bag_table_ids)
        return wrap(self.for_each_id(bag_table_ids._array))

    def readings_differ(self, table_ids: Array) -> Array:
        """With as many ids as bags, say whether some id's table depends on which of the two `table_ids` is for."""
        differs = self.for_each_id(table_ids) != table_ids
        if self.padding_idx is not None:
            differs &= self._is_not_padding()
        return differs.any()

    def scales(self) -> Tensor:
        return wrap(namespace(self.offsets).ones(len(self.ids), np.float32)) if self.weights is None else self.weights

    def for_each_id(self, of_bags: Array) -> Array:
        xp = namespace(of_bags)
        if xp is np:
            return of_bags.repeat(np.diff(self.offsets))
        return of_bags[xp.searchsorted(self.offsets[1:-1], xp.arange(len(self.ids)), side="right")]

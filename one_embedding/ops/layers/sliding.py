"""Windows that slide over the last dimensions: what convolutions and pooling are made of."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...core.base import map_tensors
from ...kernels.arrays import Array, namespace
from ..boundary import ShapeError, op
from ..common import Ints, check_ndim, linear_map, one_of, per_dimension
from ..strides import strided

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["fold", "unfold"]  # fmt: skip


class Geometry(NamedTuple):
    """Each field has one entry for each spatial dimension."""

    sizes: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    outputs: tuple[int, ...]

    @classmethod
    def of(
        cls,
        sizes: Sequence[int],
        kernel: Ints,
        stride: Ints,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
    ) -> Geometry:
        named = ("kernel_size", kernel, 1), ("stride", stride, 1), ("padding", padding, 0), ("dilation", dilation, 1)
        kernel, stride, padding, dilation = (
            per_dimension(name, value, len(sizes), least) for name, value, least in named
        )
        outputs = []
        for size, taps, step, margin, gap in zip(sizes, kernel, stride, padding, dilation, strict=True):
            count = (size + 2 * margin - gap * (taps - 1) - 1 + (step - 1) * ceil_mode) // step + 1
            outputs.append(count - (ceil_mode and (count - 1) * step >= size + margin))  # none starts in the padding
        if min(outputs) < 1:
            raise ShapeError(
                f"a kernel of {kernel}, dilated by {dilation}, does not fit {tuple(sizes)} padded by {padding}."
            )
        return cls(tuple(sizes), kernel, stride, padding, dilation, tuple(outputs))

    def positions(self, axis: int) -> np.ndarray:
        """Return `(kernel, outputs)` positions along a spatial dimension. Those in the padding are out of range."""
        starts = np.arange(self.outputs[axis]) * self.stride[axis] - self.padding[axis]
        return np.arange(self.kernel[axis])[:, None] * self.dilation[axis] + starts

    def _padded(self, leading: Sequence[int], like: Array, fill: float) -> tuple[Array, Array]:
        """Return filled memory that holds every window, and the view of it that the input takes."""
        fields = list(zip(*self, strict=True))
        shape = [
            max(margin + size, (count - 1) * step + gap * (taps - 1) + 1)
            for size, taps, step, margin, gap, count in fields
        ]
        padded = namespace(like).full((*leading, *shape), fill, like.dtype)
        return padded, padded[(..., *(slice(margin, margin + size) for size, _, _, margin, _, _ in fields))]

    def _windows_of(self, array: Array) -> Array:
        rank = len(self.sizes)
        steps = [
            factor * stride
            for factors in (self.dilation, self.stride)
            for factor, stride in zip(factors, array.strides[-rank:], strict=True)
        ]
        return strided(array, (*array.shape[:-rank], *self.kernel, *self.outputs), (*array.strides[:-rank], *steps))

    def unfold(self, array: Array, fill: float = 0) -> Array:
        """Copy `(..., *sizes)` into `(..., kernel elements, windows)`."""
        leading = array.shape[: -len(self.sizes)]
        if any(self.padding) or any(self.positions(axis).max() >= size for axis, size in enumerate(self.sizes)):
            array, inside, source = *self._padded(leading, array, fill), array
            inside[...] = source
        return (
            self._windows_of(array).copy(order="C").reshape(*leading, math.prod(self.kernel), math.prod(self.outputs))
        )

    def fold(self, columns: Array) -> Array:
        """Add each element of `unfold`'s result back where it came from."""
        padded, inside = self._padded(columns.shape[:-2], columns, 0)
        target = self._windows_of(padded)
        source, whole = columns.reshape(target.shape), (slice(None),) * len(self.sizes)
        # No slice overlaps itself, whether the loop is over the taps or over the outputs, so take the shorter loop.
        by_tap = columns.shape[-2] <= columns.shape[-1]
        for place in np.ndindex(self.kernel if by_tap else self.outputs):
            index = (..., *place, *whole) if by_tap else (..., *place)
            part = target[index]
            part += source[index]
        return namespace(padded).ascontiguousarray(inside)


def windows(x: Tensor, geometry: Geometry) -> Tensor:
    return linear_map("unfold", x, geometry.unfold, geometry.fold)


def overlap_add(columns: Tensor, geometry: Geometry) -> Tensor:
    return linear_map("fold", columns, geometry.fold, geometry.unfold)


def in_layout(function: Callable[[Tensor], Any], input: Tensor, rank: int, layout: str = "channels_first") -> Any:
    """Call a function of `(batch, channels, *sizes)` on an input that may lack the batch, or have its channels last."""
    check_ndim(input, rank + 1, rank + 2)
    last, x = one_of("the layout", layout, "channels_first", "channels_last") == "channels_last", input
    x = x if x.ndim == rank + 2 else x[None]

    def restored(result: Tensor) -> Tensor:
        result = result.movedim(1, -1).contiguous() if last else result
        return result if input.ndim == rank + 2 else result.squeeze(0)

    return map_tensors(restored, function(x.movedim(-1, 1) if last else x))


@op
def unfold(input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> Tensor:
    """Copy the windows of `(batch, channels, height, width)` into `(batch, channels * kernel elements, windows)`."""
    check_ndim(input, 3, 4)
    return windows(input, Geometry.of(input.shape[-2:], kernel_size, stride, padding, dilation)).flatten(-3, -2)


@op
def fold(
    input: Tensor, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """Add `unfold`'s windows back into images of `output_size`."""
    check_ndim(input, 2, 3)
    geometry = Geometry.of(per_dimension("output_size", output_size, 2, 1), kernel_size, stride, padding, dilation)
    taps, count = math.prod(geometry.kernel), math.prod(geometry.outputs)
    if input.shape[-2] % taps or input.shape[-1] != count:
        raise ValueError(f"expected (..., a multiple of {taps}, {count}), but got the shape {tuple(input.shape)}.")
    return overlap_add(input.unflatten(-2, (-1, taps)), geometry)

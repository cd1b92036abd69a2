"""Padding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...core.recording import record
from ..boundary import ShapeError, op
from ..common import listed, one_of, xp_of
from ..gathering import take

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["pad"]  # fmt: skip


def _sides(input: Tensor, pad: Sequence[int]) -> dict[int, tuple[int, int]]:
    """Read pairs, which start from the last dimension, by axis."""
    sizes = listed(pad)
    if len(sizes) % 2 or len(sizes) > 2 * input.ndim:
        raise ShapeError(f"{sizes} is not a pair of sizes for each of the last dimensions of {tuple(input.shape)}.")
    sides = {input.ndim - 1 - pair: (sizes[2 * pair], sizes[2 * pair + 1]) for pair in range(len(sizes) // 2)}
    if any(input.shape[axis] + min(left, 0) + min(right, 0) < 0 for axis, (left, right) in sides.items()):
        raise ShapeError(f"the padding {sizes} cuts more than the shape {tuple(input.shape)} has.")
    return sides


def pad_constant(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    sides = _sides(input, pad)
    pairs = [(size, *sides.get(axis, (0, 0))) for axis, size in enumerate(input.shape)]
    array = input.new_full([left + size + right for size, left, right in pairs], value)._array
    target = tuple(slice(max(left, 0), left + size + min(right, 0)) for size, left, right in pairs)
    source = tuple(slice(max(-left, 0), size + min(right, 0)) for size, left, right in pairs)
    array[target] = input._array[source]
    return record("pad", array, (input, lambda g: pad_constant(g, [-size for size in listed(pad)])))


@op
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = 0.0) -> Tensor:
    """Add `(left, right)` to the last dimension, then to the one before it, and so on. A negative size cuts.

    `mode` is "constant", "reflect", "replicate" or "circular".
    """
    if one_of("mode", mode, "constant", "reflect", "replicate", "circular") == "constant":
        return pad_constant(input, pad, value or 0)
    if value:
        raise ValueError(f"the mode {mode!r} takes no value, but got {value}.")
    result = input
    for axis, (left, right) in _sides(input, pad).items():
        size, xp = input.shape[axis], xp_of(input)
        kept = size + min(left, 0) + min(right, 0)
        if max(left, right) > {"reflect": size - 1, "circular": kept}.get(mode, math.inf if size else 0):
            raise ValueError(f"a {mode} padding of {(left, right)} does not fit a dimension of size {size}.")
        positions = xp.arange(-left, size + right)
        if mode == "reflect":
            positions = size - 1 - abs(size - 1 - abs(positions))
        elif mode == "circular":  # around what is left after any cut
            positions = (positions + min(left, 0)) % kept - min(left, 0)
        result = take(result, axis, positions.clip(0, size - 1))
    return result

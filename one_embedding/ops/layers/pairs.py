"""Causal attention's parts, for sequences that lie end to end with no padding.

A position pairs with itself, and then with each one before it in its sequence. `offsets` says where each position's
pairs begin, and never changes. Values are `(positions, heads, dim)`, and scores and weights `(pairs, heads)`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...core.recording import Operand, record
from ...kernels import kernels_for
from ...kernels.arrays import Array
from ..common import packed

if TYPE_CHECKING:
    from ..._tensor import Tensor


def pair_dots(later: Tensor, earlier: Tensor, offsets: Array, pairs: int) -> Tensor:
    """Return each pair's dot product."""
    kernels, a, b = kernels_for(later._array), Operand(later), Operand(earlier)
    out = kernels.empty((pairs, later.shape[1]), a.array.dtype)
    kernels.pair_dots(packed(later), packed(earlier), offsets, out)
    return record(
        "pair_dots",
        out,
        (a, lambda g: pair_sums(g, b.saved, offsets)),
        (b, lambda g: pair_sums(g, a.saved, offsets, of_later=True)),
    )


def pair_sums(weights: Tensor, values: Tensor, offsets: Array, of_later: bool = False) -> Tensor:
    """Return each position's weighted sum of the values up to it, or with `of_later`, from it on."""
    kernels, w, x = kernels_for(values._array), Operand(weights), Operand(values)
    out = kernels.empty(x.array.shape, x.array.dtype)
    kernels.pair_sums(packed(weights), packed(values), offsets, of_later, out)

    def to_weights(g: Tensor) -> Tensor:
        later, earlier = (x.saved, g) if of_later else (g, x.saved)
        return pair_dots(later, earlier, offsets, len(w.array))

    return record("pair_sums", out, (w, to_weights), (x, lambda g: pair_sums(w.saved, g, offsets, not of_later)))


def pair_softmax(scores: Tensor, offsets: Array) -> Tensor:
    """Return weights that add up to 1 over each position's pairs."""
    kernels, x = kernels_for(scores._array), Operand(scores)
    out = kernels.empty(x.array.shape, x.array.dtype)
    kernels.pair_softmax(packed(scores), offsets, out)

    def to_scores(g: Tensor) -> Tensor:
        weights, ones = pair_softmax(x.saved, offsets), g.new_ones(len(offsets) - 1, g.shape[1], 1)
        totals = pair_sums(g * weights, ones, offsets)
        return weights * (g - pair_dots(totals, ones, offsets, len(g)))

    return record("pair_softmax", out, (x, to_scores))

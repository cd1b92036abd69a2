"""Launchers for the fused layers."""

from ..arrays import Array
from ..masks import Mask
from .launch import BLOCK, Variant, kernel
from .memory import empty
from .products import multiply, rounded
from .tickets import TICKETS, tickets

__all__ = [
    "dot_interaction",
    "dot_interaction_backward",
    "dropout",
    "linear",
    "linear_backward",
    "log_loss",
    "mean_log_loss",
    "mean_log_loss_backward",
    "pair_dots",
    "pair_softmax",
    "pair_sums",
    "pool_bags",
    "spread_bags",
]

_STRIP = 32  # columns whose bias gradient one block sums: a cache line of float32
_ROWS_PER_THREAD = 4  # at least, before rows are shared among more blocks
_PAIR_TEAM = 8  # as in pairs.cu
_SUMMING_BLOCKS = 2 * TICKETS  # about what a GPU runs at once. Two slabs or more then leave a ticket for each strip


def _mask_arguments(mask: Mask) -> tuple[Array | int | None, ...]:
    return (mask.key, None, mask.threshold) if isinstance(mask.key, int) else (0, mask.key, mask.threshold)


def dropout(x: Array, mask: Mask, out: Array) -> None:
    variant = Variant.of(x.reshape(-1), out.reshape(-1))
    kernel("dropout.cu", "dropout", variant)(x.size // variant.wide, x, x.size, *_mask_arguments(mask), out)


def linear(
    x: Array, weight: Array, bias: Array, relu: bool, mask: Mask, out: Array, operands: str | None = None
) -> None:
    multiply(rounded(x, operands), rounded(weight, operands).T, out)
    variant = Variant.of(out, bias)
    shift = variant.team(len(bias))
    kernel("linear.cu", "add_bias", variant)(
        len(out) << shift, out, *out.shape, bias, relu, *_mask_arguments(mask), shift
    )


def _through_bias(gradient: Array, output: Array, mask: Mask, masked: Array | None) -> Array:
    (rows, width), variant = gradient.shape, Variant.of(gradient, output)
    shift = variant.team(min(width, _STRIP))
    strips = -(-width // (variant.wide << shift))
    slabs = max(min(rows // (_ROWS_PER_THREAD * (BLOCK >> shift)), _SUMMING_BLOCKS // strips), 1)
    slab_sums, bias_gradient = empty((slabs, width), gradient.dtype), empty((width,), gradient.dtype)
    sums = slab_sums, tickets(), bias_gradient
    kernel("linear.cu", "through_bias", variant)(
        strips * slabs * BLOCK, gradient, output, rows, width, mask.threshold, shift, slabs, masked, *sums
    )
    return bias_gradient


def linear_backward(
    gradient: Array, x: Array, weight: Array, output: Array, relu: bool, mask: Mask, x_gradient: Array | None,
    operands: str | None = None,
) -> tuple[Array, Array]:  # fmt: skip
    masked = empty(gradient.shape, gradient.dtype) if relu else None
    bias_gradient = _through_bias(gradient, output, mask, masked)
    gradient = rounded(gradient if masked is None else masked, operands)
    if x_gradient is not None:
        multiply(gradient, rounded(weight, operands), x_gradient)
    return multiply(gradient.T, rounded(x, operands), empty(weight.shape, weight.dtype)), bias_gradient


def log_loss(logits: Array, targets: Array, losses: Array, slopes: Array) -> None:
    variant = Variant.of(logits, packed=False)
    kernel("linear.cu", "log_loss", variant)(len(logits), logits, targets, len(logits), losses, slopes)


def mean_log_loss(logits: Array, targets: Array, slopes: Array) -> Array:
    blocks = min(-(-len(logits) // BLOCK), _SUMMING_BLOCKS)
    block_sums, mean = empty((blocks,), logits.dtype), empty((), logits.dtype)
    launch = kernel("linear.cu", "mean_log_loss", Variant.of(logits, packed=False))
    launch(blocks * BLOCK, logits, targets, len(logits), slopes, block_sums, tickets(), mean)
    return mean


def mean_log_loss_backward(gradient: Array, slopes: Array) -> Array:
    out = empty(slopes.shape, slopes.dtype)
    launch = kernel("linear.cu", "mean_log_loss_backward", Variant.of(slopes, packed=False))
    launch(len(slopes), gradient, slopes, len(slopes), out)
    return out


def _interaction(name: str, head: Array, tail: Array, *rest: Array | int) -> None:
    batch, split, dim = head.shape
    launch = kernel("interaction.cu", name, Variant.of(tail, packed=False))
    launch(batch * BLOCK, head, tail, batch, split, split + tail.shape[1], dim, *rest)


def dot_interaction(head: Array, tail: Array, diagonal: bool, prefix: Array, out: Array) -> None:
    _interaction("dot_interaction", head, tail, diagonal, prefix.shape[1], out.shape[1], prefix, out)


def dot_interaction_backward(
    head: Array, tail: Array, diagonal: bool, offset: int, gradient: Array
) -> tuple[Array, Array]:
    outs = empty(head.shape, head.dtype), empty(tail.shape, tail.dtype)
    _interaction("dot_interaction_backward", head, tail, diagonal, offset, gradient.shape[1], gradient, *outs)
    return outs


def _on_bags(name: str, source: Array, offsets: Array, scales: Array, out: Array) -> None:
    variant, bags, dim = Variant.of(source, out), len(offsets) - 1, out.shape[1]
    kernel("bags.cu", name, variant)(
        bags << variant.team(dim), source, offsets, bags, scales, out, dim, variant.team(dim)
    )


def pool_bags(rows: Array, offsets: Array, scales: Array, out: Array) -> None:
    _on_bags("pool_bags", rows, offsets, scales, out)


def spread_bags(gradient: Array, offsets: Array, scales: Array, out: Array) -> None:
    _on_bags("spread_bags", gradient, offsets, scales, out)


def pair_dots(later: Array, earlier: Array, offsets: Array, out: Array) -> None:
    launch = kernel("pairs.cu", "pair_dots", Variant.of(out, packed=False))
    launch(len(later) * later.shape[1] * _PAIR_TEAM, later, earlier, offsets, *later.shape, out)


def pair_sums(weights: Array, x: Array, offsets: Array, of_later: bool, out: Array) -> None:
    kernel("pairs.cu", "pair_sums", Variant.of(out, packed=False))(x.size, weights, x, offsets, *x.shape, of_later, out)


def pair_softmax(scores: Array, offsets: Array, out: Array) -> None:
    launch, positions = kernel("pairs.cu", "pair_softmax", Variant.of(out, packed=False)), len(offsets) - 1
    launch(positions * out.shape[1], scores, offsets, positions, out.shape[1], out)

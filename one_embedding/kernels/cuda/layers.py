"""Launchers for the fused layers."""

from ..arrays import Array, cupy
from ..capture import on_every_replay
from .launch import BLOCK, Variant, kernel
from .memory import empty

__all__ = [
    "dot_interaction",
    "dot_interaction_backward",
    "linear",
    "linear_backward",
    "log_loss",
    "pool_bags",
    "spread_bags",
]

_SLAB_ROWS = 16


def _multiply(a: Array, b: Array, out: Array) -> Array:
    on_every_replay(lambda: cupy().dot(a, b, out=out))
    return out


def linear(x: Array, weight: Array, bias: Array, relu: bool, out: Array) -> None:
    _multiply(x, weight.T, out)
    variant = Variant.of(out, bias)
    shift = variant.team(len(bias))
    kernel("linear.cu", "add_bias", variant)(len(out) << shift, out, *out.shape, bias, relu, shift)


def linear_backward(
    gradient: Array, x: Array, weight: Array, output: Array, relu: bool, x_gradient: Array | None
) -> tuple[Array, Array]:
    masked = empty(gradient.shape, gradient.dtype) if relu else None
    slab_sums = empty((-(-len(gradient) // _SLAB_ROWS), len(weight)), gradient.dtype)
    variant = Variant.of(gradient, output)
    kernel("linear.cu", "through_bias", variant)(
        slab_sums.size // variant.wide, gradient, output, *gradient.shape, _SLAB_ROWS, masked, slab_sums
    )
    gradient = gradient if masked is None else masked
    if x_gradient is not None:
        _multiply(gradient, weight, x_gradient)
    return _multiply(gradient.T, x, empty(weight.shape, weight.dtype)), slab_sums.sum(0)


def log_loss(logits: Array, targets: Array, losses: Array, slopes: Array) -> None:
    variant = Variant.of(logits, packed=False)
    kernel("linear.cu", "log_loss", variant)(len(logits), logits, targets, len(logits), losses, slopes)


def _interaction(name: str, features: Array, diagonal: bool, offset: int, *arrays: Array) -> None:
    launch = kernel("interaction.cu", name, Variant.of(features, packed=False))
    launch(len(features) * BLOCK, features, *features.shape, diagonal, offset, arrays[0].shape[1], *arrays)


def dot_interaction(head: Array, tail: Array, diagonal: bool, offset: int, out: Array) -> None:
    _interaction("dot_interaction", cupy().concatenate([head, tail], 1), diagonal, offset, out)


def dot_interaction_backward(
    head: Array, tail: Array, diagonal: bool, offset: int, gradient: Array
) -> tuple[Array, Array]:
    features = cupy().concatenate([head, tail], 1)
    out = empty(features.shape, features.dtype)
    _interaction("dot_interaction_backward", features, diagonal, offset, gradient, out)
    return out[:, : head.shape[1]], out[:, head.shape[1] :]


def _on_bags(name: str, source: Array, offsets: Array, scales: Array, out: Array) -> None:
    variant, bags, dim = Variant.of(source, out), len(offsets) - 1, out.shape[1]
    kernel("bags.cu", name, variant)(
        bags << variant.team(dim), source, offsets, bags, scales, out, dim, variant.team(dim)
    )


def pool_bags(rows: Array, offsets: Array, scales: Array, out: Array) -> None:
    _on_bags("pool_bags", rows, offsets, scales, out)


def spread_bags(gradient: Array, offsets: Array, scales: Array, out: Array) -> None:
    _on_bags("spread_bags", gradient, offsets, scales, out)

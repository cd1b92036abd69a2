"""The launcher for the optimizers' rules on dense parameters."""

from ..arrays import Array
from .launch import Variant, kernel
from .memory import constant

__all__ = ["update_dense"]


def update_dense(rule: int, settings: Array, step: Array, gradient: Array, weights: Array, state: Array) -> None:
    variant = Variant.of(gradient, weights, state, rule=rule)
    kernel("dense.cu", "update_dense", variant)(
        len(weights) // variant.wide // 4, constant(settings), constant(step), gradient, weights, state, len(weights)
    )

"""The operators that OneFlow programs call under this name."""

import importlib
import inspect
from collections.abc import Sequence
from typing import Any

from .._tensor import Tensor
from ..ops.boundary import ShapeError
from ..ops.layers import classification
from ..ops.layers.interaction import fused_cross_feature_interaction, fused_dot_feature_interaction
from ..ops.layers.linear import fused_linear
from ..ops.layers.loss import binary_cross_entropy as binary_cross_entropy_loss

__all__ = [
    "bias_add", "binary_cross_entropy_loss", "fused_cross_feature_interaction", "fused_dot_feature_interaction",
    "fused_mlp", "sparse_softmax_cross_entropy",
]  # fmt: skip


def sparse_softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """`nn.functional`'s, with the logits first. Their dtypes tell the two apart, so either order works."""
    if not logits.is_floating_point():
        logits, labels = labels, logits
    return classification.sparse_softmax_cross_entropy(labels, logits)


def bias_add(x: Tensor, bias: Tensor, axis: int = 1) -> Tensor:
    """Add a vector along one dimension."""
    if bias.shape != (x.size(axis),):
        raise ShapeError(f"bias_add: {tuple(bias.shape)} does not fit dimension {axis} of {tuple(x.shape)}.")
    return x + bias.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def fused_mlp(x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], skip_final_activation: bool) -> Tensor:
    """`nn.FusedMLP` as a function, with no dropout."""
    if not weights or len(weights) != len(biases):
        raise ShapeError(f"fused_mlp: got {len(weights)} weights and {len(biases)} biases.")
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True), 1):
        x = fused_linear(x, weight, bias, relu=layer < len(weights) or not skip_final_activation)
    return x


def __getattr__(name: str) -> Any:
    """OneFlow's public functions are those of `_C`, so its programs call them under either name."""
    for owner in ("..nn.functional", ".."):
        module = importlib.import_module(owner, __package__)
        if name in module.__all__ and inspect.isfunction(function := getattr(module, name)):
            return function
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""The operators that OneFlow programs call under this name."""

import importlib
import inspect
from typing import Any

from ..ops.layers.interaction import fused_cross_feature_interaction, fused_dot_feature_interaction
from ..ops.layers.loss import binary_cross_entropy as binary_cross_entropy_loss

__all__ = ["binary_cross_entropy_loss", "fused_cross_feature_interaction", "fused_dot_feature_interaction"]


def __getattr__(name: str) -> Any:
    """OneFlow's public functions are those of `_C`, so its programs call them under either name."""
    for owner in ("..nn.functional", ".."):
        module = importlib.import_module(owner, __package__)
        if name in module.__all__ and inspect.isfunction(function := getattr(module, name)):
            return function
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

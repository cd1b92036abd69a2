"""The fused operators that OneFlow programs call under this name."""

from .ops.interaction import fused_dot_feature_interaction

__all__ = ["fused_dot_feature_interaction"]

"""The fused operators that OneFlow programs call under this name."""

from .ops.interaction import fused_cross_feature_interaction, fused_dot_feature_interaction

__all__ = ["fused_cross_feature_interaction", "fused_dot_feature_interaction"]

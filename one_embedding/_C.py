"""The operators that OneFlow programs call under this name."""

from .ops.layers.interaction import fused_cross_feature_interaction, fused_dot_feature_interaction
from .ops.layers.loss import binary_cross_entropy as binary_cross_entropy_loss

__all__ = ["binary_cross_entropy_loss", "fused_cross_feature_interaction", "fused_dot_feature_interaction"]

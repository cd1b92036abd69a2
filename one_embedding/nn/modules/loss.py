"""Losses."""

from ..._tensor import Tensor
from ...ops.loss import binary_cross_entropy_with_logits, check_reduction
from ..module import Module


class BCEWithLogitsLoss(Module):
    """The log loss of logits against targets from 0 to 1. `pos_weight` scales the positives' term."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean", pos_weight: Tensor | None = None) -> None:
        super().__init__()
        self.reduction = check_reduction(reduction)
        self.register_buffer("weight", weight)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(input, target, self.weight, self.reduction, self.pos_weight)

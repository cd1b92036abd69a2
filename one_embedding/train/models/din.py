"""Deep interest network (Zhou et al., 2018)."""

import dataclasses

from ... import nn
from ..._tensor import Tensor
from ...ops.joining import cat
from .features import MAX_HISTORY, Axis, Features, Footprint, InputNames, Shape, input_axis
from .mlp import mlp, weight_count


class DIN(nn.Module):
    """Each history is summed with weights that depend on the candidate item. They need not add up to 1."""

    uses_histories = True
    hidden = (256, 128)

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        if not shape.histories:
            raise ValueError("--model din needs a history. Name one with --history HISTORY_COLUMN:ITEM_COLUMN.")
        unnormalised = dataclasses.replace(shape, batch_norm=False)  # padding would count in the statistics
        self.attention = nn.ModuleList(mlp(4 * shape.dim, [32], 1, unnormalised) for _ in range(shape.histories))
        self.deep = mlp(shape.flat + shape.histories * shape.dim, shape.hidden or self.hidden, 1, shape)

    @classmethod
    def footprint(cls, shape: Shape) -> Footprint:
        weights = weight_count(shape.flat, shape.hidden or cls.hidden)
        return Footprint(weights, max(shape.flat, 4 * shape.dim * MAX_HISTORY))

    def axes(self, names: InputNames) -> list[Axis]:
        return [input_axis(self.deep, [*names.flat, *names.histories])]

    def forward(self, x: Features) -> Tensor:
        interests = []
        for attention, (past, mask, item) in zip(self.attention, x.histories, strict=True):
            item = item.unsqueeze(1).expand_as(past)
            scores = attention(cat([past, item, past - item, past * item], 2))
            interests.append((past * scores * mask.unsqueeze(2)).sum(1))
        return self.deep(cat([x.flat(), *interests], 1))

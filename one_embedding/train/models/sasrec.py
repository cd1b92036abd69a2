"""SASRec (Kang and McAuley, 2018), on sequences that have no padding.

Each layer's input is normalised. Attention has a bias for each distance in place of an embedding of each position, so
that an item's vector means the same wherever a history was cut.
"""

import math

from ... import nn
from ..._tensor import Tensor
from ...ops.creation import zeros
from ...ops.gathering import take
from ...ops.layers.pairs import pair_dots, pair_softmax, pair_sums
from .sequences import Layout, SequenceShape

_WIDENING = 2
_DISTANCE_SCALE = 10  # these few weights have far to go, and Adam moves every weight at one pace


class _Block(nn.Module):
    def __init__(self, shape: SequenceShape) -> None:
        super().__init__()
        dim, self._heads = shape.dim, shape.heads or 1
        self.attention_norm, self.mlp_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.query, self.key, self.value, self.output = (nn.Linear(dim, dim) for _ in range(4))
        self.by_distance = nn.Parameter(zeros(shape.length, self._heads))
        self.mlp = nn.FusedMLP(dim, [_WIDENING * dim], dim, [shape.dropout], skip_final_activation=True)
        self.dropout = nn.Dropout(shape.dropout)

    def _attend(self, x: Tensor, layout: Layout) -> Tensor:
        queries, keys, values = (one(x).reshape(len(x), self._heads, -1) for one in (self.query, self.key, self.value))
        scores = pair_dots(queries, keys, layout.pair_offsets, len(layout.distances)) / math.sqrt(keys.shape[2])
        scores = scores + take(self.by_distance, 0, layout.distances) * _DISTANCE_SCALE
        weights = self.dropout(pair_softmax(scores, layout.pair_offsets))
        return self.output(pair_sums(weights, values, layout.pair_offsets).reshape(x.shape))

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = x + self.dropout(self._attend(self.attention_norm(x), layout))
        return x + self.dropout(self.mlp(self.mlp_norm(x)))


class SASRec(nn.Module):
    """Each position attends to those up to it, and gives the query for the item that follows."""

    def __init__(self, shape: SequenceShape) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_Block(shape) for _ in range(shape.blocks or 1))
        self.dropout, self.norm = nn.Dropout(shape.dropout), nn.LayerNorm(shape.dim)

    def forward(self, items: Tensor, users: Tensor | None, layout: Layout) -> Tensor:
        x = self.dropout((items if users is None else items + users) * math.sqrt(items.shape[1]))
        for block in self.blocks:
            x = block(x, layout)
        return self.norm(x)

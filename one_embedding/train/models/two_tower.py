"""The user's tower of a two-tower model (Covington et al., 2016; Yi et al., 2019)."""

from ... import nn
from ..._tensor import Tensor
from ...ops.creation import arange, tensor
from ...ops.gathering import take
from ...ops.joining import cat, stack
from ...ops.layers.pairs import pair_softmax, pair_sums
from .sequences import Layout, SequenceShape

_DECAYS = (0.0, 0.3, 3.0)  # at first, the pools are of all items, of the latest few, and of the last one


class TwoTower(nn.Module):
    """An MLP over the user's columns, and over means of the history whose weights by recency are learnt."""

    hidden = (128,)

    def __init__(self, shape: SequenceShape) -> None:
        super().__init__()
        inputs, hidden = (len(_DECAYS) + 1) * shape.dim, shape.hidden or self.hidden
        self.by_distance = nn.Parameter(-arange(shape.length).unsqueeze(1) * tensor(_DECAYS))
        self.mlp = nn.FusedMLP(inputs, hidden, shape.dim, [shape.dropout] * len(hidden), skip_final_activation=True)
        self.dropout, self._scale = nn.Dropout(shape.dropout), shape.dim**0.5

    def forward(self, items: Tensor, users: Tensor | None, layout: Layout) -> Tensor:
        weights = pair_softmax(take(self.by_distance, 0, layout.distances), layout.pair_offsets)
        pools = pair_sums(weights, stack([self.dropout(items)] * len(_DECAYS), 1), layout.pair_offsets)
        x = cat([pools.flatten(1), items.new_zeros(items.shape) if users is None else users], 1) * self._scale
        return pools.sum(1) * self._scale + self.mlp(x)

"""The MLPs that models are made of."""

import itertools
from collections.abc import Sequence

from ... import nn
from ..._tensor import Tensor
from ...ops.creation import ones, zeros
from .features import Shape

_MOMENTUM = 0.1


class _NormalisedLayer(nn.Module):
    """A linear layer, batch normalisation, a ReLU and dropout."""

    def __init__(self, inputs: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.linear, self.dropout = nn.Linear(inputs, outputs, bias=False), nn.Dropout(dropout)
        self.scale, self.shift = nn.Parameter(ones(outputs)), nn.Parameter(zeros(outputs))
        self.register_buffer("mean", zeros(outputs))
        self.register_buffer("variance", zeros(outputs))
        # The share of those two running means that batches have filled. With PyTorch's first variance of 1 instead,
        # small embeddings would score badly for hundreds of steps, and training might stop for that.
        self.register_buffer("filled", zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        x = self.linear(x)
        if self.training and len(x) > 1:  # one row has no variance
            self.filled.mul_(1 - _MOMENTUM).add_(_MOMENTUM)
            x = nn.functional.batch_norm(x, self.mean, self.variance, self.scale, self.shift, True, _MOMENTUM)
        else:
            filled = self.filled.clamp(min=_MOMENTUM)
            variance = self.variance / filled + (self.filled == 0)
            x = nn.functional.batch_norm(x, self.mean / filled, variance, self.scale, self.shift)
        return self.dropout(x.relu())


def mlp(inputs: int, hidden: Sequence[int], outputs: int, shape: Shape) -> nn.Module:
    """Return hidden layers, and then a linear one."""
    if not shape.batch_norm:
        return nn.FusedMLP(inputs, hidden, outputs, [shape.dropout] * len(hidden), skip_final_activation=True)
    return nn.Sequential(hidden_layers(inputs, hidden, shape), nn.Linear(hidden[-1], outputs))


def hidden_layers(inputs: int, sizes: Sequence[int], shape: Shape) -> nn.Module:
    if not shape.batch_norm:
        return nn.FusedMLP(inputs, sizes[:-1], sizes[-1], [shape.dropout] * (len(sizes) - 1), shape.dropout)
    pairs = itertools.pairwise([inputs, *sizes])
    return nn.Sequential(*(_NormalisedLayer(before, after, shape.dropout) for before, after in pairs))


def weight_count(inputs: int, sizes: Sequence[int]) -> int:
    return sum(before * after for before, after in itertools.pairwise([inputs, *sizes]))

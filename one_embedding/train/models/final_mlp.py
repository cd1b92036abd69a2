"""FinalMLP (Mao et al., 2023)."""

import math

from ... import nn
from ..._tensor import Tensor
from ...ops.creation import empty, zeros
from .features import Axis, Features, Footprint, InputNames, Shape, input_axis
from .mlp import hidden_layers, weight_count

_GATE_WIDTH, _MOST_HEADS = 64, 4


class _Stream(nn.Module):
    """An MLP behind a gate on its inputs. The gate's context is a learnt vector, one of the paper's choices."""

    def __init__(self, shape: Shape, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.context = nn.Parameter(zeros(1, shape.dim))
        self.gate = nn.FusedMLP(shape.dim, [_GATE_WIDTH], shape.flat, skip_final_activation=True)
        self.deep = hidden_layers(shape.flat, hidden, shape)
        self.out = nn.Linear(hidden[-1], 1)

    def forward(self, flat: Tensor) -> Tensor:
        return self.deep(flat * (2 * self.gate(self.context).sigmoid()))


class FinalMLP(nn.Module):
    """Two streams, whose outputs are cut into heads and joined by a bilinear form for each head."""

    hidden = (256, 128)

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        hidden = shape.hidden or self.hidden
        self.first, self.second = _Stream(shape, hidden), _Stream(shape, hidden)
        heads = math.gcd(hidden[-1], _MOST_HEADS)
        width = hidden[-1] // heads
        self.fusion = nn.Parameter(empty(heads, width, width))
        nn.init.normal_(self.fusion, std=(2 / (heads * width * width + 1)) ** 0.5)

    @classmethod
    def footprint(cls, shape: Shape) -> Footprint:
        hidden = shape.hidden or cls.hidden
        stream = weight_count(shape.flat, hidden) + shape.flat * _GATE_WIDTH
        return Footprint(2 * stream + hidden[-1] ** 2, shape.flat)

    def axes(self, names: InputNames) -> list[Axis]:
        axes = []
        for stream in (self.first, self.second):
            gates = [Axis(weight, 0, names.flat) for weight in (stream.gate.weight(1), stream.gate.bias(1))]
            axes += [*gates, input_axis(stream.deep, names.flat)]
        return axes

    def forward(self, x: Features) -> Tensor:
        flat = x.flat()
        first, second = self.first(flat), self.second(flat)
        left, right = (one.reshape(len(flat), *self.fusion.shape[:2]).transpose(0, 1) for one in (first, second))
        joint = ((left @ self.fusion) * right).sum((0, 2)).unsqueeze(1)
        return self.first.out(first) + self.second.out(second) + joint

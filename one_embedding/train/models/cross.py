"""Deep and cross networks."""

from ... import nn
from ..._tensor import Tensor
from ...ops.creation import zeros
from ...ops.joining import cat
from ...ops.layers.interaction import fused_cross_feature_interaction
from .features import Axis, Features, Footprint, InputNames, Shape, input_axis
from .mlp import hidden_layers, weight_count


class DCN(nn.Module):
    """Wang et al., 2017: cross layers beside an MLP."""

    mode = "vector"
    hidden, cross_layers = (256, 128), 2

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        hidden, depth = shape.hidden or self.hidden, shape.cross_layers or self.cross_layers
        rows = 1 if self.mode == "vector" else shape.flat
        self.weights = nn.ParameterList(nn.Linear(shape.flat, rows).weight for _ in range(depth))
        self.biases = nn.ParameterList(zeros(shape.flat) for _ in range(depth))
        self.deep = hidden_layers(shape.flat, hidden, shape)
        self.out = nn.Linear(shape.flat + hidden[-1], 1)

    @classmethod
    def footprint(cls, shape: Shape) -> Footprint:
        rows = 1 if cls.mode == "vector" else shape.flat
        crossing = shape.flat * rows * (shape.cross_layers or cls.cross_layers)
        return Footprint(crossing + weight_count(shape.flat, shape.hidden or cls.hidden), shape.flat)

    def axes(self, names: InputNames) -> list[Axis]:
        flat, hidden = names.flat, range(self.out.in_features - len(names.flat))
        axes = [input_axis(self.deep, flat), input_axis(self.out, [*flat, *hidden])]
        for weight, bias in zip(self.weights, self.biases, strict=True):
            axes += [
                Axis(weight, 1, flat),
                Axis(bias, 0, flat),
                *([Axis(weight, 0, flat)] if self.mode == "matrix" else []),
            ]
        return axes

    def forward(self, x: Features) -> Tensor:
        first = crossed = x.flat()
        for weight, bias in zip(self.weights, self.biases, strict=True):
            crossed = fused_cross_feature_interaction(crossed, weight, first, bias, self.mode)
        return self.out(cat([crossed, self.deep(first)], 1))


class DCNv2(DCN):
    """Wang et al., 2021: each cross layer has a matrix."""

    mode = "matrix"

"""Multi-gate mixture of experts (Ma et al., 2018)."""

from ... import nn
from ..._tensor import Tensor
from ...ops.joining import cat, stack
from .features import Axis, Features, Footprint, InputNames, Shape, input_axis
from .mlp import hidden_layers, mlp, weight_count


class MMoE(nn.Module):
    """Each label has its own mixture of the shared experts, and its own tower."""

    hidden = (128, 64)

    def __init__(self, shape: Shape, experts: int = 3) -> None:
        super().__init__()
        hidden = shape.hidden or self.hidden
        self.experts = nn.ModuleList(hidden_layers(shape.flat, hidden, shape) for _ in range(experts))
        self.gates = nn.ModuleList(nn.Linear(shape.flat, experts) for _ in range(shape.labels))
        self.towers = nn.ModuleList(mlp(hidden[-1], [64], 1, shape) for _ in range(shape.labels))

    @classmethod
    def footprint(cls, shape: Shape) -> Footprint:
        expert = weight_count(shape.flat, shape.hidden or cls.hidden)
        return Footprint(3 * (expert + shape.flat * shape.labels), shape.flat)

    def axes(self, names: InputNames) -> list[Axis]:
        return [input_axis(layers, names.flat) for layers in (*self.experts, *self.gates)]

    def forward(self, x: Features) -> Tensor:
        flat = x.flat()
        opinions = stack([expert(flat) for expert in self.experts], 1)
        mixtures = ((opinions * gate(flat).softmax(1).unsqueeze(2)).sum(1) for gate in self.gates)
        return cat([tower(mixture) for tower, mixture in zip(self.towers, mixtures, strict=True)], 1)

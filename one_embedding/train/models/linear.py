"""Logistic regression, and the models that add to it."""

import itertools

from ... import nn
from ..._tensor import Tensor
from ...ops.joining import cat
from ...ops.layers.interaction import fused_dot_feature_interaction
from .features import Axis, Features, Footprint, InputNames, Shape, input_axis
from .mlp import mlp, weight_count


class LogisticRegression(nn.Module):
    """A weight for each number, and one in the table for each value."""

    uses_weights = True
    uses_embeddings = False

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.dense = nn.Linear(shape.dense, 1)
        nn.init.zeros_(self.dense.weight)
        nn.init.zeros_(self.dense.bias)

    @classmethod
    def footprint(cls, shape: Shape) -> Footprint:
        return Footprint(shape.dense, shape.flat)

    def axes(self, names: InputNames) -> list[Axis]:
        return [input_axis(self.dense, names.dense)]

    def forward(self, x: Features) -> Tensor:
        assert x.weights is not None
        return self.dense(x.dense) + x.weights.sum(1, keepdim=True)


class FM(LogisticRegression):
    """Factorization machine (Rendle, 2010): adds the dot products of all pairs of fields."""

    uses_embeddings = True

    def forward(self, x: Features) -> Tensor:
        return super().forward(x) + fused_dot_feature_interaction([x.embeddings], pooling="sum")


class WideAndDeep(LogisticRegression):
    """Cheng et al., 2016: adds an MLP."""

    uses_embeddings = True
    hidden = (256, 128)

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.deep = mlp(shape.flat, shape.hidden or self.hidden, 1, shape)

    @classmethod
    def footprint(cls, shape: Shape) -> Footprint:
        return Footprint(weight_count(shape.flat, shape.hidden or cls.hidden), shape.flat)

    def axes(self, names: InputNames) -> list[Axis]:
        return [*super().axes(names), input_axis(self.deep, names.flat)]

    def forward(self, x: Features) -> Tensor:
        return super().forward(x) + self.deep(x.flat())


class DeepFM(WideAndDeep):
    """Guo et al., 2017: a factorization machine and an MLP over the same embeddings."""

    def forward(self, x: Features) -> Tensor:
        return super().forward(x) + fused_dot_feature_interaction([x.embeddings], pooling="sum")


class XDeepFM(WideAndDeep):
    """Lian et al., 2018: each layer mixes the elementwise products of the last one's maps with the fields."""

    cross_layers = 2

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        maps = [16] * (shape.cross_layers or self.cross_layers)
        sizes = itertools.pairwise([shape.fields, *maps])
        self.layers = nn.ModuleList(nn.Linear(before * shape.fields, after) for before, after in sizes)
        self.out = nn.Linear(sum(maps), 1, bias=False)

    @classmethod
    def footprint(cls, shape: Shape) -> Footprint:
        products = shape.fields * max(shape.fields, 16)
        mixing = (products + shape.fields * 16 * ((shape.cross_layers or cls.cross_layers) - 1)) * 16
        return Footprint(super().footprint(shape).weights + mixing, shape.dense + products * shape.dim)

    def axes(self, names: InputNames) -> list[Axis]:
        maps = [names.fields, *(range(layer.out_features) for layer in self.layers)]
        products = (list(itertools.product(own, names.fields)) for own in maps)
        return [*super().axes(names), *map(input_axis, self.layers, products)]

    def forward(self, x: Features) -> Tensor:
        fields = maps = x.embeddings.transpose(1, 2)
        pooled = []
        for layer in self.layers:
            maps = layer((maps.unsqueeze(3) * fields.unsqueeze(2)).flatten(2))
            pooled.append(maps.sum(1))
        return super().forward(x) + self.out(cat(pooled, 1))

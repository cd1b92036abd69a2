"""Models that feed the dot products of all pairs of fields to an MLP."""

import dataclasses

from ... import nn
from ..._tensor import Tensor
from ...ops.layers.interaction import fused_dot_feature_interaction
from .features import Axis, Features, Footprint, InputNames, Shape, input_axis, pairs_of
from .mlp import hidden_layers, mlp, weight_count


class DLRM(nn.Module):
    """Naumov et al., 2019: an MLP turns the dense columns into one more embedding."""

    hidden = (512, 256)

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        fields, self._dim = shape.fields + 1, shape.dim
        # With no numbers its input is the same in every row, and normalising would only amplify dropout's noise.
        has_numbers = shape.dense > 0 if shape.began_with_numbers is None else shape.began_with_numbers
        bottom = dataclasses.replace(shape, batch_norm=shape.batch_norm and has_numbers)
        self.bottom = hidden_layers(shape.dense, [*(shape.hidden or self.hidden), 64, shape.dim], bottom)
        self.top = mlp(shape.dim + fields * (fields - 1) // 2, shape.hidden or self.hidden, 1, shape)

    @classmethod
    def footprint(cls, shape: Shape) -> Footprint:
        pairs = (shape.fields + 1) * shape.fields // 2
        weights = sum(weight_count(inputs, shape.hidden or cls.hidden) for inputs in (shape.dense, shape.dim + pairs))
        return Footprint(weights, max(shape.flat, 2 * pairs))

    def axes(self, names: InputNames) -> list[Axis]:
        products = pairs_of([None, *names.fields])  # the first field is the summary
        summary = range(self._dim)
        return [input_axis(self.bottom, names.dense), input_axis(self.top, [*summary, *products])]

    def forward(self, x: Features) -> Tensor:
        summary = self.bottom(x.dense)
        return self.top(fused_dot_feature_interaction([summary.unsqueeze(1), x.embeddings], output_concat=summary))


class PNN(nn.Module):
    """Qu et al., 2016, with inner products: the MLP reads the embeddings too."""

    hidden = (256, 128)

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.deep = mlp(shape.flat + shape.fields * (shape.fields - 1) // 2, shape.hidden or self.hidden, 1, shape)

    @classmethod
    def footprint(cls, shape: Shape) -> Footprint:
        pairs = shape.fields * (shape.fields - 1) // 2
        return Footprint(weight_count(shape.flat + pairs, shape.hidden or cls.hidden), shape.flat + 2 * pairs)

    def axes(self, names: InputNames) -> list[Axis]:
        return [input_axis(self.deep, [*names.flat, *pairs_of(names.fields)])]

    def forward(self, x: Features) -> Tensor:
        return self.deep(fused_dot_feature_interaction([x.embeddings], output_concat=x.flat()))

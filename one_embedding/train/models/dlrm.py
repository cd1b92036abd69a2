"""Models that feed the dot products of all pairs of fields to an MLP."""

from ... import nn
from ..._tensor import Tensor
from ...ops.layers.interaction import fused_dot_feature_interaction
from .features import Features, Footprint, Shape, mlp


class DLRM(nn.Module):
    """Naumov et al., 2019: an MLP turns the dense columns into one more embedding."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        fields = shape.fields + 1
        self.bottom = mlp(shape.dense, [512, 256, 64], shape.dim, shape, last_relu=True)
        self.top = mlp(shape.dim + fields * (fields - 1) // 2, [512, 256], 1, shape)

    @classmethod
    def footprint(cls, shape: Shape) -> Footprint:
        pairs = (shape.fields + 1) * shape.fields // 2
        return Footprint((shape.dense + shape.dim + pairs) * 512, max(shape.flat, 2 * pairs))

    def forward(self, x: Features) -> Tensor:
        summary = self.bottom(x.dense)
        return self.top(fused_dot_feature_interaction([summary.unsqueeze(1), x.embeddings], output_concat=summary))


class PNN(nn.Module):
    """Qu et al., 2016, with inner products: the MLP reads the embeddings too."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.deep = mlp(shape.flat + shape.fields * (shape.fields - 1) // 2, [256, 128], 1, shape)

    @classmethod
    def footprint(cls, shape: Shape) -> Footprint:
        pairs = shape.fields * (shape.fields - 1) // 2
        return Footprint((shape.flat + pairs) * 256, shape.flat + 2 * pairs)

    def forward(self, x: Features) -> Tensor:
        return self.deep(fused_dot_feature_interaction([x.embeddings], output_concat=x.flat()))

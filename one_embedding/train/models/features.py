"""What a model is built for, and what it gets."""

from dataclasses import dataclass
from typing import NamedTuple

from ... import nn
from ..._tensor import Tensor
from ...ops.joining import cat

MAX_HISTORY = 50  # the latest entries that attention reads


@dataclass(frozen=True)
class Shape:
    """A model class takes this as its one argument."""

    dense: int  # columns; may be 0
    fields: int  # id and bag columns
    dim: int
    labels: int = 1
    histories: int = 0
    dropout: float = 0.0

    @property
    def flat(self) -> int:
        """The width of `Features.flat()`."""
        return self.dense + self.fields * self.dim


class Footprint(NamedTuple):
    """The terms of a model's size that grow with its shape. A model class gives it from its `footprint(shape)`."""

    weights: int
    floats_per_row: int  # in its widest layer


class History(NamedTuple):
    past: Tensor  # (batch, length, dim): the latest entries
    mask: Tensor  # (batch, length): 1 where there is an entry
    item: Tensor  # (batch, dim): the candidate


class Features(NamedTuple):
    """A model takes this, and returns logits of shape `(batch, labels)`.

    Its class may set `uses_weights` or `uses_histories` to get those, and clear `uses_embeddings`.
    """

    dense: Tensor  # (batch, dense)
    embeddings: Tensor  # (batch, fields, dim)
    weights: Tensor | None = None  # (batch, fields): one more learnt number for each value
    histories: tuple[History, ...] = ()

    def flat(self) -> Tensor:
        return cat([self.dense, self.embeddings.flatten(1)], 1)


def mlp(inputs: int, hidden: list[int], outputs: int, shape: Shape, last_relu: bool = False) -> nn.FusedMLP:
    dropout = [shape.dropout] * len(hidden)
    return nn.FusedMLP(inputs, hidden, outputs, dropout, shape.dropout * last_relu, skip_final_activation=not last_relu)

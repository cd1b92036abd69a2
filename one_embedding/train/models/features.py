"""What a model is built for, and what it gets."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from ..._tensor import Tensor
from ...ops.joining import cat

MAX_HISTORY = 50  # the latest entries that attention reads


@dataclass(frozen=True)
class Shape:
    """A model class takes this as its one argument."""

    dense: int  # numbers; may be 0
    fields: int  # embeddings
    dim: int
    labels: int = 1
    histories: int = 0
    dropout: float = 0.0
    hidden: tuple[int, ...] | None = None  # None, here and in `cross_layers`, leaves it to the model
    batch_norm: bool = False
    cross_layers: int | None = None
    dense_names: tuple[str, ...] = ()
    field_names: tuple[str, ...] = ()
    label_names: tuple[str, ...] = ()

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


class _Tensors(NamedTuple):
    dense: Tensor  # (batch, dense)
    embeddings: Tensor  # (batch, fields, dim)
    weights: Tensor | None = None  # (batch, fields): one more learnt number for each value
    histories: tuple[History, ...] = ()


class Features(_Tensors):
    """A model takes this, and returns logits of shape `(batch, labels)`.

    Its class may set `uses_weights` or `uses_histories` to get those, and clear `uses_embeddings`.
    """

    # The names are not part of the tuple, so that it unpacks into its four tensors.
    dense_names: tuple[str, ...] = ()
    field_names: tuple[str, ...] = ()

    def named(self, shape: Shape) -> Self:
        """Take the columns' names from a shape."""
        self.dense_names, self.field_names = shape.dense_names, shape.field_names
        return self

    def column(self, name: str) -> Tensor:
        """Return a field's embedding, `(batch, dim)`, or a number, `(batch, 1)`."""
        if name in self.field_names:
            return self.embeddings[:, self.field_names.index(name)]
        if name in self.dense_names:
            return self.dense[:, self.dense_names.index(name), None]
        raise KeyError(f"There is no column {name!r}, only {', '.join([*self.field_names, *self.dense_names])}.")

    def flat(self) -> Tensor:
        return cat([self.dense, self.embeddings.flatten(1)], 1)

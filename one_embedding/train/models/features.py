"""What a model is built for, and what it gets."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from ..._tensor import Tensor
from ...nn import Module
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
    began_with_numbers: bool | None = None  # whether `dense` was above 0 before any column was added or dropped

    @property
    def flat(self) -> int:
        """The width of `Features.flat()`."""
        return self.dense + self.fields * self.dim


class InputNames(NamedTuple):
    """A name for each of a network's inputs, by which its weights are kept when columns change."""

    dense: list[Hashable]
    fields: list[Hashable]
    values: list[Hashable]  # of the fields' embeddings
    histories: list[Hashable]  # the values of an embedding for each

    @property
    def flat(self) -> list[Hashable]:
        return [*self.dense, *self.values]


class Axis(NamedTuple):
    """A dimension of a weight that depends on the columns. A model lists them in its `axes(names)`."""

    weight: Tensor
    number: int
    names: Sequence[Hashable]


def input_axis(layers: Module, names: Sequence[Hashable]) -> Axis:
    """Return that of the inputs to some layers' first one."""
    return Axis(next(weight for weight in layers.parameters() if weight.ndim == 2), 1, names)


def pairs_of(fields: Sequence[Hashable]) -> list[Hashable]:
    """Name the pairs in the order of `fused_dot_feature_interaction`."""
    return [frozenset([later, earlier]) for number, later in enumerate(fields) for earlier in fields[:number]]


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

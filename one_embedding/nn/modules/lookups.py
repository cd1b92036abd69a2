"""Embeddings that are ordinary parameters."""

from ..._tensor import Tensor
from ...core.devices import DeviceLike
from ...ops.creation import DType, empty
from ...ops.layers.lookups import padding_row
from ...store.errors import OptionError
from .. import functional, init
from ..parameter import Parameter
from .layer import Layer

__all__ = ["Embedding"]  # fmt: skip


class Embedding(Layer):
    """A lookup in a weight of fixed size, with dense gradients. `one_embedding.Embedding` is the table that grows."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        device: DeviceLike | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        if sparse:
            raise OptionError(
                "Embedding: there are no sparse tensors. For sparse updates, use one_embedding.Embedding."
            )
        if _weight is not None and _weight.shape != (num_embeddings, embedding_dim):
            raise OptionError(
                f"Embedding: _weight has the shape {tuple(_weight.shape)}, not {(num_embeddings, embedding_dim)}."
            )
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        self.max_norm, self.norm_type, self.scale_grad_by_freq = max_norm, norm_type, scale_grad_by_freq
        self.weight = Parameter(
            empty(num_embeddings, embedding_dim, device=device, dtype=dtype) if _weight is None else _weight
        )
        if _weight is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, indices: Tensor) -> Tensor:
        return functional.embedding(
            indices, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        )

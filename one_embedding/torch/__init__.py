"""The tables as PyTorch modules. Store options, tables and initializers come from `one_embedding`."""

from .modules import Embedding, MultiTableEmbedding, MultiTableMultiColumnEmbedding
from .optimizer import Optimizer

__all__ = ["Embedding", "MultiTableEmbedding", "MultiTableMultiColumnEmbedding", "Optimizer"]

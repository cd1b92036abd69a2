"""The tables as PyTorch modules. Store options, tables and initializers come from `one_embedding`."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("one_embedding.torch needs PyTorch. Install it with: pip install torch") from error

from .modules import Embedding, MultiTableEmbedding, MultiTableMultiColumnEmbedding
from .optimizer import Optimizer

__all__ = ["Embedding", "MultiTableEmbedding", "MultiTableMultiColumnEmbedding", "Optimizer"]

"""DLRM (Naumov et al., 2019)."""

from collections.abc import Sequence

from ... import _C, nn
from ..._tensor import Tensor


class DLRM(nn.Module):
    """An MLP turns the dense columns into one more embedding, and a second reads the dot products of all pairs."""

    def __init__(
        self,
        embedding: nn.Module,
        num_dense: int,
        num_sparse: int,
        bottom: Sequence[int] = (512, 256, 64),
        top: Sequence[int] = (512, 256),
    ) -> None:
        super().__init__()
        dim, features = embedding.embedding_dim, num_sparse + 1
        self.embedding = embedding
        self.bottom = nn.FusedMLP(num_dense, bottom, dim)
        self.top = nn.FusedMLP(dim + features * (features - 1) // 2, top, 1, skip_final_activation=True)

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        summary = self.bottom(dense)
        pairs = _C.fused_dot_feature_interaction([summary.unsqueeze(1), self.embedding(ids)], output_concat=summary)
        return self.top(pairs).squeeze(1)

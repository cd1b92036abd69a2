"""A draw of one class that has a gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...core.dtypes import finfo
from ..boundary import op
from ..common import cast_to, float_only, widened
from ..sampling import rand_like

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["gumbel_softmax"]


@op
def gumbel_softmax(x: Tensor, tau: float = 1.0, dim: int | None = None, hard: bool = False) -> Tensor:
    """Return the softmax of noisy scores over `tau`, by default along the last dimension. `hard` makes it one-hot."""
    scores, dim = widened(float_only(x)), -1 if dim is None else dim
    noise = -(-rand_like(scores).clamp(min=finfo(scores.dtype).tiny).log()).log()
    result = ((scores + noise) / tau).softmax(dim)
    if hard:  # with the soft one's gradient
        chosen = result.new_zeros(result.shape).scatter(dim, result.argmax(dim, keepdim=True), 1.0)
        result = chosen + (result - result.detach())
    return cast_to(result, x.dtype)

"""Attention."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ...core import dtypes
from ..boundary import DTypeError, ShapeError, op
from ..creation import arange
from ..products import matmul
from ..where import where
from .dropouts import dropout

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["scaled_dot_product_attention"]


def as_bias(mask: Tensor, like: Tensor, attends_where: bool) -> Tensor:
    """Return a mask as what is added to the scores."""
    if mask.dtype is dtypes.bool:
        return where(mask == attends_where, 0.0, -math.inf).to(like.dtype)
    if not mask.dtype.is_floating_point:
        raise DTypeError(f"A mask must be boolean or floating-point, but it is {mask.dtype}.")
    return mask.to(like.dtype)


def causal_bias(queries: int, keys: int, like: Tensor) -> Tensor:
    is_visible = arange(keys, device=like.device) <= arange(queries, device=like.device).unsqueeze(1)
    return as_bias(is_visible, like, attends_where=True)


def attention_weights(query: Tensor, key: Tensor, bias: Tensor | None, scale: float | None, dropout_p: float) -> Tensor:
    """A query that may attend to no key gets zeros, and not the NaN of a softmax over nothing."""
    scores = matmul(query * (query.shape[-1] ** -0.5 if scale is None else scale), key, transpose_b=True)
    if bias is None:
        return dropout(scores.softmax(-1), dropout_p)
    if np.broadcast_shapes(bias.shape, scores.shape) != scores.shape:
        raise ShapeError(f"A mask of shape {tuple(bias.shape)} does not fit scores of shape {tuple(scores.shape)}.")
    sees_none = bias.detach().amax(-1, keepdim=True) == -math.inf
    return dropout((scores + bias.masked_fill(sees_none, 0)).softmax(-1) * ~sees_none, dropout_p)


@op
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Return `softmax(query @ key.mT * scale + mask) @ value`. A boolean mask is True where a query may attend."""
    if min(query.ndim, key.ndim, value.ndim) < 2 + enable_gqa or key.shape[-2] != value.shape[-2]:
        shapes = ", ".join(str(tuple(one.shape)) for one in (query, key, value))
        raise ShapeError(f"query, key and value must be (..., L, E), (..., S, E) and (..., S, V), but got {shapes}.")
    if is_causal and attn_mask is not None:
        raise ValueError("give attn_mask or is_causal, but not both.")
    if enable_gqa:
        key, value = (one.repeat_interleave(query.shape[-3] // one.shape[-3], -3) for one in (key, value))
    bias = None if attn_mask is None else as_bias(attn_mask, query, attends_where=True)
    if is_causal:
        bias = causal_bias(query.shape[-2], key.shape[-2], query)
    return matmul(attention_weights(query, key, bias, scale, dropout_p), value)

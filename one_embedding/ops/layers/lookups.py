"""Embeddings that are ordinary tensors, and one-hot codes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...core.base import wrap
from ...core.recording import record
from ...store.errors import OptionError
from ..boundary import op
from ..common import check_ndim, counting, float_only, integers_only, one_of, same_device
from ..gathering import positions_in, take
from ..joining import cat
from ..where import where

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["embedding", "embedding_bag", "one_hot"]  # fmt: skip


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise OptionError(f"padding_idx {padding_idx} is not one of {rows} rows.")
    return None if padding_idx is None else padding_idx % rows


@op
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Read rows of `weight`. Those past `max_norm` first shrink in place. Row `padding_idx` gets no gradient."""
    if sparse:
        raise NotImplementedError("there are no sparse tensors. For sparse updates, use one_embedding.Embedding.")
    check_ndim(weight, 2)
    same_device(input, weight)
    ids, padding = wrap(positions_in(input, len(weight))), padding_row(padding_idx, len(weight))
    if max_norm is not None:
        used = weight.detach()[ids]
        norms = used.norm(norm_type, -1, keepdim=True)
        weight.detach()[ids] = where(norms > max_norm, used * (max_norm / (norms + 1e-7)), used)
    rows = take(weight, 0, ids._array)
    if padding is None and not scale_grad_by_freq:
        return rows
    shares = (ids != (-1 if padding is None else padding)) / (
        ids.reshape(-1).bincount()[ids] if scale_grad_by_freq else 1
    )
    return record("embedding", rows._array, (rows, lambda g: g * shares[..., None]))


@op
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """Pool rows by "sum", "mean" or "max": over each row of a matrix of ids, or bags that start at `offsets`."""
    if one_of("mode", mode, "sum", "mean", "max") != "sum" and per_sample_weights is not None:
        raise NotImplementedError("per_sample_weights need mode='sum'.")
    if input.ndim != (2 if offsets is None else 1) or (
        per_sample_weights is not None and per_sample_weights.shape != input.shape
    ):
        raise ValueError(
            "expected a matrix of ids, or a vector with offsets, and one weight for each id if there are any."
        )
    ids = input.reshape(-1)
    if offsets is None:
        edges = wrap(counting(len(input) + 1, input) * input.shape[1])
    else:
        edges = integers_only("offsets", offsets).long()
        edges = edges if include_last_offset else cat([edges, edges.new_full((1,), len(ids))])
    sizes = edges.diff()
    if (len(sizes) and edges[0] != 0) or (sizes < 0).any() or edges[-1] > len(ids):
        raise ValueError(f"offsets must rise from 0 to at most {len(ids)}.")
    rows = embedding(ids, float_only(weight), None, max_norm, norm_type, scale_grad_by_freq, sparse)
    rows = rows if per_sample_weights is None else rows * per_sample_weights.reshape(-1, 1)
    bags, padding = wrap(counting(len(sizes), ids)).repeat_interleave(sizes), padding_row(padding_idx, len(weight))
    kept = (ids[: len(bags)] != (-1 if padding is None else padding)).nonzero()[:, 0]
    rows, bags, zeros = rows.index_select(0, kept), bags[kept], weight.new_zeros(len(sizes), weight.shape[1])
    counts = bags.bincount(minlength=len(sizes))[:, None]
    if mode != "max" or not len(bags):
        return zeros.index_add(0, bags, rows) / (counts.clamp(min=1) if mode == "mean" else 1)
    by_value = rows.argsort(0, descending=True).long()
    by_bag = by_value.gather(0, bags[by_value].argsort(0).long())  # stable, so each bag's largest comes first
    firsts = (counts.cumsum(0) - counts).clamp(max=len(bags) - 1)[:, 0]
    return where(counts > 0, rows.gather(0, by_bag[firsts]), zeros)


@op
def one_hot(input: Tensor, num_classes: int = -1, on_value: float = 1, off_value: float = 0) -> Tensor:
    """Mark each class in a new last dimension. By default there are as many classes as the largest needs."""
    count = int(input.max()) + 1 if num_classes == -1 else num_classes
    return where(wrap(positions_in(input, count)[..., None] == counting(count, input)), on_value, off_value)

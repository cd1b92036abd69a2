"""Sums of products over named dimensions, as batched matrix products."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..core.base import Size
from .boundary import op
from .common import axes_of, check_alike, listed, tensors_or_list
from .inplace import store_in

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = ["einsum", "tensordot"]  # fmt: skip


Labels: TypeAlias = list[str]


def _labels(term: str, broadcast: int) -> Labels:
    """Name each dimension. Those under `...` are numbered from the right, as broadcasting pairs them."""
    before, dots, after = term.partition("...")
    if not re.fullmatch("[A-Za-z]*", before + after):
        raise ValueError(f"the term {term!r} may hold only letters and one '...'.")
    return [*before, *(str(number) for number in range(broadcast if dots else 0, 0, -1)), *after]


def _without_repeats(x: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if x.shape[first] != x.shape[second]:
                raise ValueError(f"the subscript {label} names the sizes {x.shape[first]} and {x.shape[second]}.")
            x = x.diagonal(0, first, second)
            labels = [*(name for at, name in enumerate(labels) if at not in (first, second)), label]
    return x, labels


def _arranged(x: Tensor, labels: Labels, order: Labels) -> Tensor:
    """Sum over the dimensions that `order` lacks, and put the rest in that order."""
    dropped, kept = [at for at, name in enumerate(labels) if name not in order], [n for n in labels if n in order]
    return (x.sum(dropped, dtype=x.dtype) if dropped else x).permute([kept.index(name) for name in order])


def _contract(a: Tensor, left: Labels, b: Tensor, right: Labels, needed: Labels) -> tuple[Tensor, Labels]:
    shared = [name for name in left if name in right]
    batch, inner = [name for name in shared if name in needed], [name for name in shared if name not in needed]
    rows, columns = ([name for name in own if name in needed and name not in shared] for own in (left, right))
    a, b = _arranged(a, left, batch + rows + inner), _arranged(b, right, batch + inner + columns)
    start, row_end, inner_end = len(batch), len(batch + rows), len(batch + inner)
    summed = Size(np.broadcast_shapes(a.shape[row_end:], b.shape[start:inner_end]))
    row_shape, column_shape = a.shape[start:row_end], b.shape[inner_end:]
    a = a.expand((*a.shape[:row_end], *summed)).reshape((*a.shape[:start], row_shape.numel(), summed.numel()))
    b = b.expand((*b.shape[:start], *summed, *column_shape)).reshape(
        (*b.shape[:start], summed.numel(), column_shape.numel())
    )
    product = a @ b if inner else a * b
    return product.reshape((*product.shape[:start], *row_shape, *column_shape)), batch + rows + columns


@op
def einsum(equation: str, *operands: Any) -> Tensor:
    """Sum products by Einstein's convention, as in `einsum("bij,bjk->bik", a, b)`. Operands meet from left to right."""
    tensors, (sources, arrow, target) = tensors_or_list(operands), equation.replace(" ", "").partition("->")
    terms = sources.split(",")
    if len(terms) != len(tensors):
        raise ValueError(f"{equation!r} has {len(terms)} terms, but got {len(tensors)} operands.")
    named = [_labels(term, x.ndim - len(term) + 3) for term, x in zip(terms, tensors, strict=True)]
    if any(len(labels) != x.ndim for labels, x in zip(named, tensors, strict=True)):
        raise ValueError(f"{equation!r} does not fit the shapes {[tuple(x.shape) for x in tensors]}.")
    every = [name for labels in named for name in labels]
    if not arrow:
        target = "..." + "".join(sorted(name for name in every if name.isalpha() and every.count(name) == 1))
    output = _labels(target, len({name for name in every if name.isdigit()}))
    if len(set(output)) < len(output) or not set(output) <= set(every):
        raise ValueError(f"the output of {equation!r} repeats a subscript, or has one that no operand has.")
    (result, labels), *rest = map(_without_repeats, tensors, named)
    for done, (x, own) in enumerate(rest, 1):
        result, labels = _contract(
            result, labels, x, own, output + [name for _, later in rest[done:] for name in later]
        )
    return _arranged(result, labels, output).contiguous()


@op
def tensordot(a: Tensor, b: Tensor, dims: Any = 2, out: Tensor | None = None) -> Tensor:
    """Sum products over the last `dims` dimensions of `a` and the first of `b`, or over two lists of dimensions."""
    dims = dims.tolist() if hasattr(dims, "tolist") else dims
    if not isinstance(dims, Sequence) or len(dims) == 1:
        count = listed(dims)[0]
        if not 0 <= count <= min(a.ndim, b.ndim):
            raise ValueError(f"cannot sum over {count} dimensions of {tuple(a.shape)} and {tuple(b.shape)}.")
        dims = range(-count, 0), range(count)
    of_a, of_b = (axes_of(own, x.ndim) if listed(own) else () for own, x in zip(dims, (a, b), strict=True))
    if len(of_a) != len(of_b):
        raise ValueError(f"the lists of dimensions {dims} differ in length.")
    check_alike(a, b)
    left = [f"a{axis}" for axis in range(a.ndim)]
    right = [left[of_a[of_b.index(axis)]] if axis in of_b else f"b{axis}" for axis in range(b.ndim)]
    return store_in(
        out, _contract(a, left, b, right, [name for name in left + right if (name in left) != (name in right)])[0]
    )

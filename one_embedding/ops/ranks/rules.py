"""Which operators can work on each rank's part of a split tensor. All others gather their inputs."""

from __future__ import annotations

import functools
import inspect
import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...core.base import tensors_in
from ...core.layouts import SUM, WHOLE, Spread

if TYPE_CHECKING:
    from ..._tensor import Tensor

_ELEMENTWISE_FILES = ("arithmetic", "where", "comparison", "unary", "trigonometry", "special", "activation")
_NOT_ELEMENTWISE = {"allclose", "equal", "is_nonzero", "glu", "prelu"}
_ALSO_ELEMENTWISE = {
    "to", "cast", "cast_to", "clone", "contiguous", "copy_", "fill_", "zero_", "dropout", "zeros_like", "ones_like",
    "empty_like", "full_like", "rand_like", "randn_like",
}  # fmt: skip
_LOSSES = {"binary_cross_entropy_with_logits", "binary_cross_entropy", "mse_loss", "l1_loss", "smooth_l1_loss"}
_ALONG_OTHER_DIMS = {
    "cat", "concat", "stack", "split", "chunk", "narrow", "select", "unbind", "index_select", "squeeze", "unsqueeze",
    "transpose", "flatten", "sum", "mean", "amax", "amin", "max", "min", "argmax", "argmin", "var", "std", "norm",
    "cumsum", "softmax", "log_softmax", "glu", "normalize",
}  # fmt: skip
_READ_NO_VALUES = {"new_zeros", "new_ones", "new_full", "is_floating_point", "is_complex", "storage_offset"}
_signature = functools.cache(inspect.signature)


class Plan(NamedTuple):
    inputs: dict[int, Spread]  # by each tensor's `id`. The others are whole
    result: Spread = WHOLE
    factor: float = 1  # for the result
    rest: tuple[Any, ...] | None = None  # replaces all arguments but the first


def _elementwise(tensors: Sequence[Tensor], lead: Tensor, spread: Spread, dim: int) -> Plan | None:
    back, inputs = lead.ndim - dim, {}
    for x in tensors:
        if x.ndim >= back and x.shape[-back] == lead.shape[dim]:
            inputs[id(x)] = spread._replace(dim=x.ndim - back)
        elif x.ndim >= back and x.shape[-back] != 1:
            return None
    return Plan(inputs, spread._replace(dim=max(x.ndim for x in tensors) - back))


def _summed(plan: Plan, how: str) -> Plan:
    split = plan.result
    return plan._replace(result=SUM, factor=split.own_size / sum(split.sizes) if how == "mean" else 1)


def _dims(given: dict[str, Any], ndim: int) -> set[int]:
    """Return the dimensions that an operator works along. Where they are unclear, the first is among them."""
    named = [given[name] for name in ("dim", "dim0", "dim1", "start_dim") if name in given]
    dims = [dim for value in named for dim in (value if isinstance(value, list | tuple) and value else [value])]
    if not dims or not all(type(dim) is int and dim >= -ndim for dim in dims):
        return set(range(ndim + 1))
    return {dim % ndim if dim < 0 else dim for dim in dims}


def _keeps_rows(index: Any, ndim: int) -> bool:
    first, *rest = (index if isinstance(index, tuple) else (index,)) or (None,)
    if first is Ellipsis:
        return len(rest) < ndim and all(isinstance(part, int | slice | None) for part in rest)
    picks = [part for part in rest if not isinstance(part, slice | None) and part is not Ellipsis]
    return isinstance(first, slice) and first == slice(None) and len(picks) <= 1


def _batched_arguments(name: str, given: dict[str, Any]) -> list[Any]:
    """Return the arguments whose first dimension is a batch, if each of its rows gives one row of the result."""
    first, second, *_ = *given.values(), None
    ndim = next((x.ndim for x in tensors_in(first)), 0)
    if sliding := re.fullmatch(r"(?:conv|conv_transpose|(?:adaptive_)?(?:max|avg)_pool)(\d)d", name):
        return [first] if ndim == int(sliding[1]) + 2 else []
    match name:
        case "linear" | "fused_linear" | "prelu" | "group_norm":
            return [first] if ndim > 1 else []
        case "layer_norm":
            return [first] if ndim > np.size(second) else []
        case "embedding":
            return [first] if given["max_norm"] is None and not given["scale_grad_by_freq"] else []
        case "matmul" | "mm" | "bmm" if ndim > 1 and not given.get("transpose_a"):
            if second.ndim <= 2:
                return [first]
            return [first, second] if second.ndim == ndim else []
        case "fused_dot_feature_interaction":
            return [first, second]
        case "fused_cross_feature_interaction":
            return [first, given["x_0"]]
        case "getitem":
            return [first] if _keeps_rows(second, ndim) else []
        case "einsum" if isinstance(first, str) and (terms := re.fullmatch(r"([a-z,]+)->([a-z])[a-z]*", first)):
            pairs = list(zip(terms[1].split(","), second, strict=False))
            batched = [x for letters, x in pairs if letters.startswith(terms[2])]
            return batched if all(terms[2] not in letters[1:] for letters, _ in pairs) else []
    return [first] if name in _ALONG_OTHER_DIMS and 0 not in _dims(given, ndim) else []


def _reshaping(x: Tensor, spread: Spread, given: dict[str, Any]) -> Plan | None:
    sizes = given["sizes"] or (given["shape"],)
    rows, *rest = (sizes[0] if isinstance(sizes[0], list | tuple) else sizes) or (None,)
    if rows == len(x) or (rows == -1 and math.prod(rest) == x.shape[1:].numel()):
        return Plan({id(x): spread}, spread, rest=(spread.own_size, *rest))
    return None


def plan_for(name: str, function: Callable[..., Any], args: Any, kwargs: Any, tensors: list[Tensor]) -> Plan | None:
    if name in _READ_NO_VALUES:
        return Plan({id(x): x._layout.spread for x in tensors[:1] if x._layout})
    lead, spread = next(((x, x._layout.spread) for x in tensors if x._layout and x._layout.spread.sizes), (None, WHOLE))
    if lead is None or spread.dim is None or not min(spread.sizes) or any(isinstance(a, np.ndarray) for a in args):
        return None
    if name == "to" and len(tensors) > 1:
        return None
    if name in _ALSO_ELEMENTWISE or function.__module__.rpartition(".")[2] in _ELEMENTWISE_FILES:
        lone_condition = name == "where" and len(args) + len(kwargs) == 1
        return None if name in _NOT_ELEMENTWISE or lone_condition else _elementwise(tensors, lead, spread, spread.dim)
    bound = _signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    if name in _LOSSES and given.get("size_average") is given.get("reduce") is None:
        plan = _elementwise(tensors, lead, spread, spread.dim)
        return plan if plan is None or given["reduction"] == "none" else _summed(plan, given["reduction"])
    if name in ("sum", "mean") and spread.dim in _dims(given, lead.ndim):
        return _summed(Plan({id(lead): spread}, spread), name)
    if spread.dim != 0:
        return None
    if name in ("reshape", "view"):
        return _reshaping(lead, spread, given) if args else None
    batch = tensors_in(_batched_arguments(name, given))
    fits = any(x is lead for x in batch) and all(x.shape[:1] == lead.shape[:1] for x in batch)
    is_also_whole = sum(any(x is row for row in batch) for x in tensors) > len(batch)
    return Plan({id(x): spread for x in batch}, spread) if fits and not is_also_whole else None

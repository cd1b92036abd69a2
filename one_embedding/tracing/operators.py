"""Our operators as ONNX's. One that only calls others, as `stack` does, needs no mapping of its own.

A mapping takes the graph, the dtype and shape of the result, and then the operator's own arguments, in which a tensor
is a `Value` and an integer may be a `Size`. It returns the result's name, or raises `NotImplementedError`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from ..ops.common import axes_of, axis_of, shape_of
from .graph import Graph, Size, Value

Mapping = Callable[..., str]
MAPPINGS: dict[str, Mapping] = {}
_LAST = 2**63 - 1  # as the end of a slice


def _maps(*names: str) -> Callable[[Mapping], Mapping]:
    def register(mapping: Mapping) -> Mapping:
        MAPPINGS.update(dict.fromkeys(names, mapping))
        return mapping

    return register


def _require(condition: Any) -> None:
    if not condition:
        raise NotImplementedError


def _number(out: Value, number: float) -> np.ndarray:
    return np.asarray(number, out.dtype)


# Element by element


def _sigmoid(g: Graph, x: str, one: Any) -> str:
    """ONNX Runtime's own is an approximation that loses small chances."""
    return g("Reciprocal", g("Add", g("Exp", g("Neg", x)), one))


def _log1p(g: Graph, x: str, one: Any) -> str:
    """The ratio undoes the rounding of `1 + x`."""
    total = g("Add", x, one)
    return g("Where", g("Equal", total, one), x, g("Mul", g("Log", total), g("Div", x, g("Sub", total, one))))


def _unary(formula: str | Callable[[Graph, str, Any], str]) -> Mapping:
    def mapping(g: Graph, out: Value, input: Value, inplace: bool = False) -> str:
        x = g.typed(input, out.dtype)
        return g(formula, x) if isinstance(formula, str) else formula(g, x, _number(out, 1))

    return mapping


_UNARY: dict[str, Any] = {
    **{name: name.title() for name in ("abs", "neg", "sign", "floor", "ceil", "round", "sqrt", "reciprocal", "exp")},
    **{name: name.title() for name in ("log", "sin", "cos", "tanh", "erf", "relu", "selu", "softsign")},
    "hardswish": "HardSwish",
    "logical_not": "Not",
    "sigmoid": _sigmoid,
    "log1p": _log1p,
    "silu": lambda g, x, one: g("Mul", x, _sigmoid(g, x, one)),
    "square": lambda g, x, one: g("Mul", x, x),
    "rsqrt": lambda g, x, one: g("Reciprocal", g("Sqrt", x)),
    "mish": lambda g, x, one: g("Mul", x, g("Tanh", g("Softplus", x))),
    "logsigmoid": lambda g, x, one: g("Neg", g("Softplus", g("Neg", x))),
    "hardsigmoid": lambda g, x, one: g("HardSigmoid", x, alpha=1 / 6),
}
MAPPINGS |= {name: _unary(formula) for name, formula in _UNARY.items()}


def _binary(operator: str, of_truths: bool = False) -> Mapping:
    def mapping(g: Graph, out: Value, input: Any, other: Any, inplace: bool = False) -> str:
        _require(of_truths == (out.dtype == "bool"))
        return g(operator, g.typed(input, out.dtype), g.typed(other, out.dtype))

    return mapping


def _comparison(operator: str, negated: bool = False) -> Mapping:
    def mapping(g: Graph, out: Value, input: Any, other: Any) -> str:
        dtypes = {one.dtype for one in (input, other) if isinstance(one, Value)}
        has_fraction = isinstance(input, float) or isinstance(other, float)
        dtype = max(dtypes & {"float32", "float64"}, default="float32" if has_fraction else "int64")
        result = g(operator, g.typed(input, dtype), g.typed(other, dtype))
        return g("Not", result) if negated else result

    return mapping


MAPPINGS |= {"mul": _binary("Mul"), "maximum": _binary("Max"), "minimum": _binary("Min")}
MAPPINGS |= {
    f"{kind}_{name}": _binary(name.title(), of_truths=True)
    for kind in ("logical", "bitwise")
    for name in ("and", "or", "xor")
}
MAPPINGS |= {"eq": _comparison("Equal"), "ne": _comparison("Equal", negated=True), "lt": _comparison("Less")}
MAPPINGS |= {"le": _comparison("LessOrEqual"), "gt": _comparison("Greater"), "ge": _comparison("GreaterOrEqual")}


@_maps("bitwise_not")
def _bitwise_not(g: Graph, out: Value, input: Value) -> str:
    _require(out.dtype == "bool")
    return g("Not", input)


def _scaled(g: Graph, out: Value, value: Any, factor: Any) -> str:
    name = g.typed(value, out.dtype) if not isinstance(value, str) else value
    return name if factor == 1 else g("Mul", name, g.typed(factor, out.dtype))


def _sum_or_difference(operator: str) -> Mapping:
    def mapping(g: Graph, out: Value, input: Any, other: Any, alpha: Any = 1, inplace: bool = False) -> str:
        _require(out.dtype != "bool")
        return g(operator, g.typed(input, out.dtype), _scaled(g, out, other, alpha))

    return mapping


MAPPINGS |= {"add": _sum_or_difference("Add"), "sub": _sum_or_difference("Sub")}


@_maps("div")
def _div(g: Graph, out: Value, input: Any, other: Any, rounding_mode: str | None = None) -> str:
    _require(rounding_mode is None)
    return g("Div", g.typed(input, out.dtype), g.typed(other, out.dtype))


@_maps("pow")
def _pow(g: Graph, out: Value, input: Any, exponent: Any, inplace: bool = False) -> str:
    return g("Pow", g.typed(input, out.dtype), g.typed(exponent, out.dtype))


@_maps("clamp")
def _clamp(g: Graph, out: Value, input: Value, min: Any = None, max: Any = None) -> str:
    x = g.typed(input, out.dtype)
    x = x if min is None else g("Max", x, g.typed(min, out.dtype))
    return x if max is None else g("Min", x, g.typed(max, out.dtype))


@_maps("hardtanh")
def _hardtanh(g: Graph, out: Value, input: Value, min_val: Any = -1, max_val: Any = 1, inplace: bool = False) -> str:
    return _clamp(g, out, input, min_val, max_val)


@_maps("where")
def _where(g: Graph, out: Value, condition: Value, x: Any, y: Any) -> str:
    _require(out.dtype != "bool")
    return g("Where", g.typed(condition, "bool"), g.typed(x, out.dtype), g.typed(y, out.dtype))


@_maps("masked_fill")
def _masked_fill(g: Graph, out: Value, input: Value, mask: Value, value: Any) -> str:
    return _where(g, out, mask, value, input)


@_maps("to", "cast", "clone", "contiguous", "conj", "real")
def _converted(g: Graph, out: Value, input: Value, *args: Any, **kwargs: Any) -> str:
    return g.typed(input, out.dtype)


@_maps("leaky_relu")
def _leaky_relu(g: Graph, out: Value, input: Value, alpha: float = 0.01, inplace: bool = False) -> str:
    return g("LeakyRelu", input, alpha=float(alpha))


@_maps("elu")
def _elu(g: Graph, out: Value, input: Value, alpha: float = 1.0, inplace: bool = False) -> str:
    return g("Elu", input, alpha=float(alpha))


@_maps("prelu")
def _prelu(g: Graph, out: Value, input: Value, alpha: Value) -> str:
    return g("PRelu", input, g("Reshape", alpha, [-1] + [1] * (input.ndim - 2)))


@_maps("softplus")
def _softplus(g: Graph, out: Value, input: Value, beta: float = 1.0, threshold: float = 20.0) -> str:
    x = _scaled(g, out, input, beta)
    return g("Where", g("Greater", x, _number(out, threshold)), input, _scaled(g, out, g("Softplus", x), 1 / beta))


@_maps("gelu")
def _gelu(g: Graph, out: Value, input: Value, approximate: str = "none") -> str:
    if approximate == "none":
        curve = g("Erf", _scaled(g, out, input, 0.5**0.5))
    else:
        cubic = g("Add", input, _scaled(g, out, _pow(g, out, input, 3), 0.044715))
        curve = g("Tanh", _scaled(g, out, cubic, (2 / math.pi) ** 0.5))
    return g("Mul", _scaled(g, out, input, 0.5), g("Add", curve, _number(out, 1)))


# Shapes and indices


@_maps("reshape", "view", "flatten", "unflatten", "squeeze", "unsqueeze")
def _reshaped(g: Graph, out: Value, input: Value, *args: Any, **kwargs: Any) -> str:
    return g.reshaped(input, out.shape)


@_maps("expand", "broadcast_to")
def _expanded(g: Graph, out: Value, input: Any, *args: Any, **kwargs: Any) -> str:
    return g("Expand", g.typed(input, out.dtype), g.sizes(out.shape))


@_maps("full")
def _full(g: Graph, out: Value, size: Any, fill_value: Any, *args: Any, **kwargs: Any) -> str:
    return _expanded(g, out, fill_value)


@_maps("zeros")
def _zeros(g: Graph, out: Value, *args: Any, **kwargs: Any) -> str:
    return _expanded(g, out, 0)


@_maps("arange")
def _arange(g: Graph, out: Value, start: Any = 0, end: Any = None, step: Any = 1, **kwargs: Any) -> str:
    bounds = (0, start) if end is None else (start, end)
    _require(any(isinstance(bound, Size) for bound in bounds))  # otherwise it is a constant
    return g("Range", *(g.typed(number, out.dtype) for number in (*bounds, step)))


@_maps("permute")
def _permute(g: Graph, out: Value, input: Value, *order: Any, dims: Sequence[int] | None = None) -> str:
    return g("Transpose", input, perm=[axis_of(dim, input.ndim) for dim in shape_of(order, dims)])


@_maps("cat")
def _cat(g: Graph, out: Value, inputs: Sequence[Value], dim: int = 0) -> str:
    filled = [g.typed(one, out.dtype) for one in inputs if 0 not in one.shape]
    return g("Concat", *filled, axis=dim) if filled else _expanded(g, out, 0)


@_maps("getitem")
def _getitem(g: Graph, out: Value, input: Value, index: Any) -> str:
    items = list(index) if isinstance(index, tuple) else [index]
    items = [item for item in items if item is not None]  # the last reshape adds those dimensions
    if (dots := next((at for at, item in enumerate(items) if item is Ellipsis), None)) is not None:
        items[dots : dots + 1] = [slice(None)] * (input.ndim - len(items) + 1)
    _require(sum(not isinstance(item, int | slice) for item in items) <= 1)
    x = input.name
    for axis, item in reversed(list(enumerate(items))):
        if not isinstance(item, slice):
            _require((item.dtype if isinstance(item, Value) else np.asarray(item).dtype.name).startswith("int"))
            x = g("Gather", x, item, axis=axis)
        elif item != slice(None):
            end = _LAST if item.stop is None else item.stop
            x = g("Slice", x, *(g.sizes([number]) for number in (item.start or 0, end, axis, item.step or 1)))
    return g.reshaped(x, out.shape)


@_maps("index_select")
def _index_select(g: Graph, out: Value, input: Value, dim: int, index: Value) -> str:
    return g.reshaped(g("Gather", input, index, axis=dim), out.shape)


@_maps("gather")
def _gather(g: Graph, out: Value, input: Value, dim: int, index: Value, sparse_grad: bool = False) -> str:
    return g("GatherElements", input, index, axis=dim)


@_maps("embedding")
def _embedding(
    g: Graph, out: Value, input: Value, weight: Value, padding_idx: Any = None, max_norm: Any = None, *args: Any,
    **kwargs: Any,
) -> str:  # fmt: skip
    _require(max_norm is None)
    return g("Gather", weight, input)


# Along dimensions


def _summed(g: Graph, x: Any, axes: Sequence[int], keepdim: bool) -> str:
    return g("ReduceSum", x, np.array(axes, np.int64), keepdims=int(keepdim))


@_maps("sum")
def _sum(g: Graph, out: Value, input: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> str:
    if 0 in input.shape:
        return _expanded(g, out, 0)
    return _summed(g, g.typed(input, out.dtype), axes_of(dim, input.ndim), keepdim)


def _reduction(operator: str) -> Mapping:
    def mapping(g: Graph, out: Value, input: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> str:
        _require(out.dtype != "bool" and input.ndim and 0 not in input.shape)
        return g(operator, g.typed(input, out.dtype), axes=list(axes_of(dim, input.ndim)), keepdims=int(keepdim))

    return mapping


_REDUCTIONS = {"mean": "Mean", "prod": "Prod", "amax": "Max", "amin": "Min", "logsumexp": "LogSumExp"}
MAPPINGS |= {name: _reduction(f"Reduce{kind}") for name, kind in _REDUCTIONS.items()}


def _place_of_extreme(operator: str) -> Mapping:
    def mapping(g: Graph, out: Value, input: Value, dim: int, keepdim: bool = False) -> str:
        _require(dim is not None and input.dtype != "bool")
        return g(operator, input, axis=dim, keepdims=int(keepdim))

    return mapping


MAPPINGS |= {"argmax": _place_of_extreme("ArgMax"), "argmin": _place_of_extreme("ArgMin")}


def _extreme(kind: str) -> Mapping:
    """With `dim` there are two results, the values and their places, which differ in dtype."""

    def mapping(g: Graph, out: Value, input: Value, dim: Any = None, keepdim: bool = False, other: Any = None) -> str:
        _require(input.dtype.startswith("float"))
        if other is not None or isinstance(dim, Value):
            return MAPPINGS[f"{kind}imum"](g, out, input, other or dim)
        return MAPPINGS[f"arg{kind}" if out.dtype == "int64" else f"a{kind}"](g, out, input, dim, keepdim)

    return mapping


MAPPINGS |= {"max": _extreme("max"), "min": _extreme("min")}


@_maps("cumsum")
def _cumsum(g: Graph, out: Value, input: Value, dim: int, dtype: Any = None) -> str:
    return g("CumSum", g.typed(input, out.dtype), dim)


def _normalised(operator: str) -> Mapping:
    def mapping(g: Graph, out: Value, x: Value, dim: int | None = None) -> str:
        return g(operator, g.typed(x, out.dtype), axis=int(x.ndim not in (0, 1, 3)) if dim is None else dim)

    return mapping


MAPPINGS |= {"softmax": _normalised("Softmax"), "log_softmax": _normalised("LogSoftmax")}


# Layers


def _flipped(g: Graph, x: Value) -> str:
    return g("Transpose", x, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


@_maps("matmul")
def _matmul(
    g: Graph, out: Value, input: Value, other: Value, transpose_a: bool = False, transpose_b: bool = False,
    alpha: float = 1.0,
) -> str:  # fmt: skip
    left, right = _flipped(g, input) if transpose_a else input, _flipped(g, other) if transpose_b else other
    return _scaled(g, out, g("MatMul", left, right), alpha)


@_maps("einsum")
def _einsum(g: Graph, out: Value, equation: str, *operands: Any) -> str:
    _require(all(isinstance(one, Value) for one in operands))
    return g("Einsum", *(g.typed(one, out.dtype) for one in operands), equation=equation)


@_maps("fused_linear")
def _linear(
    g: Graph, out: Value, input: Value, weight: Value, bias: Value | None, relu: bool, dropout_rate: float = 0.0
) -> str:
    _require(not dropout_rate and weight.ndim == 2)
    if 0 in weight.shape:
        x = _expanded(g, out, 0 if bias is None else bias)
    else:
        x = g("MatMul", input, _flipped(g, weight))
        x = x if bias is None else g("Add", x, bias)
    return g("Relu", x) if relu else x


@_maps("batch_norm")
def _batch_norm(
    g: Graph, out: Value, input: Value, running_mean: Value, running_var: Value, weight: Value | None = None,
    bias: Value | None = None, training: bool = False, momentum: float = 0.1, eps: float = 1e-5,
) -> str:  # fmt: skip
    _require(not training and running_mean and running_var)
    zeros = np.zeros(cast(int, input.shape[1]), out.dtype)
    return g("BatchNormalization", input, weight or zeros + 1, bias or zeros, running_mean, running_var, epsilon=eps)


@_maps("layer_norm")
def _layer_norm(
    g: Graph, out: Value, input: Value, normalized_shape: Any, weight: Value | None = None, bias: Value | None = None,
    eps: float = 1e-5,
) -> str:  # fmt: skip
    ones = np.ones(normalized_shape, out.dtype)
    return g("LayerNormalization", input, weight or ones, bias or ones * 0, axis=-ones.ndim, epsilon=eps)


@_maps("fused_dot_feature_interaction")
def _dot_interaction(
    g: Graph, out: Value, features: Sequence[Value], output_concat: Value | None = None, self_interaction: bool = False,
    output_padding: int = 0, pooling: str = "none",
) -> str:  # fmt: skip
    x = _cat(g, out, features, 1)
    _require(not any(isinstance(one.shape[1], Size) for one in features))
    if pooling == "sum":
        total = _summed(g, x, [1], False)
        twice = g("Sub", g("Mul", total, total), _summed(g, g("Mul", x, x), [1], False))
        return _scaled(g, out, _summed(g, twice, [1], True), 0.5)
    count = sum(cast(int, one.shape[1]) for one in features)
    later, earlier = np.tril_indices(count, 0 if self_interaction else -1)
    products = g("Flatten", g("MatMul", x, g("Transpose", x, perm=[0, 2, 1])))
    # `Gather` would copy each number with a call of its own.
    places = g("Expand", later * count + earlier, g.sizes([out.shape[0], len(later)]))
    parts = [g("GatherElements", products, places, axis=1)] if len(later) else []
    if output_concat is not None and 0 not in output_concat.shape:
        parts.insert(0, output_concat.name)
    joined = g("Concat", *parts, axis=1)
    return g("Pad", joined, [0, 0, 0, output_padding]) if output_padding else joined

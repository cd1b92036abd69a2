"""The operators that click models use."""

import numpy as np
import torch

from .samples import (
    Case,
    Fixed,
    mask,
    pairs,
    picks,
    positive,
    real,
    reductions,
    singles,
    ties,
    whole,
)


def _pairs_by_bmm(features, output_concat=None, self_interaction=False, output_padding=0, pooling="none"):
    joined = torch.cat(features, 1)
    rows, columns = torch.tril_indices(joined.shape[1], joined.shape[1], 0 if self_interaction else -1)
    products = (joined @ joined.transpose(1, 2))[:, rows, columns]
    if pooling == "sum":
        return products.sum(1, keepdim=True)
    before = [] if output_concat is None else [output_concat]
    return torch.cat([*before, products, products.new_zeros(len(joined), output_padding)], 1)


_ROUNDED = [*singles(), [np.float32([0.5, 1.5, 2.5, -0.5, 0])]]
_SPECIAL = [[np.float32([0, 1, np.nan, np.inf, -np.inf])], [whole(3)]]
_EXTREME = [[np.float32([-200, -30, 30, 200])]]
_BITS = [[whole(5), whole(5, dtype="int32")], [mask(2, 3), mask(3)], [whole(4), 6]]
_AXES = [[real(2, 3, 4), dim] for dim in (0, 1, -1)] + [[1000 * real(2, 3), 1]]
_INDICES = [
    1, -1, (0, 2), (1, 2, 3), slice(1, None), (Ellipsis, slice(None, None, 2)), (None, 0, None), (slice(2, 1),),
    np.array([1, 0, 1]), (slice(None), np.array([2, 2, 0]), np.array([1, 1, 3])),
    (np.array([[0], [1]]), Ellipsis, np.array([0, -1])),
    (0, slice(None), np.array([1, 2])), mask(2, 3), (Ellipsis, mask(4)), np.array(1), [1, 0],
]  # fmt: skip
_PRODUCTS = [
    ((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 4)), ((2, 3), (3, 4)), ((5, 2, 3), (3, 4)), ((2, 3), (5, 3, 4)),
    ((2, 1, 2, 3), (5, 3, 4)), ((0, 3), (3, 2)), ((2, 0), (0, 2)),
]  # fmt: skip

CASES = [
    *(Case(name, pairs()) for name in ("sub", "div")),
    *(Case(name, [*pairs(), [mask(4), mask(4)], [mask(4), 2]]) for name in ("add", "mul")),
    *(Case(name, [[real(3), real(3), {"alpha": 2}]]) for name in ("add", "sub")),
    Case("pow", [*pairs(positive), [np.float32([0, -2]), 2]]),
    Case("pow", [[np.float32([0, 2]), np.float32([0, 0])]], twice_differentiable=False),
    Case("fmod", [*pairs(), [whole(9), 3]]),
    Case("floor_divide", [*pairs(), [whole(9), 3]], lambda a, b: torch.div(a, b, rounding_mode="floor")),
    *(Case(name, [*pairs(numbers=False), [ties(9), ties(9)]]) for name in ("maximum", "minimum")),
    *(Case(name, [*pairs(), [ties(9), ties(9)]]) for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    *(Case(f"logical_{name}", [[ties(9), mask(9)], [mask(2, 3), mask(3)]]) for name in ("and", "or", "xor")),
    *(Case(f"bitwise_{name}", _BITS) for name in ("and", "or", "xor")),
    *(Case(name, [[whole(5)], [mask(4)]]) for name in ("logical_not", "bitwise_not")),
    *(Case(name, _SPECIAL) for name in ("isnan", "isinf", "isfinite")),
    Case("equal", [[np.arange(3), np.arange(3)], [np.arange(3), np.arange(1, 4)], [np.ones(3), np.ones(1)]]),
    Case("allclose", [[np.float32([1, 2]), np.float32([1, gap])] for gap in (2.000001, 2.1, np.nan)]),
    *(
        Case(name, [[real(9), -0.5, 0.5], [real(9), {"min": 0}], [whole(9), {"max": 0.5}], [real(9), 1, -1]])
        for name in ("clamp", "clip")
    ),
    Case(
        "where",
        [[mask(2, 3), real(3), real(2, 1)], [mask(4), real(4), 0], [mask(4), 1.5, 2], [mask(4), whole(4), real(4)]],
    ),
    Case("masked_fill", [[real(2, 3), mask(3), -1.0], [whole(4), mask(4), 7], [real(4), mask(4), real()]]),
    *(Case(name, singles()) for name in ("neg", "abs", "square", "exp", "expm1", "sin", "cos", "erf", "clone", "relu")),
    *(Case(name, singles() + _EXTREME) for name in ("tanh", "sigmoid")),
    *(Case(name, singles(positive)) for name in ("sqrt", "rsqrt", "reciprocal", "log", "log1p")),
    *(Case(name, _ROUNDED) for name in ("sign", "floor", "ceil", "round")),
    *(Case(name, [[ties(9)]]) for name in ("abs", "relu")),
    *(
        Case(name, singles(integers=False) + _EXTREME)
        for name in ("gelu", "silu", "softplus", "logsigmoid", "elu", "leaky_relu")
    ),
    Case("gelu", [[real(9), {"approximate": "tanh"}]]),
    Case("softplus", [[3 * real(9), {"beta": 2, "threshold": 1}]]),
    *(Case(name, [[real(9), 0.3]]) for name in ("elu", "leaky_relu")),
    Case("prelu", [[real(2, 3, 4), real(3)], [real(5), real(1)]]),
    *(Case(name, _AXES) for name in ("softmax", "log_softmax", "cumsum", "unsqueeze", "unbind")),
    Case("dropout", [[real(5), 0.5, False], [real(5), 0.0], [real(5), 1.0]]),
    Case("sum", [*reductions(), *singles(), [mask(300)], [np.full(300, 100, "int8")], [np.ones(4096, "float16")]]),
    *(Case(name, reductions()) for name in ("mean", "var", "std", "norm")),
    *(Case(name, [[real(3, 4), {"dim": 1, "unbiased": False}]]) for name in ("var", "std")),
    Case("norm", [[real(3, 4), order, 1] for order in (1, 3, np.inf, -np.inf)]),
    Case("norm", [[np.zeros(3, "float32")]], twice_differentiable=False),
    *(Case(name, reductions(ties)) for name in ("amax", "amin")),
    *(Case(name, reductions(mask)) for name in ("all", "any")),
    *(Case(name, picks()) for name in ("argmax", "argmin")),
    *(Case(name, [*picks(), [real(4), real(4)]]) for name in ("max", "min")),
    Case("sum_to_size", [[real(2, 3, 4), (3, 1)], [real(2, 3), (2, 3)]]),
    Case("reshape", [[real(2, 6), (3, -1)], [real(3, 4).T, (12,)], [real(1), ()], [real(0, 3), (3, 0)]]),
    Case("view", [[real(2, 6), 4, 3], [real(2, 6), (-1,)]]),
    *(Case(name, [[real(2, 6), real(3, 4)]]) for name in ("view_as", "reshape_as")),
    Case("flatten", [[real(2, 3, 4)], [real(2, 3, 4), 1], [real(2, 3, 4), 0, 1], [real()]]),
    Case("squeeze", [[real(1, 3, 1)], [real(1, 3, 1), 0], [real(1, 3, 1), 1]]),
    Case("permute", [[real(2, 3, 4), (2, 0, 1)]]),
    Case("transpose", [[real(2, 3, 4), 0, -1], [real(2, 3), 1, 1]]),
    Case("t", [[real(2, 3)], [real(3)], [real()]]),
    Case("contiguous", [[real(2, 3)], [real(2, 3).T]]),
    Case("expand", [[real(3, 1), 2, -1, 4], [real(), (2,)]]),
    Case("expand_as", [[real(3, 1), real(3, 4)]]),
    Case("repeat", [[real(2, 3), 2, 1, 2], [real(2), (0,)]]),
    *(Case(name, [[real(2, 3, 4)], [real(4, 4), -1]]) for name in ("tril", "triu")),
    *(
        Case(name, [[[real(2, 3), real(1, 3)]], [[real(2, 1), whole(2, 3)], -1], [[real(0), real(2, 2)]]])
        for name in ("cat", "concat")
    ),
    Case("stack", [[[real(2, 3), real(2, 3)], dim] for dim in (0, 1, -1)]),
    Case("narrow", [[real(3, 5), 1, 1, 3], [real(3, 5), 0, -2, 2]]),
    Case("select", [[real(3, 5), 1, -1]]),
    Case("split", [[real(5, 2), 2], [real(2, 5), [1, 0, 4], 1]]),
    Case("chunk", [[real(5, 2), 3], [real(2, 6), 4, -1]]),
    Case("index_select", [[real(3, 4), 1, np.array([3, 0, 3])], [real(3, 4), 0, np.array([], "int64")]]),
    Case("gather", [[real(3, 4), 1, whole(2, 6, low=0, high=4)], [real(3, 4), 0, whole(5, 4, low=0, high=3)]]),
    Case("scatter_add", [[real(3, 4), 1, whole(3, 6, low=0, high=4), real(3, 6)]]),
    Case("__getitem__", [[real(2, 3, 4), index] for index in _INDICES]),
    Case("matmul", [[real(*left), real(*right)] for left, right in _PRODUCTS] + [[whole(2, 3), whole(3, 2)]]),
    Case("dot", [[real(4), real(4)]]),
    Case("mm", [[real(2, 3), real(3, 4)]]),
    Case("bmm", [[real(5, 2, 3), real(5, 3, 4)]]),
    Case(
        "linear",
        [[real(*shape, 5), real(19, 5), real(19)] for shape in [(), (0,), (7,), (2, 3), (1100,)]]
        + [[real(3, 5), real(1, 5)], [real(5, 3, dtype="float64").T, real(5, 2, dtype="float64").T]],
    ),
    Case(
        "binary_cross_entropy_with_logits",
        [[30 * real(2, 3), positive(2, 3) / 3, {"reduction": reduction}] for reduction in ("mean", "sum", "none")]
        + [[real(2, 3), positive(2, 3) / 3, {"weight": Fixed(positive(2, 1)), "pos_weight": Fixed(positive(3))}]],
    ),
    Case(
        "fused_dot_feature_interaction",
        [[[real(3, 1, dim), real(3, count, dim)]] for count, dim in [(1, 1), (4, 5), (26, 16), (17, 37)]]
        + [[[real(3, 4, 5)], {"output_concat": real(3, 2), "self_interaction": True, "output_padding": 3}]]
        + [[[real(3, 4, 5), real(3, 2, 5)], {"pooling": "sum"}], [[real(0, 4, 5)]]],
        _pairs_by_bmm,
        twice_differentiable=False,
    ),
    *(
        Case(name, [[3 * positive(4)], [mask(3)]])
        for name in ("bool", "byte", "char", "short", "int", "long", "half", "float", "double")
    ),
    Case(
        "fused_cross_feature_interaction",
        [[real(3, 4), real(rows, 4), real(3, 4), real(4), mode] for rows, mode in ((1, "vector"), (4, "matrix"))],
        lambda x, w, x_0, b, mode: x_0 * (x @ w.T) + x + (b if mode == "vector" else x_0 * b),
    ),
    Case("type_as", [[real(3), real(1, dtype="float64")]]),
    Case("to", [[real(3), real(1, dtype="float64")]]),
    *(Case(name, [[(2, 3)], [2, 3], [0]]) for name in ("zeros", "ones")),
    *(Case(name, [[real(2, 3)], [whole(4)]]) for name in ("zeros_like", "ones_like")),
    *(Case(name, [[whole(4), (2, 3)]]) for name in ("new_zeros", "new_ones")),
    Case("new_tensor", [[real(4, dtype="float64"), [1, 2]]]),
    Case("full", [[(2,), 1.5], [(2,), 3], [(), True]]),
    Case("full_like", [[whole(3), 2]]),
    Case("arange", [[5], [1, 7, 2], [0, 1, 0.25], [5, 0, -2]]),
    Case("linspace", [[0, 1, 5], [2, 2, 1]]),
    Case("eye", [[3], [2, 4]]),
    *(Case(name, [[[1, 2]], [[[1.5], [2]]], [True], [[]], [[2**63 - 1]]]) for name in ("tensor", "as_tensor")),
]

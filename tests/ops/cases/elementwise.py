"""Functions of single values, real and complex."""

import numpy as np

from .samples import (
    Case,
    Fixed,
    double,
    each,
    fraction,
    pairs,
    positive,
    real,
    singles,
    ties,
    waves,
    whole,
)

_COMPLEX = [[waves(2, 3)], [waves(3, dtype="complex128")], [waves()]]
_FLOATS = singles(integers=False)
_GAPS = [[np.float32([0, 1, np.nan, np.inf, -np.inf])], [whole(3)]]

CASES = [
    *each("negative tan atan arctan sinh cosh asinh arcsinh erfc trunc", singles()),
    *each("asin arcsin acos arccos atanh arctanh erfinv logit", singles(fraction, integers=False)),
    *each("acosh arccosh", singles(lambda *shape, **kind: np.asarray(1 + positive(*shape, **kind)), integers=False)),
    *each("log2 log10", singles(positive)),
    # PyTorch's trigamma, which their gradients need, has nine digits.
    *each("lgamma digamma", [[Fixed(x) if x.dtype == "float64" else x] for (x,) in singles(positive)]),
    *each(
        "neg abs square sqrt rsqrt reciprocal exp expm1 log log1p log2 sigmoid sin cos tan tanh asin acos atan",
        _COMPLEX,
    ),
    *each("sinh cosh asinh acosh atanh conj real imag angle view_as_real sum mean norm prod is_complex", _COMPLEX),
    *each("var std", [*_COMPLEX[:2], [Fixed(waves())]]),
    *each("conj real is_complex is_floating_point numel", [[real(2, 3)], [whole(3)]]),
    *each("add sub mul div pow eq", [[waves(2, 3), waves(3)], [waves(3), double(3)], [real(3), 1 + 2j], [waves(3), 2]]),
    *each("complex polar", [[positive(2, 3), real(3)], [positive(3, dtype="float64"), double(3)]]),
    Case("view_as_complex", [[real(3, 2)]]),
    Case("logit", [[real(9), 0.2]]),
    Case("polygamma", [[n, positive(2, 3)] for n in range(4)]),
    Case("mvlgamma", [[2 + positive(2, 3), p] for p in (1, 3)]),
    Case("nan_to_num", [*_GAPS, [_GAPS[0][0], 1.0, 2.0, 3.0], [Fixed(waves(3))]]),
    # PyTorch's gradient negates unsigned integers, which wrap around.
    Case("atan2", [[y, Fixed(x) if y.dtype == "uint8" else x] for y, x in pairs(numbers=False)]),
    *each("multiply divide not_equal less less_equal greater greater_equal", pairs()[:7]),
    *each(
        "div divide",
        [
            [make(9), by, {"rounding_mode": mode}]
            for mode in ("floor", "trunc")
            for make, by in ((whole, 3), (real, 0.3))
        ],
    ),
    Case("pow", [[whole(9), whole(9)]]),
    Case("float_power", [[positive(2, 3), real(3)], [whole(3, low=1), 2], [waves(3), 2]]),
    Case("nextafter", [[real(2, 3), real(3)]]),
    Case("heaviside", [[Fixed(ties(9)), Fixed(real(9))], [whole(9), whole()]]),
    *each("addcmul addcdiv", [[real(2, 3), real(3), positive(2, 1)], [real(3), real(3), positive(3), {"value": -2}]]),
    Case("lerp", [[real(2, 3), real(3), 0.3], [real(3), real(3), real(3)]]),
    *each("clamp_min clamp_max", [[real(9), 0.1], [real(2, 3), real(3)]]),
    Case("clamp", [[real(2, 3), -positive(3) / 4, positive(3) / 4]]),
    Case(
        "isclose",
        [
            [np.float32([1, 2, np.nan, np.inf]), np.float32([1, 2.1, np.nan, np.inf]), *rest]
            for rest in ([], [0.1, 0, True])
        ],
    ),
    Case("is_nonzero", [[np.float32([0])], [np.array(3)]]),
    *each(
        "celu selu relu6 hardtanh hardswish hardshrink softshrink softsign mish rrelu",
        [*_FLOATS, [4 * real(30)]],
    ),
    # PyTorch's slope is 1/6 rounded to float32.
    Case(
        "hardsigmoid", [[Fixed(x) if x.dtype == "float64" else x] for (x,) in [*_FLOATS, [4 * real(30)]]], None, False
    ),
    *each("celu hardshrink softshrink", [[real(9), 0.3]]),
    Case("hardtanh", [[ties(9), 0.0, 1.0]]),
    Case("threshold", [[real(9), 0.1, 7.0]]),
    Case("rrelu", [[real(9), 0.2, 0.2, True]]),
    Case("glu", [[real(2, 6)], [real(4, 3), 0]]),
    *each("alpha_dropout feature_alpha_dropout", [[real(2, 3, 2), 0.5], [real(2, 3, 2), 1.0, True]]),
    Case("empty", [[2, 3], [(0, 2)], [(), {"dtype": "float64"}]], then=lambda x: x.new_ones(x.shape)),
    Case("empty_like", [[real(2, 3)]], then=lambda x: x.new_ones(x.shape)),
    Case("new_empty", [[real(4), (2, 3)]], then=lambda x: x.new_ones(x.shape)),
    Case("new_full", [[whole(4), (2, 3), 7]]),
]

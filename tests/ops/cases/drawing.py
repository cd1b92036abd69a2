"""Operators that draw random numbers. Each sample gives some thousands, which must be spread as PyTorch's are."""

import numpy as np

from .samples import Case, Fixed, each

_SHAPE = (60, 50)


def _filled(value, dtype="float32"):
    return Fixed(np.full(_SHAPE, value, dtype))


_FLOATS = [_filled(0, dtype) for dtype in ("float16", "float32", "float64")]
_WEIGHTS = Fixed(np.tile(np.float32([1, 0, 3, 6]), (3000, 1)))

CASES = [
    *each("rand randn", [[*_SHAPE], [_SHAPE, {"dtype": "float64"}], [_SHAPE, {"dtype": "float16"}]]),
    *each("rand_like randn_like", [*([x] for x in _FLOATS), [_filled(0, "int64"), {"dtype": "float32"}]]),
    Case("randint", [[5, _SHAPE], [-3, 4, _SHAPE], [2**62, 2**63 - 1, _SHAPE], [3, _SHAPE, {"dtype": "float32"}]]),
    Case("randint_like", [[_filled(0), 5], [_filled(0, "int8"), -3, 4]]),
    Case("randperm", [[3000], [2000, {"dtype": "float64"}]]),
    Case("normal", [[3, 2, _SHAPE], [_filled(1), _filled(3)], [_filled(1, "float64"), 0.5], [-2, _filled(3)]]),
    Case("bernoulli", [[_filled(0.2)], [_filled(0.9), 0.3]]),
    Case("bernoulli_", [[_filled(0)], [_filled(0, "int32"), 0.2], [_filled(0), _filled(0.7)]]),
    *(Case(f"dropout{rank}d", [[Fixed(np.ones((*_SHAPE, *[1] * rank), "float32")), 0.3]]) for rank in (1, 2, 3)),
    Case("gumbel_softmax", [[_WEIGHTS, 2.0]]),
    Case("multinomial", [[_WEIGHTS, 2], [_WEIGHTS, 2, True], [Fixed(np.float64([1, 0, 3])), 3000, True]]),
    *each("uniform_ normal_ cauchy_", [*([x] for x in _FLOATS[1:]), *([x, -2, 0.5] for x in _FLOATS)]),
    Case("log_normal_", [[_filled(0)], *([x, -1, 0.5] for x in _FLOATS)]),
    Case("exponential_", [[_filled(0)], *([x, 4] for x in _FLOATS)]),
    Case("geometric_", [[_filled(0), 0.3], [_filled(0, "int32"), 0.6]]),
    Case(
        "random_",
        [[_filled(0, dtype)] for dtype in ("bool", "uint8", "int8", "int64", "float16", "float32")]
        + [[_filled(0), 4], [_filled(0, "int32"), -3, 2]],
    ),
]

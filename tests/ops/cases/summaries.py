"""Reductions, scans, sorting and searching."""

import numpy as np
import torch

from .samples import (
    Case,
    Fixed,
    each,
    index,
    mask,
    real,
    reductions,
    ties,
    whole,
)

_ALONG = [[real(2, 3, 5), dim] for dim in (0, 1, -1)]
_HOLES = np.float32([[1, np.nan, 3, 0], [2, 5, 4, -1]])
_WAYS = ("linear", "lower", "higher", "midpoint", "nearest")


def _stable(function):
    return lambda x, dim=-1, descending=False: function(x, dim=dim, descending=descending, stable=True)


def _in_top_k(targets, scores, k):
    return (scores.topk(k).indices == targets[:, None]).any(1)


CASES = [
    Case("prod", [[real(2, 3)], [real(3, 5), 1], [ties(4, 3), 0, True], [whole(5)], [real(3), {"dtype": "float64"}]]),
    *each("sum mean", [[whole(2, 3), 1, {"dtype": "float32"}]]),
    Case("nansum", [*reductions(), [_HOLES, 1]]),
    Case("logsumexp", [*reductions()[1:5], [1000 * real(2, 3), 1], [whole(3), 0]]),
    *each("var_mean std_mean var std", [*reductions(), [real(5), False], [real(3, 4), 1, {"correction": 2}]]),
    *each(
        "quantile nanquantile",
        [[real(3, 6), np.float32([0.1, 0.77]), 1, {"interpolation": way}] for way in _WAYS]
        + [[real(2, 3), 0.3, None, True], [Fixed(_HOLES), 0.5, 1]],
        varied=False,
    ),
    Case("bincount", [[index(5, 9)], [index(5, 9), Fixed(real(9)), 7], [index(5, 9), whole(9)]]),
    Case("histc", [[Fixed(real(50)), 7], [Fixed(real(5, 9)), 4, -1, 1], [Fixed(np.ones(3, "float32")), 3]]),
    *each("logcumsumexp cummax cummin", _ALONG),
    Case("cumprod", [[x + np.sign(x) / 4, dim] for x, dim in _ALONG]),  # PyTorch's derivatives divide by the values
    *each("cumprod cummax cummin", [[ties(2, 9), 1], [whole(5), 0]]),
    *each("cummax cummin median", [[Fixed(_HOLES), 1]]),
    Case("diff", [[real(2, 5)], [real(5, 2), 2, 0, real(1, 2), real(2, 2)], [mask(6)]]),
    Case("trapz", [[real(2, 5)], [real(5, 2), real(5), {"dim": 0}], [real(2, 5), real(2, 5)], [real(4), {"dx": 0.5}]]),
    Case("vander", [[Fixed(real(3))], [whole(3), 4, True]]),
    Case(
        "sort",
        [*_ALONG, [ties(3, 9), 1, True], [Fixed(_HOLES)]],
        _stable(torch.sort),
        then=lambda pair: (pair[0], pair[1].long()),
    ),
    Case("argsort", [*_ALONG, [ties(3, 9), 1, True]], _stable(torch.argsort), then=lambda order: order.long()),
    Case("topk", [[real(3, 5), 2], [real(3, 5), 2, 0, False], [real(), 1], [real(3), 0]], varied=False),
    Case("kthvalue", [[real(3, 5), 2], [real(3, 5), 3, 0, True], [real(), 1]], varied=False),
    Case("median", [*_ALONG, [real(2, 4)], [ties(9)], [real(3, 4), 1, True], [whole(6)], [real()]], varied=False),
    Case("mode", [[ties(3, 9)], [whole(9, 2), 0, True], [real()]], varied=False),
    Case("in_top_k", [[index(5, 9), real(9, 5), 2]], _in_top_k, varied=False),
    Case(
        "searchsorted",
        [
            [np.sort(ties(*rows, 7)), ties(*rows, 5), {"right": right}]
            for rows in ((), (2, 3))
            for right in (False, True)
        ]
        + [[np.arange(5), 2.5, {"out_int32": True}]],
    ),
    Case("bucketize", [[ties(2, 3), np.float32([-1, 0, 2]), {"right": right}] for right in (False, True)]),
    Case("unique_consecutive", [[index(2, 3, 4)], [index(2, 3, 4), True, True], [index(2, 2, 9), True, True, 1]]),
]

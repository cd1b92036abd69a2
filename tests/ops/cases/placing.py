"""Operators that move values about."""

import numpy as np
import torch

from .samples import (
    Case,
    Fixed,
    each,
    index,
    mask,
    positive,
    real,
    ties,
    whole,
)

_RANKS = [[real(*shape)] for shape in [(), (3,), (2, 3), (2, 3, 2), (1, 2, 3, 2)]]
_DISTINCT = np.array([[3, 0], [1, 2], [0, 1]])


def _scatter_nd(index, update, shape):
    return update.new_zeros(shape).index_put(index.unbind(-1), update, accumulate=True)


def _scatter(x, dim, index, src, reduce=None):
    if reduce is None:
        return x.scatter(dim, index, src)
    return x.scatter_reduce(dim, index, src, {"add": "sum", "multiply": "prod"}[reduce])


def _widened(indices):
    return indices.long()


CASES = [
    *each("atleast_1d atleast_2d atleast_3d", [*_RANKS, [real(3), real()]]),
    *each("swapaxes swapdims", [[real(2, 3, 4), 0, -1]]),
    *each("movedim moveaxis", [[real(2, 3, 4), 0, -1], [real(2, 3, 4), (0, 1), (2, 0)]]),
    Case("unflatten", [[real(2, 6), 1, (2, -1)], [real(6, 2), -2, (3, 2)]]),
    Case("broadcast_to", [[real(3, 1), (2, 3, 4)]]),
    Case("broadcast_tensors", [[real(3, 1), real(4), real()]]),
    Case("broadcast_like", [[real(3, 1), Fixed(real(2, 3, 4))]], torch.Tensor.expand_as),
    Case(
        "as_strided",
        [[real(3, 4), (2, 2), (1, 2), 1], [real(3, 4), (3, 3), (1, 1), 0], [real(3, 4), (2,), (0,), 5]],
        varied=False,
    ),
    Case("Tensor.unfold", [[real(2, 7), 1, 3, 2], [real(5, 2), 0, 2, 1], [real(), 0, 1, 1]]),
    Case("tile", [[real(2, 3), (2,)], [real(2), (2, 1, 2)]]),
    Case("repeat_interleave", [[real(2, 3), 2], [real(2, 3), np.array([2, 0, 1]), 1], [real(2, 3), 2, 0]]),
    Case("flip", [[real(2, 3, 4), (0, -1)], [real(3), ()], [whole(3), (0,)]]),
    Case("roll", [[real(2, 3), 1], [real(2, 3), (1, -1), (0, 1)], [real(2, 3), 5, -1]]),
    Case("rot90", [[real(2, 3, 4), k, (2, 0)] for k in range(-1, 4)]),
    Case("meshgrid", [[real(2), real(3), real(), {"indexing": order}] for order in ("ij", "xy")]),
    Case("combinations", [[real(4)], [real(3), 3, True], [real(2), 3]]),
    Case("diagonal", [[real(3, 4)], [real(2, 3, 4), 1, 2, 0], [real(3, 4), -2], [real(3, 4), 5]]),
    Case("linalg.diagonal", [[real(2, 3, 4), {"offset": 1}]]),
    Case("diag", [[real(3)], [real(3), -1], [real(3, 4), 1]]),
    Case("diag_embed", [[real(2, 3)], [real(2, 3), -1, 2, 0]]),
    Case("diagflat", [[real(2, 2), 1]]),
    *each("hstack vstack row_stack dstack column_stack", [[[real(3), real(3)]], [[real(2, 3), real(2, 3)]]]),
    Case("narrow_copy", [[real(3, 5), 1, 1, 3]]),
    Case("tensor_split", [[real(7, 2), 3], [real(2, 7), (1, 5, 9), 1], [real(5), np.array([2, -1])]]),
    *each("hsplit vsplit", [[real(4, 6), 2], [real(4, 6), (1, 3)]]),
    *each("unsafe_chunk unsafe_split", [[real(5, 2), 2]]),
    Case("masked_select", [[real(2, 3), mask(3)], [real(3), mask(2, 3)]]),
    Case("index_select", [[real(2, 3, 4), -2, np.int32([2, 2])], [real(), 0, np.array([0])]]),
    Case("scatter", [[real(3, 4), 1, _DISTINCT, real(3, 2)], [real(3, 4), 1, _DISTINCT, 2.5]], _scatter),
    Case(
        "scatter",
        [[real(3, 4), 1, index(4, 3, 9), positive(3, 9), {"reduce": how}] for how in ("add", "multiply")],
        _scatter,
    ),
    Case("scatter_nd", [[index(3, 5, 2), real(5, 2), (3, 3, 2)]], _scatter_nd),
    Case(
        "index_add",
        [[real(3, 4), 1, np.array([3, 0, 3]), real(3, 3), {"alpha": 2}], [real(), 0, np.array([0]), real()]],
    ),
    Case("index_copy", [[real(3, 4), 0, np.array([2, 0]), real(2, 4)]], varied=False),
    Case("index_fill", [[real(3, 4), 1, np.array([last, 0, 0]), value] for last, value in ((-1, 2.0), (3, real()))]),
    Case(
        "index_put",
        [
            [real(3, 4), (np.array([2, 0]), np.array([1, 1])), real(2)],
            [real(3, 4), (np.array([1, 1]),), real(4), True],
            [real(3), (mask(3),), real()],
        ],
        varied=False,
    ),
    Case("masked_scatter", [[real(2, 3), mask(3), real(4, 2)]]),
    Case(
        "put", [[real(2, 3), np.array([5, -6]), real(2)], [real(2, 3), np.array([1, 1]), real(2), True]], varied=False
    ),
    Case("argwhere", [[ties(2, 3)], [real()]], then=_widened),
    Case("nonzero", [[ties(2, 3)], [mask(2, 3), {"as_tuple": True}], [real(), {"as_tuple": True}]]),
    Case("where", [[mask(2, 3)]]),
]

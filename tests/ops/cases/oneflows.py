"""Operators that PyTorch lacks, or spells otherwise."""

import numpy as np
import torch

from .samples import Case, Fixed, index, real, singles, ties, whole


def _at(coordinates):
    return tuple(coordinates.unbind(-1))


def _unique(x, sorted=True, return_inverse=False, return_counts=False):
    found = torch.unique(x.detach(), sorted, return_inverse, return_counts)
    return (found[0], *(part.int() for part in found[1:])) if isinstance(found, tuple) else found


def _slice_update(x, update, ranges):
    x = x.clone()
    x[tuple(slice(*one) for one in ranges)] = update
    return x


def _decode(log_probs, lengths):
    best, paths = log_probs.detach().max(2)
    rows = [paths[:length, number].unique_consecutive() for number, length in enumerate(lengths)]
    rows = [row[row != log_probs.shape[2] - 1] for row in rows]
    padded = [torch.nn.functional.pad(row, (0, len(log_probs) - len(row))) for row in rows]
    return torch.stack(padded), -torch.stack([best[:length, n].sum(0, True) for n, length in enumerate(lengths)])


CASES = [
    Case(
        "gather_nd",
        [[real(3, 3, 2), index(3, 4, 2)], [real(3, 2), index(3, 2, 2, 1)]],
        lambda x, at: x[_at(at)],
        varied=False,
    ),
    Case(
        "tensor_scatter_nd_update",
        [[real(3, 3, 2), np.array([[0, 2], [1, 1]]), real(2, 2)]],
        lambda x, at, updates: x.index_put(_at(at), updates),
        varied=False,
    ),
    Case(
        "batch_gather",
        [[real(3, 4, 2), index(4, 3, 5)]],
        lambda x, at: x[torch.arange(len(x))[:, None], at],
        varied=False,
    ),
    Case("slice_update", [[real(3, 4), real(2, 2), [(0, 3, 2), (1, 3, None)]]], _slice_update, varied=False),
    Case("unique", [[ties(3, 4)], [whole(9), True, True, True], [ties(2, 3), {"return_counts": True}]], _unique),
    Case(
        "logaddexp",
        [[real(2, 3), real(3)], [real(3, dtype="float64"), real(3)]],
        lambda a, b: torch.logaddexp(a, b),
    ),
    Case("logspace", [[-1, 2, 4], [0, 3, 1, 2.0], [1, 0, 5, {"dtype": "float64"}]]),
    Case("hann_window", [[0], [1], [6], [5, False], [4, {"dtype": "float64"}]]),
    Case("quick_gelu", singles(integers=False), lambda x: x * torch.sigmoid(1.702 * x)),
    Case("ctc_greedy_decoder", [[Fixed(real(9, 3, 3)), [9, 4, 0]]], _decode, varied=False),
]

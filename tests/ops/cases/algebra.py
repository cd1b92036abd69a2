"""Products, linear algebra and Fourier transforms."""

import numpy as np
import torch

from .samples import (
    Case,
    Fixed,
    double,
    each,
    real,
    ties,
    waves,
    whole,
)


def _precise(*shape):
    return waves(*shape, dtype="complex128")


def _positive_definite(make):
    x = make(2, 4, 4)
    return x @ x.conj().swapaxes(1, 2) + np.eye(4)


def _squared(result):
    """Vectors are defined only up to a phase."""
    return tuple(part.abs().square() for part in result)


_MATRICES = [[make(*shape)] for make in (double, _precise) for shape in [(3, 3), (2, 5, 3), (3, 5)]]
_SQUARE = [[double(3, 3)], [double(2, 4, 4)], [_precise(3, 3)]]
_HERMITIAN = [[_positive_definite(make)] for make in (double, _precise)]
_FACTOR = np.linalg.cholesky(_HERMITIAN[0][0])
_LU, _PIVOTS = (part.numpy().copy() for part in torch.linalg.lu_factor(torch.tensor(double(2, 4, 4))))
_PACKED, _TAU = (part.numpy().copy() for part in torch.geqrf(torch.tensor(double(4, 3))))
_SCALES = {"beta": 0.5, "alpha": -2}
_NORMS = ("backward", "ortho", "forward")
_ORDERS = ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
_EQUATIONS = [
    ("ij,jk->ik", (2, 3), (3, 4)), ("bij,bjk", (2, 3, 4), (2, 4, 2)), ("ii", (3, 3)), ("ii->i", (3, 3)),
    ("ij->j", (2, 3)),
    ("...ij,...j->...i", (2, 1, 3, 4), (5, 4)), ("i,j", (2,), (3,)), ("bn,anm,bm->ba", (2, 3), (4, 3, 5), (2, 5)),
    ("ij,ij->", (2, 1), (2, 3)), ("aB,B", (2, 3), (3,)), ("i...i", (2, 3, 2)), (",", (), ()),
]  # fmt: skip
_WINDOW = np.hanning(9)[1:].astype("float64") + 0.1

CASES = [
    Case(
        "matmul",
        [[waves(2, 3), waves(3, 2)], [real(2, 3, dtype="float16"), real(3, dtype="float16")], [real(2, 1), real(1, 3)]],
    ),
    Case("mv", [[real(2, 3), real(3)]]),
    Case("outer", [[real(2), real(3)]]),
    Case(
        "addmm",
        [[real(4), real(2, 3), real(3, 4), scales] for scales in ({}, _SCALES)]
        + [[np.float32([np.nan]), real(2, 3), real(3, 4), {"beta": 0}]],
    ),
    Case("addmv", [[real(2), real(2, 3), real(3), _SCALES]]),
    Case("addr", [[real(2, 3), real(2), real(3), _SCALES]]),
    *each("addbmm baddbmm", [[real(2, 4), real(5, 2, 3), real(5, 3, 4), _SCALES]]),
    Case("chain_matmul", [[real(2, 3), real(3, 5), real(5, 4), real(4, 2)], [real(2, 2)]]),
    Case("cross", [[real(2, 3), real(2, 3), 1], [real(3, 3), real(3, 1), 0]]),
    Case("einsum", [[equation, *(real(*shape) for shape in shapes)] for equation, *shapes in _EQUATIONS]),
    Case(
        "tensordot",
        [[real(2, 3, 4), real(3, 4, 2)], [real(2, 3), real(2), 0], [real(2, 3, 4), real(4, 2), ([0, 2], [1, 0])]],
    ),
    Case(
        "cdist",
        [[real(2, 3, 4), real(5, 4), p] for p in (0.5, 1, 2, 3, np.inf)] + [[real(30, 4), real(3, 4)]],
        twice_differentiable=False,
        varied=False,
    ),
    Case("norm", [[double(3, 4), "nuc"], [ties(9), 0], [real(5), 0.5], [real(5), -1]], varied=False),
    Case("linalg.vector_norm", [[real(2, 3, 4), order, (0, 2), True] for order in (0, 1, 2, 3.5, -2, np.inf)]),
    *each(
        "linalg.matrix_norm linalg.norm",
        [[double(3, 2, 4), order, (2, 0), keep] for order in _ORDERS for keep in (False, True)],
        varied=False,
    ),
    Case("linalg.norm", [[real(2, 3, 4)], [real(4), 1], [real(2, 3), 1], [real(2, 3), 3, 1]]),
    Case(
        "linalg.cond",
        [[double(2, 3, 3), order] for order in (None, *_ORDERS)],
        lambda A, p: (
            torch.linalg.matrix_norm(A, p) * torch.linalg.matrix_norm(A.inverse(), p) if p else torch.linalg.cond(A)
        ),
        varied=False,
    ),  # PyTorch's own cannot be differentiated for most orders
    *each("linalg.inv linalg.det linalg.slogdet", _SQUARE, varied=False),
    Case("linalg.solve", [[double(2, 3, 3), double(*shape)] for shape in [(3,), (2, 3), (3, 4)]], varied=False),
    *each("matrix_power linalg.matrix_power", [[double(2, 3, 3), n] for n in (-2, 0, 1, 5)], varied=False),
    Case("linalg.tensorinv", [[double(2, 3, 6)], [double(4, 2, 2), 1]], varied=False),
    Case("linalg.tensorsolve", [[double(2, 3, 6), double(2, 3)], [double(6, 2, 3), double(2, 3), (0,)]], varied=False),
    Case(
        "triangular_solve",
        [[double(3, 2), double(2, 3, 3), *flags] for flags in [(), (False, True), (True, False, True)]],
        then=lambda pair: pair[0],
        varied=False,
    ),
    Case("cholesky", [*_HERMITIAN, [*_HERMITIAN[0], True]], varied=False),
    Case("linalg.cholesky", [*_HERMITIAN, [*_HERMITIAN[1], {"upper": True}]], varied=False),
    Case(
        "cholesky_solve",
        [[double(4, 2), _FACTOR], [double(4, 2), _FACTOR.swapaxes(1, 2).copy(), True]],
        twice_differentiable=False,
        varied=False,
    ),
    Case(
        "cholesky_inverse", [[_FACTOR], [_FACTOR.swapaxes(1, 2).copy(), True]], twice_differentiable=False, varied=False
    ),
    Case("lu_solve", [[double(2, 4, 3), _LU, _PIVOTS]], varied=False),
    Case(
        "ormqr",
        [[_PACKED, _TAU, double(4, 4), left, flipped] for left in (True, False) for flipped in (True, False)],
        twice_differentiable=False,
        varied=False,
    ),
    *each("qr linalg.qr", _MATRICES, varied=False),
    Case("linalg.qr", [[Fixed(double(5, 3)), mode] for mode in ("complete", "r")], varied=False),
    Case("linalg.eigh", [*_HERMITIAN, [double(3, 3), "U"]], then=_squared, varied=False),
    Case("linalg.eigvalsh", _HERMITIAN, varied=False),
    Case("svd", [*_MATRICES, [Fixed(double(3, 5)), True, False]], then=_squared, varied=False),
    Case("linalg.svd", [[*sample, False] for sample in _MATRICES] + [[double(3, 3)]], then=_squared, varied=False),
    *each("linalg.svdvals linalg.pinv pinverse linalg.matrix_rank", _MATRICES, varied=False),
    *each(
        "linalg.pinv linalg.matrix_rank",
        [[Fixed(np.diag([3, 1, 0.1])), limit] for limit in ({"atol": 0.5}, {"rtol": 0.5}, {"hermitian": True})]
        + [[Fixed(np.ones((3, 3)))]],
        varied=False,
    ),
    *each(
        "fft.fft fft.ifft fft.irfft fft.hfft",
        [[waves(2, 5)], *([waves(4, 2), n, 0, norm] for n in (3, 6, 7) for norm in _NORMS), [whole(4)]],
    ),
    *each(
        "fft.fft fft.rfft fft.ihfft", [[double(2, 5)], *([real(4, 2), n, 0, norm] for n in (3, 6) for norm in _NORMS)]
    ),
    *each(
        "fft.fft2 fft.ifft2 fft.irfft2 fft.fftn fft.ifftn fft.irfftn",
        [[waves(2, 3, 4)], [waves(2, 3, 4), (4, 5), (2, 0), "ortho"], [waves(2, 3, 4), (2, 3)]],
    ),
    *each("fft.rfft2 fft.rfftn", [[real(2, 3, 4)], [real(2, 3, 4), (4, 5), (2, 0), "forward"]]),
    *each("fft.fftfreq fft.rfftfreq", [[5], [4, 0.5]]),
    *each("fft.fftshift fft.ifftshift", [[real(3, 4)], [real(3, 5), 1]]),
    Case(
        "stft",
        [
            [double(2, 30), 8, 3, 8, _WINDOW, {"return_complex": True}],
            [double(30), 10, 4, 8, _WINDOW, False, "reflect", True, False, False],
        ],
        varied=False,
    ),
    Case(
        "istft",
        [[_precise(2, 5, 6), 8, 2, 8, _WINDOW], [_precise(8, 6), 8, 3, 8, _WINDOW, False, True, False, 30, True]],
        varied=False,
    ),
]

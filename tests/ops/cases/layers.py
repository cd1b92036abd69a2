"""The operators of `nn.functional`."""

import numpy as np
import torch
import torch.nn.functional as F

from .samples import (
    Case,
    Fixed,
    double,
    each,
    fraction,
    index,
    positive,
    real,
    ties,
    whole,
)

_WAYS = [{"reduction": way} for way in ("mean", "sum", "none")]
_LOG_PROBS = torch.tensor(double(9, 3, 5)).log_softmax(2).numpy()
_CLASS_LISTS = np.array([[3, 0, -1, 1], [-1, 0, 0, 0]])
_LABELS = np.array([[1, 1, 2], [3, 4, 0], [2, 2, 2]])


def _by_rank(name, samples, ranks=(1, 2, 3), **options):
    return [Case(name.format(rank), samples(rank, (7, 6, 5)[:rank]), **options) for rank in ranks]


def _convolutions(rank, sizes):
    x, kernel = real(2, 4, *sizes), (3, 2, 2)[:rank]
    return [
        [x, real(3, 4, *kernel)],
        [x, real(6, 2, *kernel), real(6), 2, 1, 2, 2],
        [x[0], real(4, 1, *kernel), None, 1, "same", 1, 4],
        [x, real(2, 4, *[1] * rank), real(2), (3, 1, 2)[:rank], (0, 2, 1)[:rank]],
    ]


def _transposed(rank, sizes):
    x, kernel = real(2, 4, *(3, 2, 2)[:rank]), (3, 2, 2)[:rank]
    return [
        [x, real(4, 3, *kernel)],
        [x, real(4, 3, *kernel), real(6), 2, 1, 1, 2, 2],
        [x[0], real(4, 1, *kernel), None, 1, 0, 1, 1, 2],
    ]


def _unpooling(rank, sizes):
    even, odd = (
        [
            part.numpy()
            for part in getattr(F, f"max_pool{rank}d")(torch.tensor(real(2, 2, *shape)), 2, return_indices=True)
        ]
        for shape in ((4,) * rank, sizes)
    )
    return [[*even, 2], [*odd, 2, 2, 0, sizes]]


def _interpolations():
    for sizes, modes in [((5,), ["linear"]), ((4, 5), ["bilinear", "bicubic"]), ((3, 4, 2), ["trilinear"])]:
        for target in (
            {"size": 7},
            {"size": 2},
            {"scale_factor": 1.7},
            {"scale_factor": 2},
            {"scale_factor": 0.6, "recompute_scale_factor": True},
        ):
            yield from (
                [real(2, 2, *sizes), {**target, "mode": mode}] for mode in ("nearest", "nearest-exact", "area", *modes)
            )
            yield from ([real(2, 2, *sizes), {**target, "mode": mode, "align_corners": True}] for mode in modes)


def _grids():
    for sizes, modes in [((4, 5), ["bilinear", "nearest", "bicubic"]), ((3, 4, 2), ["bilinear", "nearest"])]:
        x, grid = double(2, 2, *sizes), 1.5 * double(2, *[3] * len(sizes), len(sizes))
        for padding in ("zeros", "border", "reflection"):
            yield from ([x, grid, mode, padding, corners] for mode in modes for corners in (False, True))


def _sparse_cross_entropy(labels, logits):
    return F.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none").reshape(labels.shape)


def _running(channels):
    return Fixed(real(channels)), Fixed(positive(channels))


CASES = [
    *_by_rank("conv{}d", _convolutions),
    *_by_rank("conv_transpose{}d", _transposed),
    Case(
        "conv2d",
        [[double(40, 8, 20, 20), double(3, 8, 3, 3), double(3), 1, 1], [double(1, 2, 5, 5), double(2, 2, 4, 4)]],
    ),
    *_by_rank(
        "avg_pool{}d",
        lambda rank, sizes: [
            [real(2, 2, *sizes), 2],
            [real(2, *sizes), 3, 2, 1, True],
            [real(1, 2, *sizes), 3, 2, 1, True, False],
        ],
    ),
    Case("avg_pool2d", [[real(2, 2, 5, 5), (2, 3), 1, 0, False, True, 7]]),
    *_by_rank(
        "max_pool{}d",
        lambda rank, sizes: [
            [ties(2, 2, *sizes), 2],
            [real(2, *sizes), 3, 2, 1, {"ceil_mode": True, "return_indices": True}],
            [real(1, 2, *sizes), 2, 1, 1, 2],
        ],
    ),
    Case("max_pool1d", [[np.float32([[[1, np.nan, 3, -np.inf, -np.inf]]]), 2, 1, 1, {"return_indices": True}]]),
    *_by_rank(
        "adaptive_avg_pool{}d", lambda rank, sizes: [[real(2, 2, *sizes), size] for size in (1, 3, 9, (7, 3, 1)[:rank])]
    ),
    Case("adaptive_avg_pool2d", [[real(2, 5, 4), (None, 3)]]),
    *_by_rank("adaptive_max_pool{}d", lambda rank, sizes: [[ties(2, 2, *sizes), size, True] for size in (1, 3, 9)]),
    *_by_rank(
        "fractional_max_pool{}d",
        lambda rank, sizes: [
            [real(2, 2, *sizes), 2, {**target, "return_indices": True, "_random_samples": Fixed(fraction(2, 2, rank))}]
            for target in ({"output_size": 3}, {"output_ratio": (0.5,) * rank})
        ],
        (2, 3),
    ),
    *_by_rank("max_unpool{}d", _unpooling, varied=False),
    Case("nn.functional.unfold", [[real(2, 3, 5, 6), 2], [real(3, 5, 6), (3, 2), 2, 1, 2]]),
    Case("fold", [[real(2, 8, 12), (4, 5), 2], [real(4, 9), 4, 2, 1, 1, 2]]),
    Case(
        "pad",
        [
            [real(2, 3, 4, 5), sizes, mode]
            for mode in ("constant", "reflect", "replicate", "circular")
            for sizes in [(1, 2, 3, 0), (-1, 2, 1, -1)]
        ]
        + [[whole(3), (1, 1), "constant", 7]],
    ),
    Case("interpolate", list(_interpolations())),
    Case("pixel_shuffle", [[real(2, 8, 2, 3), 2]]),
    Case("pixel_unshuffle", [[real(2, 2, 4, 6), 2]]),
    Case("channel_shuffle", [[real(2, 6, 2), 2]]),
    Case("grid_sample", list(_grids()), twice_differentiable=False),
    Case(
        "affine_grid",
        [[real(2, rank, rank + 1), (2, 1, *(3, 1, 4)[:rank]), corners] for rank in (2, 3) for corners in (False, True)],
    ),
    Case(
        "batch_norm",
        [[double(4, 3, *sizes), None, None, double(3), double(3), True] for sizes in [(), (2, 5)]]
        + [[double(150, 80, 3), None, None, double(80), double(80), True]]
        + [[real(4, 3), *_running(3)], [real(4, 3, 2), *_running(3), real(3), None, True]],
    ),
    Case("instance_norm", [[double(2, 3, 5)], [real(2, 3, 4, 2), *_running(3), real(3), real(3), False]]),
    Case("group_norm", [[double(2, 6, 3), 2], [double(3, 4), 1, double(4), double(4), 0.1]]),
    Case(
        "layer_norm",
        [
            [double(2, 3, 4), (4,)],
            [double(2, 3, 4), (3, 4), double(3, 4), double(3, 4), 0.1],
            [double(700, 400), (400,), double(400)],
        ],
    ),
    *each("softmax log_softmax", [[double(700, 400), 1], [double(90, 40, 50), 1]]),
    Case("normalize", [[real(2, 3)], [real(2, 3), 1, 0]]),
    Case("cosine_similarity", [[real(2, 3), real(1, 3)], [real(2, 3), real(2, 3), 0]]),
    Case("pairwise_distance", [[real(2, 3), real(3)], [real(2, 3), real(2, 3), 1, 0.1, True]]),
    Case("bilinear", [[real(2, 3), real(2, 4), real(5, 3, 4), real(5)]]),
    Case(
        "embedding",
        [[index(4, 2, 5), real(4, 3), options] for options in ({}, {"padding_idx": -1}, {"scale_grad_by_freq": True})]
        + [[index(4, 5), Fixed(real(4, 3)), {"max_norm": 1.0}]],
    ),
    Case(
        "embedding_bag",
        [
            [index(5, 9), real(5, 3), np.array([0, 4, 4, 5]), {"mode": mode, "padding_idx": padding}]
            for mode in ("sum", "mean", "max")
            for padding in (None, 2)
        ]
        + [
            [index(5, 2, 3), real(5, 3), {"mode": "sum", "per_sample_weights": real(2, 3)}],
            [index(5, 4), real(5, 3), np.array([0, 1, 4]), {"include_last_offset": True}],
        ],
        twice_differentiable=False,
        varied=False,
    ),
    Case("one_hot", [[index(4, 2, 3)], [index(4, 3), 6]]),
    *each("l1_loss mse_loss smooth_l1_loss", [[2 * real(2, 3), real(2, 3), way] for way in _WAYS]),
    Case("huber_loss", [[2 * real(2, 3), real(2, 3), {"reduction": "none", "delta": 0.4}], [real(9), real(9)]]),
    Case("rms_norm", [[real(2, 3, 4), (4,)], [real(2, 3, 4), (3, 4), real(3, 4), 0.1]]),
    Case(
        "scaled_dot_product_attention",
        [[real(2, 3, 4), real(2, 5, 4), real(2, 5, 6), options] for options in ({}, {"is_causal": True, "scale": 0.3})]
        + [
            [real(2, 3, 4), real(2, 5, 4), real(2, 5, 6), mask]
            for mask in (real(2, 3, 5), np.tri(3, 5, -1, bool)[None])
        ]
        + [[real(2, 4, 3, 2), real(2, 2, 5, 2), real(2, 2, 5, 2), {"enable_gqa": True}]],
    ),
    Case("smooth_l1_loss", [[real(9), real(9), {"beta": beta}] for beta in (0, 0.4)]),
    Case("mse_loss", [[real(3), real(3), False], [real(3), real(3), None, False]]),
    *each(
        "binary_cross_entropy binary_cross_entropy_loss",
        [[fraction(2, 3), fraction(2, 3), {"weight": Fixed(positive(3)), **way}] for way in _WAYS]
        + [[Fixed(np.float32([0, 1])), Fixed(np.float32([1, 1]))]],
        F.binary_cross_entropy,
    ),
    Case(
        "kl_div",
        [
            [real(2, 3), fraction(2, 3), {**way, "log_target": logs}]
            for way in [*_WAYS, {"reduction": "batchmean"}]
            for logs in (False, True)
        ],
    ),
    Case("margin_ranking_loss", [[real(9), real(9), np.sign(real(9)), {"margin": 0.5, **way}] for way in _WAYS]),
    Case(
        "triplet_margin_loss",
        [
            [real(9, 3), real(9, 3), real(9, 3), options]
            for options in ({}, {"margin": 2, "p": 1, "swap": True, "reduction": "none"})
        ],
    ),
    *each(
        "nll_loss cross_entropy",
        [
            [real(5, 4, *sizes), index(4, 5, *sizes), {"weight": Fixed(positive(4)), "ignore_index": 1, **way}]
            for way in _WAYS
            for sizes in [(), (2, 3)]
        ]
        + [[real(4), index(4), way] for way in _WAYS],
    ),
    Case(
        "cross_entropy",
        [
            [real(5, 4), target, {"weight": Fixed(positive(4)), "label_smoothing": 0.2, **way}]
            for way in _WAYS
            for target in (index(4, 5), fraction(5, 4))
        ],
    ),
    Case("sparse_softmax_cross_entropy", [[index(4, 2, 3), real(2, 3, 4)]], _sparse_cross_entropy),
    Case(
        "multilabel_margin_loss",
        [[real(2, 4), _CLASS_LISTS, _WAYS[2]], [real(3), np.array([1, 1, 2]), _WAYS[2]]],
        twice_differentiable=False,
    ),
    Case(
        "multilabel_margin_loss",
        [[real(2, 4), _CLASS_LISTS, way] for way in _WAYS],
        twice_differentiable=False,
        varied=False,  # PyTorch reduces an empty batch to whatever was in memory
    ),
    Case(
        "ctc_loss",
        [[_LOG_PROBS, _LABELS, (9, 6, 7), (3, 2, 0), way] for way in _WAYS]
        + [
            [_LOG_PROBS, np.array([1, 2, 0, 0, 0, 3]), np.array([9, 4, 2]), np.array([2, 3, 1]), 4, "sum", True],
            [_LOG_PROBS[:, 0], _LABELS[0], np.array(9), np.array(3), 0, "none"],
        ],
        twice_differentiable=False,
        varied=False,
    ),
]

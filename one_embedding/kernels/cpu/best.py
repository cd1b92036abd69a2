"""The highest few of many scores."""

from ..arrays import Array
from .jit import helper, kernel

__all__ = ["keep_best"]

_STRETCH = 64  # scores that are compared at once. Nearly all stretches hold nothing to keep


@helper
def _is_worse(score: float, item: int, other_score: float, other_item: int) -> bool:
    return score < other_score or (score == other_score and item > other_item)


@helper
def _replace_worst(scores: Array, items: Array, score: float, item: int) -> None:
    at = 0
    while 2 * at + 1 < len(scores):
        child = 2 * at + 1
        if child + 1 < len(scores) and _is_worse(scores[child + 1], items[child + 1], scores[child], items[child]):
            child += 1
        if not _is_worse(scores[child], items[child], score, item):
            break
        scores[at], items[at], at = scores[child], items[child], child
    scores[at], items[at] = score, item


@kernel
def _keep_best(scores: Array, first: int, best_scores: Array, best: Array) -> None:
    for row in range(len(scores)):
        heap, items = best_scores[row], best[row]
        for start in range(0, scores.shape[1], _STRETCH):
            stretch, worst, has_better = scores[row, start : start + _STRETCH], heap[0], False
            for i in range(len(stretch)):
                has_better |= stretch[i] > worst
            if has_better:
                for i in range(len(stretch)):
                    if stretch[i] > heap[0]:
                        _replace_worst(heap, items, stretch[i], first + start + i)


def keep_best(scores: Array, first: int, best_scores: Array, best: Array) -> None:
    _keep_best(scores, first, best_scores, best)

"""AUC, log loss, calibration and per-group AUC, in bounded memory."""

import contextlib
import tempfile
from typing import IO, Any

import numpy as np

_EXACT_ROWS = 1 << 19  # beyond these, logits are rounded to a grid, which moves the AUC by about a millionth
_GRID, _LARGEST_LOGIT = 4096, 24
_CURVE_POINTS = 10
_PARTS = 256
_GROUPED = np.dtype([("group", "i8"), ("logit", "f4"), ("label", "f4"), ("weight", "f4")])


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def _distinct(logits: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> tuple[np.ndarray, ...]:
    levels, which = np.unique(logits, return_inverse=True)
    return levels, np.bincount(which, positive, len(levels)), np.bincount(which, negative, len(levels))


class Scores:
    """The scores of one label."""

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, ...]] = []  # logits, with their positive and negative weights
        self._held = 0
        self._loss = self._predicted = 0.0
        self._groups: GroupedScores | None = None

    def add(self, logits: np.ndarray, labels: np.ndarray, weights: Any = 1.0, groups: np.ndarray | None = None) -> None:
        labels = labels.astype(np.float64)
        self._loss += float((weights * (np.logaddexp(0, logits.astype(np.float64)) - logits * labels)).sum())
        self._predicted += float((weights * _sigmoid(logits)).sum())
        self._parts.append((logits.copy(), weights * labels, weights * (1 - labels)))
        self._held += len(logits)
        if self._held > _EXACT_ROWS:
            held, positive, negative = map(np.concatenate, zip(*self._parts, strict=True))
            rounded = np.round(held.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT) * _GRID) / _GRID
            self._parts = [_distinct(rounded, positive, negative)]
            self._held = len(self._parts[0][0])
        if groups is not None:
            self._groups = self._groups or GroupedScores()
            self._groups.add(groups, logits, labels, np.broadcast_to(weights, len(logits)))

    def result(self) -> dict[str, Any]:
        """`calibration` is predicted clicks over real ones. `curve` pairs the two rates by tenths of the rows."""
        levels, positive, negative = _distinct(*map(np.concatenate, zip(*self._parts, strict=True)))
        clicks, others, mass = float(positive.sum()), float(negative.sum()), positive + negative
        wins = float((positive * (negative.cumsum() - negative / 2)).sum())
        tenth = np.minimum((mass.cumsum() - mass / 2) / (mass.sum() or 1) * _CURVE_POINTS, _CURVE_POINTS - 1).astype(
            int
        )
        sums = np.array([np.bincount(tenth, values) for values in (mass * _sigmoid(levels), positive, mass)])
        sums = sums[:, sums[2] > 0]
        return {
            "auc": wins / clicks / others if clicks and others else None,
            "logloss": self._loss / (clicks + others) if clicks + others else None,
            "calibration": self._predicted / clicks if clicks else None,
            **({} if self._groups is None else self._groups.result()),
            "curve": (sums[:2] / sums[2]).T.tolist(),
        }


class GroupedScores:
    """Rows are dealt to temporary files by group, and each file is then judged alone."""

    def __init__(self) -> None:
        self._waiting: list[np.ndarray] = []
        self._files: list[IO[bytes]] = []
        self._closing = contextlib.ExitStack()

    def add(self, groups: np.ndarray, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        self._waiting.append(np.rec.fromarrays([groups, logits, labels, weights], dtype=_GROUPED))
        if sum(map(len, self._waiting)) > _EXACT_ROWS:
            self._spill()

    def _spill(self) -> None:
        self._files = self._files or [self._closing.enter_context(tempfile.TemporaryFile()) for _ in range(_PARTS)]  # noqa: SIM115
        rows, self._waiting = np.concatenate([np.empty(0, _GROUPED), *self._waiting]), []
        part = (rows["group"] % _PARTS).astype(np.uint8)
        ordered = np.split(rows[np.argsort(part, kind="stable")], np.bincount(part, minlength=_PARTS).cumsum()[:-1])
        for file, own in zip(self._files, ordered, strict=True):
            file.write(own.tobytes())

    def result(self) -> dict[str, Any]:
        """The mean AUC of the groups that have both labels, weighted by their rows."""
        with self._closing:
            if self._files:
                self._spill()
                parts: Any = (np.frombuffer(file.read(), _GROUPED) for file in self._files if file.seek(0) == 0)
            else:
                parts = [np.concatenate(self._waiting)]
            total, rows, groups = np.sum([self._judge(part) for part in parts if len(part)], 0)
        return {"group_auc": float(total / rows) if rows else None, "groups": int(groups)}

    @staticmethod
    def _judge(rows: np.ndarray) -> tuple[float, float, float]:
        rows = rows[np.lexsort((rows["logit"], rows["group"]))]
        new_group = np.concatenate([[True], rows["group"][1:] != rows["group"][:-1]])
        new_level = new_group | np.concatenate([[True], rows["logit"][1:] != rows["logit"][:-1]])
        level, group = new_level.cumsum() - 1, (new_group.cumsum() - 1)[new_level]  # of each row, and of each level
        positive, negative = (np.bincount(level, rows["weight"] * kind) for kind in (rows["label"], 1 - rows["label"]))
        clicks, others = np.bincount(group, positive), np.bincount(group, negative)
        beaten = negative.cumsum() - negative / 2 - (others.cumsum() - others)[group]  # negatives below, in its group
        wins, pairs, sizes = np.bincount(group, positive * beaten), clicks * others, clicks + others
        mixed = pairs > 0
        return float((wins[mixed] / pairs[mixed] * sizes[mixed]).sum()), float(sizes[mixed].sum()), float(mixed.sum())
